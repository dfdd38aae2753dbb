"""Our features against Kaldi's programs, on real speech."""

import numpy as np
import pytest
import soundfile
import soxr
from helpers import read_scp_matrices, read_table_dict, run_kaldi, write_audio_directory

import recrep

COMMON = [
    "",
    *(f"--window-type={name}" for name in ("hamming", "hanning", "sine", "rectangular", "blackman")),
    "--window-type=blackman --blackman-coeff=0.45",
    "--snip-edges=false",
    "--snip-edges=false --frame-length=32.5 --frame-shift=7.3",
    "--use-energy=false",
    "--use-energy=true --raw-energy=false",
    "--use-energy=true --energy-floor=100000 --htk-compat=true",
    "--use-energy=false --htk-compat=true",
    "--low-freq=64 --high-freq=-400 --num-mel-bins=40",
    "--low-freq=300 --high-freq=3400",
    "--low-freq=0 --num-mel-bins=80",
    "--remove-dc-offset=false --preemphasis-coefficient=0",
    "--round-to-power-of-two=false --use-energy=true --raw-energy=false",
    "--vtln-warp=0.9",
    "--vtln-warp=1.15 --vtln-low=200 --vtln-high=7000",
    "--subtract-mean=true",
    "--sample-frequency=8000",
    "--sample-frequency=11025 --high-freq=4000 --snip-edges=false",
    "--sample-frequency=22050 --high-freq=7600",
    "--sample-frequency=44100 --high-freq=7600 --use-energy=true",
    "--sample-frequency=48000",
]
CASES = [
    *((feature_type, options) for feature_type in ("fbank", "mfcc") for options in COMMON),
    ("fbank", "--use-power=false"),
    ("mfcc", "--cepstral-lifter=0"),
    ("mfcc", "--cepstral-lifter=30 --num-ceps=40 --num-mel-bins=40"),
]


def compute_with_recrep_and_kaldi(an4, tmp_path, feature_type, options):
    (tmp_path / "conf").write_text("\n".join(["--dither=0", *options.split()]) + "\n")
    settings = recrep.feature_options(feature_type, tmp_path / "conf")
    rate = int(settings.sample_frequency)
    speech = {
        name: soundfile.read(path, dtype="int16")[0]
        for name, path in list(read_table_dict(an4 / "test/wav.scp").items())[::10]
    }
    data = write_audio_directory(
        tmp_path / "data", {name: soxr.resample(x, 16000, rate) for name, x in speech.items()}, rate
    )
    recrep.compute_features(data, tmp_path / "recrep", settings, nj=1)
    run_kaldi(
        f"compute-{feature_type}-feats",
        f"--config={tmp_path}/conf",
        f"scp:{data}/wav.scp",
        format_wspecifier(tmp_path / "kaldi"),
    )
    return read_scp_matrices(tmp_path / "recrep/feats.scp"), read_scp_matrices(tmp_path / "kaldi.scp")


def format_wspecifier(stem):
    return f"ark,scp:{stem}.ark,{stem}.scp"


def concatenate_matrices(actual, expected):
    assert {name: x.shape for name, x in actual.items()} == {name: x.shape for name, x in expected.items()}
    return (np.concatenate([side[name] for name in actual]) for side in (actual, expected))


@pytest.mark.parametrize(("feature_type", "options"), CASES)
def test_features_match(an4, tmp_path, feature_type, options):
    actual, expected = concatenate_matrices(*compute_with_recrep_and_kaldi(an4, tmp_path, feature_type, options))
    assert np.mean(np.abs(actual - expected) <= 0.01) >= 0.9999


def test_linear_fbank_matches(an4, tmp_path):
    actual, expected = concatenate_matrices(
        *compute_with_recrep_and_kaldi(an4, tmp_path, "fbank", "--use-log-fbank=false")
    )
    np.testing.assert_allclose(actual, expected, rtol=0.01)


def test_cmvn_and_deltas_match(an4, tmp_path):
    actual, _ = compute_with_recrep_and_kaldi(an4, tmp_path, "mfcc", "")
    output_directory = tmp_path / "recrep"
    run_kaldi(
        "compute-cmvn-stats",
        f"--spk2utt=ark:{output_directory}/spk2utt",
        f"scp:{output_directory}/feats.scp",
        format_wspecifier(tmp_path / "stats"),
    )
    stats, speakers = read_scp_matrices(output_directory / "cmvn.scp"), read_table_dict(output_directory / "utt2spk")
    np.testing.assert_allclose(*concatenate_matrices(stats, read_scp_matrices(tmp_path / "stats.scp")), rtol=1e-5)

    normalise = (
        f"apply-cmvn --norm-vars=true --utt2spk=ark:{output_directory}/utt2spk "
        f"scp:{output_directory}/cmvn.scp scp:{output_directory}/feats.scp ark:- |"
    )
    for order, window in [(2, 2), (3, 1), (1, 5)]:
        run_kaldi(
            "add-deltas",
            f"--delta-order={order}",
            f"--delta-window={window}",
            f"ark:{normalise}",
            format_wspecifier(tmp_path / "d"),
        )
        normalized = {
            n: recrep.add_deltas(recrep.apply_cmvn(x, stats[speakers[n]], True), order, window)
            for n, x in actual.items()
        }
        np.testing.assert_allclose(*concatenate_matrices(normalized, read_scp_matrices(tmp_path / "d.scp")), atol=1e-4)


def test_dither_has_kaldis_distribution(tmp_path):
    data = write_audio_directory(tmp_path, {"silence": np.zeros(16000 * 60, np.int16)})
    run_kaldi("compute-fbank-feats", "--use-energy=true", f"scp:{data}/wav.scp", format_wspecifier(tmp_path / "kaldi"))
    expected = read_scp_matrices(tmp_path / "kaldi.scp")["silence"]
    actual = recrep.Extractor(recrep.feature_options("fbank", use_energy=True))(np.zeros(16000 * 60))
    np.testing.assert_allclose(actual.mean(0), expected.mean(0), atol=0.06)
    np.testing.assert_allclose(actual.std(0), expected.std(0), rtol=0.08)


@pytest.mark.parametrize("length", [80, 161, 399, 400])
def test_mirroring_a_signal_shorter_than_the_window(tmp_path, length):
    signal = np.random.default_rng(length).integers(-999, 999, length, np.int16)
    data = write_audio_directory(tmp_path, {"a": signal})
    run_kaldi(
        "compute-fbank-feats",
        "--dither=0",
        "--snip-edges=false",
        f"scp:{data}/wav.scp",
        format_wspecifier(tmp_path / "kaldi"),
    )
    actual = recrep.Extractor(recrep.feature_options("fbank", dither=0, snip_edges=False))(signal)
    np.testing.assert_allclose(actual, read_scp_matrices(tmp_path / "kaldi.scp")["a"], atol=0.01)


def test_segments_are_cut_as_kaldi_cuts_them(tmp_path):
    signal = np.random.default_rng(0).integers(-999, 999, 32000, np.int16)
    segments = "a rec 0.10003 0.73337\nb rec 1.2 2.004\nc rec 0.5 -1\n"
    data = write_audio_directory(tmp_path / "data", {"rec": signal}, segments=segments, utt2spk="a s\nb s\nc s\n")
    recrep.compute_features(data, tmp_path / "recrep", recrep.feature_options("fbank", dither=0))
    cut = f"ark:extract-segments scp:{data}/wav.scp {data}/segments ark:- |"
    run_kaldi("compute-fbank-feats", "--dither=0", cut, format_wspecifier(tmp_path / "kaldi"))
    np.testing.assert_allclose(
        *concatenate_matrices(
            read_scp_matrices(tmp_path / "recrep/feats.scp"), read_scp_matrices(tmp_path / "kaldi.scp")
        ),
        atol=0.01,
    )
    assert read_table_dict(tmp_path / "recrep/segments")["c"] == "rec 0.5 2"
