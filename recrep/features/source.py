"""Finds or computes the features that a model needs for a data directory."""

from pathlib import Path

import numpy as np

from recrep.datadir.directory import DataDir
from recrep.datadir.recordings import AudioDiagnostics, list_recordings, read_clips
from recrep.errors import RecrepError
from recrep.features.compute import write_features
from recrep.features.extractor import Extractor
from recrep.features.options import MfccOptions, SpectralOptions
from recrep.features.store import FeatureProvenance, read_provenance
from recrep.io.ark import read_entry
from recrep.runtime.launcher import Launcher

_DEFAULT_OPTIONS = MfccOptions(num_mel_bins=30, num_ceps=20)  # As in the AN4 recipe.
# In standard deviations. Dither and Kaldi's compression stay far below it, and other options exceed it.
_MAX_MEDIAN_DIFFERENCE = 0.1
# Shorter or quieter audio cannot be told from dither.
_MIN_COMPARED_FRAMES = 10
_MIN_SAMPLE_STD = 30


def ensure_features(
    data: DataDir,
    expected: FeatureProvenance | None,
    output_directory: Path,
    ignore: tuple[str, ...] = (),
    nj: int | None = None,
    ngpu: int = 0,
    launcher: Launcher | None = None,
) -> tuple[DataDir, FeatureProvenance]:
    """Return a data directory with features for the utterances of `data`, and the provenance of those features.

    If `data` has features, they must match `expected`; None accepts any. Otherwise they are computed into
    `output_directory`, which is then read without the tables in `ignore`.
    """
    if "feats.scp" in data.tables:
        actual = read_provenance(data)
        if expected is None:
            return data, actual
        _check_provenance(data, actual, expected)
        return data, actual if actual.is_known else expected
    options = _DEFAULT_OPTIONS if expected is None else expected.options
    if options is None:
        raise RecrepError(
            f"{data.path / 'feats.scp'}: missing. The model was trained on features that it cannot "
            "compute itself; make them as you did for training."
        )
    diagnostics, _, _ = write_features(data, output_directory, options, nj, ngpu=ngpu, launcher=launcher)
    diagnostics.log_notes()
    return DataDir(output_directory, ignore), FeatureProvenance(options)


def _check_provenance(data: DataDir, actual: FeatureProvenance, expected: FeatureProvenance) -> None:
    advice = " With --from-audio, or without feats.scp, the right ones are computed." if expected.options else ""
    if difference := actual.describe_difference(expected):
        raise RecrepError(
            f"{data.path}: its features have {difference[0]}, but the model needs {difference[1]}.{advice}"
        )
    if not actual.is_known and isinstance(expected.options, SpectralOptions):
        mismatch = _compare_with_audio(data, expected.options)
        if mismatch:
            raise RecrepError(f"{data.path}: its features {mismatch}.{advice}")


def _compare_with_audio(data: DataDir, options: SpectralOptions) -> str | None:
    """Recompute one utterance with `options`, and describe how the stored features differ, if they do.

    Features from another program record no options, so this is the only way to check them.
    """
    if "wav.scp" not in data.tables:
        return None
    for clip in read_clips(list_recordings(data)[:1], AudioDiagnostics(), options.channel):
        actual = read_entry(data.tables["feats.scp"], clip.utterance_id)
        expected = Extractor(options)(clip.samples, clip.rate)
        frame_count = min(len(expected), len(actual))
        if frame_count < _MIN_COMPARED_FRAMES or clip.samples.std() < _MIN_SAMPLE_STD:
            continue
        if expected.shape[1] != actual.shape[1]:
            return f"have {actual.shape[1]} dimensions, but the model needs {options.kind} with {expected.shape[1]}"
        differences = np.abs(expected[:frame_count] - actual[:frame_count]) / (expected.std(axis=0) + 1e-6)
        if np.median(differences) > _MAX_MEDIAN_DIFFERENCE:
            return f"are not the model's {options.kind}: {clip.utterance_id!r} differs when computed from its audio"
        break
    return None
