"""Features or waveforms by utterance id, from a data directory, a stream or memory."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from recrep.audio.reader import AudioReader
from recrep.datadir.directory import DataDir, group_by_speaker
from recrep.errors import RecrepError, format_truncated_list
from recrep.io.ark import read_entry
from recrep.types import FloatArray

log = logging.getLogger(__name__)


class Waveform(NamedTuple):
    """One channel of an utterance."""

    samples: FloatArray  # (num_samples,), on the 16-bit scale.
    rate: int  # Hz.


FeatureExtractor = Callable[[FloatArray, int], FloatArray]


class InputSource(ABC):
    """A set of utterances with their speakers, before any normalisation.

    `name` identifies the source in messages, and `utt2spk` maps each utterance id to its speaker id.
    """

    def __init__(self, name: str, utt2spk: Mapping[str, str]) -> None:
        self.name = name
        self.utt2spk = utt2spk
        self.skipped_utterances: Mapping[str, str] = {}  # Reasons, for utterances that an earlier step left out.

    @abstractmethod
    def read_features(self, utterance_id: str) -> FloatArray:
        """Return the finite float32 features (num_frames, dim) of `utterance_id`. They may be read-only."""

    def read_waveform(self, utterance_id: str) -> Waveform:
        """Return the audio of `utterance_id`. A source that holds only features raises `RecrepError`."""
        raise RecrepError(f"{self.name}: holds features, but the audio of {utterance_id!r} is required.")

    def get_location(self, utterance_id: str) -> str:
        """Return the origin of the features of `utterance_id`, for messages."""
        return self.name


class DirectorySource(InputSource):
    """The utterances of a data directory that has a feats.scp, read from disk on demand."""

    def __init__(self, data: DataDir) -> None:
        data.intern_ids()
        self.data = data
        self._feats_scp = data.require_table("feats.scp", "as the model's input")
        super().__init__(str(self._feats_scp.path), data.utt2spk)
        self.skipped_utterances = data.skipped_utterances

    def read_features(self, utterance_id: str) -> FloatArray:
        """Read the matrix that feats.scp lists for `utterance_id`."""
        return read_entry(self._feats_scp, utterance_id)

    def read_waveform(self, utterance_id: str) -> Waveform:
        """Read the segment of `utterance_id` from the recording that wav.scp lists."""
        span = self.data.get_span(utterance_id)
        channel = span.channel or 0
        with AudioReader(self.data.require_table("wav.scp", "to read the audio")[span.recording]) as audio:
            first_sample, end_sample = audio.get_sample_range(span.start, span.end, channel)
            return Waveform(audio.read(first_sample, end_sample, channel), audio.rate)

    def get_location(self, utterance_id: str) -> str:
        """Return the line of feats.scp that lists `utterance_id`."""
        return self._feats_scp.get_location(utterance_id)


class FeatureSource(InputSource):
    """Feature matrices in memory, by utterance id."""

    def __init__(self, name: str, features: Mapping[str, FloatArray], utt2spk: Mapping[str, str]) -> None:
        super().__init__(name, utt2spk)
        self._features = features

    def read_features(self, utterance_id: str) -> FloatArray:
        """Return the matrix of `utterance_id` as float32."""
        features = self._features[utterance_id].astype(np.float32, copy=False)
        if not np.isfinite(features).all():
            raise RecrepError(f"{self.name}: {utterance_id!r} holds NaN or infinite values.")
        return features


class WaveformSource(FeatureSource):
    """Waveforms in memory, with the features that `extractor` computes from them.

    A waveform shorter than `min_duration` seconds gets no frames.
    """

    def __init__(
        self,
        name: str,
        waveforms: Mapping[str, Waveform],
        utt2spk: Mapping[str, str],
        extractor: FeatureExtractor,
        min_duration: float = 0.0,
    ) -> None:
        features = {}
        for utterance_id, (samples, rate) in waveforms.items():
            matrix = extractor(samples, rate)
            features[utterance_id] = matrix if len(samples) / rate >= min_duration else matrix[:0]
        super().__init__(name, features, utt2spk)
        self._waveforms = waveforms

    def read_waveform(self, utterance_id: str) -> Waveform:
        """Return the waveform of `utterance_id`."""
        return self._waveforms[utterance_id]


def split_stream_by_speaker(
    name: str, entries: Iterable[tuple[str, FloatArray]], utt2spk: Mapping[str, str] | None
) -> Iterator[FeatureSource]:
    """Split a stream of (utterance id, features) into consecutive sources that each hold whole speakers.

    A source holds one speaker if the stream has the speaker's utterances in a row; interleaved speakers share one.
    Its `utt2spk` is in stream order. With `utt2spk=None`, each utterance is its own speaker, as in Kaldi.
    Utterances without frames are dropped with a warning.
    """
    for block in _group_entries(name, entries, utt2spk):
        if empty_ids := [utterance_id for utterance_id, features in block.items() if not features.size]:
            log.warning("%s: skipping %s: no frames.", name, format_truncated_list(empty_ids))
        speakers = {
            utterance_id: utterance_id if utt2spk is None else utt2spk[utterance_id]
            for utterance_id, features in block.items()
            if features.size
        }
        if speakers:
            yield FeatureSource(name, block, speakers)


def _group_entries(
    name: str, entries: Iterable[tuple[str, FloatArray]], utt2spk: Mapping[str, str] | None
) -> Iterator[dict[str, FloatArray]]:
    """Yield consecutive blocks of `entries`, each as soon as its speakers can have no further utterance."""
    unseen_speakers = group_by_speaker(utt2spk or {})
    seen_ids: set[str] = set()
    awaited_ids: set[str] = set()  # The remaining utterances of the speakers in `block`.
    missing_ids: set[str] = set()
    block: dict[str, FloatArray] = {}
    previous_id = ""
    is_sorted = True
    for utterance_id, features in entries:
        if utterance_id in seen_ids:
            raise RecrepError(f"{name}: utterance {utterance_id!r} occurs twice.")
        seen_ids.add(utterance_id)
        is_sorted = is_sorted and previous_id < utterance_id
        previous_id = utterance_id
        if utt2spk is not None and utterance_id not in awaited_ids:
            if utterance_id not in utt2spk:
                raise RecrepError(f"{name}: utterance {utterance_id!r} is not in the table given as --utt2spk.")
            speaker_id = utt2spk[utterance_id]
            if speaker_id not in unseen_speakers:
                raise RecrepError(
                    f"{name}: {utterance_id!r} is out of order, and its speaker {speaker_id!r} was already normalised "
                    "without it, so the output so far is invalid. Sort the stream by utterance id."
                )
            # utt2spk may list more than the stream has. A sorted stream will not return to a smaller id.
            if block and is_sorted and max(awaited_ids) < utterance_id:
                yield block
                missing_ids |= awaited_ids
                block = {}
                awaited_ids = set()
            awaited_ids.update(unseen_speakers.pop(speaker_id))
        block[utterance_id] = features
        awaited_ids.discard(utterance_id)
        if not awaited_ids:
            yield block
            block = {}
    if block:
        yield block
    if missing_ids := missing_ids | awaited_ids:
        log.warning(
            "%s: lacks %s, which --utt2spk lists. Their speakers were normalised without them.",
            name,
            format_truncated_list(sorted(missing_ids)),
        )
