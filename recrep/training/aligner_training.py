"""Trains the GMM-HMM of an aligner on utterances and on long recordings, from transcripts without times."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from recrep.alignment.gmm_line_search import load_speech_segments, locate_lines_with_gmm
from recrep.alignment.inputs import InputLine, Utterance
from recrep.alignment.phone_alignment import PhoneModel
from recrep.alignment.pronunciations import WordPronunciations, match_lexicon_case
from recrep.alignment.utterance_features import FeatureLoader, FeatureSpec, UtteranceSet
from recrep.data.phones import PhoneSet, Pronouncer
from recrep.errors import RecrepError
from recrep.features.options import MfccOptions
from recrep.io.graphemes import GraphemeSplitter
from recrep.io.lexicon import Pronunciations
from recrep.training.gmm_alignment import train_gmm

log = logging.getLogger(__name__)

ALIGNER_FEATURES = MfccOptions(use_energy=False)
MIN_TRAINING_SECONDS = 20.0  # On TIMIT, word boundaries were off by 15 ms with this much speech, and 67 with half.
_SEED_SECONDS = 90.0  # On Iban, seeds of 30 s gave a model that was too weak to find lines.
_MAX_SEEDED_RECORDINGS = 4
_MAX_ROUNDS = 4


def create_phone_set(
    words: Sequence[str], lexicon: Pronunciations, graphemes: Sequence[str], words_are_phones: bool = False
) -> PhoneSet:
    """Return the phones of `words`. A word that `lexicon` lacks is spelled, and its graphemes become phones."""
    pronouncer = Pronouncer(match_lexicon_case(lexicon, words), words_are_phones, GraphemeSplitter(graphemes))
    return PhoneSet(pronouncer.collect_phones(words), pronouncer)


def train_phone_model(utterance_set: UtteranceSet, phone_set: PhoneSet) -> PhoneModel:
    """Train a GMM-HMM on `utterance_set`, all of whose words `phone_set` can pronounce."""
    transcripts = {key: utterance_set.utterances[key].line.words for key in utterance_set.dataset.lengths}
    return PhoneModel(train_gmm(utterance_set.dataset, transcripts, phone_set), phone_set, utterance_set.spec)


def count_seconds(utterances: Mapping[str, Utterance]) -> float:
    """Return the total duration of `utterances`."""
    return sum((utterance.span.end or 0) - utterance.span.start for utterance in utterances.values())


def warn_of_little_speech(utterances: Mapping[str, Utterance]) -> None:
    """Log a warning if `utterances` are too short to train a reliable GMM-HMM on."""
    seconds = count_seconds(utterances)
    if seconds < MIN_TRAINING_SECONDS:
        log.warning("the GMM-HMM was trained on only %.0f s of speech, so its phone times are approximate", seconds)


class AlignerTrainer:
    """Trains on the utterances of `loader`, and on the lines that it finds in its long recordings.

    Attributes:
        pronunciations: Those of all words of the input.
        training_set: The utterances and lines of the latest training.
        digests: Identify the features of all audio that training reads.
    """

    training_set: UtteranceSet

    def __init__(self, loader: FeatureLoader, spec: FeatureSpec, phone_set: PhoneSet) -> None:
        self._loader = loader
        self._input = loader.input
        self._spec = spec
        self._phone_set = phone_set
        self.pronunciations = WordPronunciations(phone_set, self._input.list_words())
        self._segments: dict[str, UtteranceSet] = {}
        for recording_id in self._input.lines:
            if segments := load_speech_segments(loader, self._input.recordings[recording_id], spec):
                self._segments[recording_id] = segments
        utterances = dict(self._input.utterances)
        if count_seconds(utterances) < 2 * _SEED_SECONDS:
            for recording_id in list(self._segments)[:_MAX_SEEDED_RECORDINGS]:
                utterances |= self._create_seeds(recording_id)
        if not utterances:
            raise RecrepError(f"{loader.name}: the recordings that have a transcript hold no sound.")
        self.training_set = loader.load_utterances(utterances, spec)
        self.digests = [part.dataset.digest for part in (self.training_set, *self._segments.values())]

    def train_model(self) -> PhoneModel:
        """Train on the utterances. Then find the lines and train again with them, as long as more are found."""
        model = train_phone_model(self.training_set, self._phone_set)
        num_lines = sum(map(len, self._input.lines.values()))
        found_count = 0
        for _ in range(_MAX_ROUNDS if self._segments else 0):
            line_utterances: dict[str, Utterance] = {}
            for recording_id, segments in self._segments.items():
                lines = self._input.lines[recording_id]
                located = locate_lines_with_gmm(model.gmm, segments, lines, self.pronunciations)
                line_utterances |= self._input.create_line_utterances(recording_id, located)
            log.info("found %d of %d lines", len(line_utterances), num_lines)
            if not (line_utterances or self._input.utterances):
                raise RecrepError(
                    f"{self._loader.name}: no line was found in its recording. Check that the transcripts match the "
                    "audio at its start and end, or add three minutes of transcribed utterances or intervals."
                )
            if len(line_utterances) <= found_count:
                break
            found_count = len(line_utterances)
            self.training_set = self._loader.load_utterances(self._input.utterances | line_utterances, self._spec)
            model = train_phone_model(self.training_set, self._phone_set)
        return model

    def _create_seeds(self, recording_id: str) -> dict[str, Utterance]:
        """Return the start and the end of a recording, each with the words that a constant speaking rate gives it."""
        segments = self._segments[recording_id]
        spans = [segments.utterances[key].span for key in segments.dataset.lengths]
        frame_counts = list(segments.dataset.lengths.values())
        words = [word for line in self._input.lines[recording_id].values() for word in line.words]
        phone_counts = [len(variants[0]) for variants in self.pronunciations.encode_words(words)]
        options = self._spec.options
        seed_frames = _SEED_SECONDS * options.sample_frequency / options.window_shift
        seeds = {}
        for name, order in (("start", 1), ("end", -1)):
            cumulative_frames = np.cumsum(frame_counts[::order])
            segment_count = min(int(np.searchsorted(cumulative_frames, seed_frames)) + 1, len(spans))
            fraction = cumulative_frames[segment_count - 1] / cumulative_frames[-1]
            word_count = int(np.searchsorted(np.cumsum(phone_counts[::order]), fraction * sum(phone_counts))) + 1
            seed_spans = spans[::order][:segment_count][::order]
            seed_words = words[::order][:word_count][::order]
            seed_id = f"{recording_id}-seed-{name}"
            span = seed_spans[0]._replace(end=seed_spans[-1].end)
            seeds[seed_id] = Utterance(span, seed_id, seed_id, InputLine(seed_words, seed_words, ""))
        return seeds
