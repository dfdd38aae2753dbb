import sys
import tracemalloc

import numpy as np
import pympi
import pytest
import soundfile
from helpers import generate_noise, read_table_dict, write_files, write_joined_recording
from stored_model_fixtures import (
    PAUSE_SECONDS,
    TONE_SECONDS,
    WORDS,
    copy_stored_example,
    generate_tones,
    write_tone_directory,
)

import recrep
from recrep.alignment import line_viterbi
from recrep.alignment.ctc_segmentation import align_tokens
from recrep.alignment.line_viterbi import TokenizedLine, locate_lines
from recrep.io.annotations import write_annotations
from recrep.io.ctm import Segment, read_ctm
from recrep.io.elan import read_elan
from recrep.io.textgrid import read_textgrid


def read_line_times(out):
    return {
        int(name[-6:]): tuple(map(float, row.split()[1:])) for name, row in read_table_dict(out / "segments").items()
    }


def test_lines_are_aligned_around_untranscribed_speech_and_an_unspoken_line(trained_model, data, tmp_path):
    text = read_table_dict(data / "train/text")
    utterance_ids = [name for name in text if name < "s06"]
    expected_times, kept_indices = (
        write_joined_recording(data, tmp_path / "a b.wav", utterance_ids),
        [n for n in range(len(utterance_ids)) if n % 4],
    )
    lines = [text[utterance_ids[n]] for n in kept_indices]
    lines.insert(3, " ".join(["xe fu"] * 7))
    write_files(
        tmp_path / "in", wav_scp=f"talk {tmp_path}/a b.wav\n", lines="".join(f"talk {line}\n" for line in lines)
    )
    recrep.align_data(trained_model, tmp_path / "in", out := tmp_path / "out", nj=1)
    time_errors = np.abs(list(read_line_times(out).values()) - expected_times[kept_indices])
    assert np.median(time_errors) < 0.2 and time_errors.max() < 0.5
    scores = {name: float(score) for name, score in read_table_dict(out / "scores").items()}
    assert len(scores) == len(lines) and [min(scores, key=scores.get)] == list(read_table_dict(out / "set_aside")) == [
        "talk-000004"
    ]
    del lines[3]
    assert [word.label for word in read_ctm(out / "words.ctm")["talk"]] == " ".join(lines).split()
    assert [line.label for line in dict(read_textgrid(out / "annotations/talk.TextGrid"))["lines"]] == lines
    assert list(read_table_dict(out / "text").values()) == lines and "valid" in recrep.validate(out, nj=1)


def test_what_cannot_be_aligned_is_named_after_the_rest_is_done(trained_model, data, tmp_path, cli):
    write_joined_recording(data, tmp_path / "good.wav", ["s01-0001"])
    soundfile.write(tmp_path / "short.wav", generate_noise(0.3), 16000)
    lines = f"short {'bamos ' * 4}\ngood ЖЖ\ngood {read_table_dict(data / 'train/text')['s01-0001']}\nabsent ba\n"
    write_files(tmp_path / "in", wav_scp=f"good {tmp_path}/good.wav\nshort {tmp_path}/short.wav\n", lines=lines)
    status, _, stderr = cli("align", trained_model, tmp_path / "in", tmp_path / "out")
    assert status == 1 and "'short' has 20 tokens, but its audio has only 8 steps" in stderr
    assert (
        "lines:2: the model knows none of this line's symbols: 'ЖЖ'" in stderr
        and "lines:4: 'absent' is not in" in stderr
    )
    assert list(read_table_dict(tmp_path / "out/segments")) == ["good-000002"]


@pytest.mark.parametrize("unspoken", [0, 150])
def test_many_steps_with_a_long_lead_in_and_repeated_lines(monkeypatch, unspoken):
    monkeypatch.setattr(line_viterbi, "_INITIAL_RADIUS", 500)
    rng = np.random.default_rng(0)
    lines = [rng.integers(2, 20, 8).tolist() for _ in range(50)] * 20
    best_tokens = np.zeros(20_000 + 40 * len(lines), int)
    best_tokens[100:19_000:5] = rng.integers(2, 20, 3780)
    starts = 20_000 + 40 * np.arange(len(lines))
    best_tokens[starts[:, None] + 3 * np.arange(8)] = lines
    log_probs = np.log(np.eye(20, dtype=np.float32) * 0.99 + 0.0005)[best_tokens]
    lines[700:700] = [rng.integers(2, 20, 8).tolist() for _ in range(unspoken)]
    bounds = locate_lines(
        log_probs, np.zeros(len(best_tokens), bool), [TokenizedLine([], line, [range(8)]) for line in lines]
    )
    assert (bounds[700 : 700 + unspoken] == -1).all()
    np.testing.assert_array_equal(np.delete(bounds, range(700, 700 + unspoken), 0), starts[:, None] + [0, 21])


def test_ctc_segmentation_finds_tokens_at_both_ends_of_a_long_stretch():
    best_tokens = np.zeros(9000, int)
    best_tokens[[0, 1, 8500, 8999]] = 3, 2, 2, 5
    steps, score = align_tokens(np.log(np.eye(6) * 0.99 + 0.002)[best_tokens], [3, 2, 2, 5])
    assert steps == [0, 1, 8500, 8999] and score == pytest.approx(np.log(0.992), abs=1e-3)


def test_annotations_read_back_clipped_and_without_overlaps(tmp_path):
    segments = [Segment(0.5, 2, 'a "b" & <c>'), Segment(1, 1.5, "ã"), Segment(2, 3.2, "end"), Segment(3.1, 3.2, "late")]
    write_annotations(tmp_path, "../x", {"said": segments, "empty": []}, 3.0, tmp_path / "a é.wav")
    expected = {"said": [segments[0], Segment(2, 3, "end")], "said 2": [segments[1]], "empty": []}
    assert dict(read_textgrid(tmp_path / "%2E.%2Fx.TextGrid")) == expected
    assert {tier.name: tier.segments for tier in read_elan(tmp_path / "%2E.%2Fx.eaf", "")} == expected
    reference = pympi.Eaf(tmp_path / "%2E.%2Fx.eaf")
    assert reference.get_annotation_data_for_tier("said") == [(500, 2000, 'a "b" & <c>'), (2000, 3000, "end")]
    assert reference.media_descriptors[0]["MEDIA_URL"] == f"file://{tmp_path}/a é.wav"


def test_a_long_recording_neither_drifts_nor_fills_memory(tmp_path):
    """The model's step is 3 frames, and a frame is no whole number of samples."""
    rate, period, count, rng = 22050, 20, 60, np.random.default_rng(0)
    with soundfile.SoundFile(tmp_path / "a.wav", "w", rate, 1) as sound:
        for number in range(count):
            signal = generate_tones(WORDS, rate, number)
            sound.write(np.r_[signal, rng.normal(0, 30, period * rate - len(signal)).astype(np.int16)])
    text = f"a {' '.join(WORDS)}\n" * count
    data = write_files(tmp_path / "in", wav_scp=f"a {tmp_path}/a.wav\n", lines=text)
    model = copy_stored_example("recogniser", tmp_path)
    recrep.align_data(model, data, tmp_path / "out", nj=1)
    expected_times = period * np.arange(count)[:, None] + [PAUSE_SECONDS, 5 * (PAUSE_SECONDS + TONE_SECONDS)]
    time_errors = list(read_line_times(tmp_path / "out").values()) - expected_times
    assert np.abs(time_errors).max() < 0.5  # So small a model marks a beep anywhere near it.
    np.testing.assert_allclose(np.median(time_errors[1:11], 0), np.median(time_errors[-10:], 0), atol=0.03)
    tracemalloc.start()  # In a second run, after all imports and compiling.
    recrep.align_data(model, data, tmp_path / "out", nj=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "a.wav").stat().st_size / 2


def test_ctc_segmentation_with_a_step_for_each_token_and_no_more():
    assert align_tokens(np.log(np.eye(4) * 0.99 + 0.002)[[3, 1, 2]], [3, 1, 2])[0] == [0, 1, 2]


def test_only_aligning_lines_needs_ctc_segmentation(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ctc_segmentation", None)
    model, data = copy_stored_example("recogniser", tmp_path), write_tone_directory(tmp_path / "in", {"a": WORDS})
    assert recrep.decode_data(model, data, tmp_path / "text", nj=1)["a"].split() == WORDS
    recrep.align_data(model, data, tmp_path / "phones", nj=1)
    assert [word.label for word in read_ctm(tmp_path / "phones/words.ctm")["a"]] == WORDS
    write_files(data, lines=f"a {' '.join(WORDS)}\n")
    with pytest.raises(recrep.RecrepError, match="needs a C compiler"):
        recrep.align_data(model, data, tmp_path / "out")
