"""Computes the features of recordings. The directory form and the streaming form of `compute_features` share it."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache

from recrep.audio.reader import AudioReader
from recrep.datadir.recordings import AudioDiagnostics, Recording, read_clips
from recrep.features.extractor import Extractor
from recrep.features.options import FeatureOptions, PretrainedOptions
from recrep.features.pretrained import PretrainedExtractor
from recrep.types import FloatArray

AnyExtractor = Extractor | PretrainedExtractor

_get_spectral_extractor = cache(Extractor)  # Cached so that forked workers inherit the compiled kernel.


def create_extractor(options: FeatureOptions, device: str = "cpu") -> AnyExtractor:
    """Return the extractor for `options`. Only a pretrained model uses `device`."""
    if isinstance(options, PretrainedOptions):
        return PretrainedExtractor(options, device)
    return _get_spectral_extractor(options)


class ExtractionReport:
    """What `extract_recordings` collects besides the features."""

    def __init__(self) -> None:
        self.diagnostics = AudioDiagnostics()
        self.durations: dict[str, float] = {}  # The seconds of each utterance that has features.
        self.skipped: dict[str, str] = {}  # The reason for each utterance that is too short.

    def merge(self, other: "ExtractionReport") -> None:
        """Add the contents of `other`."""
        self.diagnostics.merge(other.diagnostics)
        self.durations |= other.durations
        self.skipped |= other.skipped

    def format_durations(self) -> dict[str, str]:
        """Return the table utt2dur."""
        return {utterance_id: f"{seconds:.7g}" for utterance_id, seconds in self.durations.items()}


def extract_recordings(
    recordings: Sequence[Recording],
    extractor: AnyExtractor,
    report: ExtractionReport,
    speed: float = 1.0,
    open_audio: Callable[[str], AudioReader] = AudioReader,
) -> Iterator[tuple[str, FloatArray]]:
    """Yield the id and features (frames, dimensions) of each utterance of `recordings`, played at `speed`.

    Unreadable and too short utterances go into `report` instead, which is complete once the iterator is exhausted.
    """
    options = extractor.options
    for clip in read_clips(recordings, report.diagnostics, options.channel, open_audio):
        features = extractor(clip.samples, clip.rate * speed)
        if len(features) and clip.duration >= options.min_duration:
            report.durations[clip.utterance_id] = clip.duration
            yield clip.utterance_id, features
        else:
            limit = "min_duration" if len(features) else "one frame"
            report.skipped[clip.utterance_id] = f"lasts {clip.duration:g} s, less than {limit}"
    for recording in recordings:
        _check_sample_rate(recording, report.diagnostics, options)


def _check_sample_rate(recording: Recording, diagnostics: AudioDiagnostics, options: FeatureOptions) -> None:
    """Report that `recording` was resampled: as a warning, or as an error if `options` forbid it."""
    info = diagnostics.audio.get(recording.recording_id)
    target_rate = options.sample_frequency
    if info is None or info.rate == target_rate:
        return
    direction = "upsample" if info.rate < target_rate else "downsample"
    if getattr(options, f"allow_{direction}", True):
        caveat = ", which leaves the top of the spectrum empty" if info.rate < target_rate else ""
        diagnostics.notes[f"{direction}d from {info.rate} to {target_rate:g} Hz{caveat}"].append(recording.recording_id)
    else:
        diagnostics.errors.add_message(
            f"{recording.location}: {recording.recording_id!r} is at {info.rate} Hz, not {target_rate:g}, "
            f"and allow_{direction} is false."
        )
