"""Aligning with a recogniser: its CTC output finds lines, and a GMM-HMM finds words and phones."""

import logging
from collections.abc import Mapping

from recrep.alignment.aligner import Aligner, AlignmentJob, UtteranceAlignments
from recrep.alignment.emissions import compute_recording_emissions
from recrep.alignment.inputs import InputLine, LocatedLine, RecordingInfo, Utterance
from recrep.alignment.line_alignment import AlignedLine, align_lines, tokenize_line
from recrep.alignment.line_viterbi import TokenizedLine
from recrep.alignment.phone_alignment import align_phones, warp_words
from recrep.alignment.pronunciations import WordPronunciations
from recrep.alignment.utterance_features import FeatureSpec
from recrep.audio.reader import AudioReader
from recrep.config.schema import InputConfig
from recrep.data.tokens import UNKNOWN
from recrep.decoding.hybrid_decoder import create_hybrid_phone_set
from recrep.errors import ErrorCollector, RecrepError, format_truncated_list
from recrep.features.segmentation import FRAMES_PER_SECOND
from recrep.training.aligner_training import (
    ALIGNER_FEATURES,
    MIN_TRAINING_SECONDS,
    count_seconds,
    create_phone_set,
    train_phone_model,
    warn_of_little_speech,
)

log = logging.getLogger(__name__)

MAX_LINE_TOKENS = 2000


class RecogniserAligner(Aligner):
    """Uses the GMM-HMM of a hybrid recogniser. For a CTC recogniser it trains one on the data that is aligned."""

    def __init__(self, job: AlignmentJob) -> None:
        self._job = job
        self._metadata = job.session.metadata
        assert self._metadata.tokenizer is not None
        self._tokenizer = self._metadata.tokenizer

    def locate_lines(
        self, recording: RecordingInfo, lines: Mapping[str, InputLine], errors: ErrorCollector
    ) -> dict[str, LocatedLine]:
        """Return those of `lines` that are found, with the scores and word times of ctc-segmentation."""
        tokenized_lines = {}
        for utterance_id, line in lines.items():
            with errors.catch_error():
                tokenized_lines[utterance_id] = self._tokenize_valid_line(line)
        if not tokenized_lines:
            return {}
        with AudioReader(recording.source) as audio:
            emissions = compute_recording_emissions(self._job.session, audio, recording.channel)
        token_count = sum(len(line.tokens) for line in tokenized_lines.values())
        if token_count > len(emissions.log_probs):
            raise RecrepError(
                f"{recording.location}: the transcript of {recording.recording_id!r} has {token_count} tokens, "
                f"but its audio has only {len(emissions.log_probs)} steps."
            )
        results = zip(tokenized_lines, align_lines(emissions, list(tokenized_lines.values())), strict=True)
        return {utterance_id: _convert_to_seconds(line) for utterance_id, line in results if line is not None}

    def align_utterances(
        self, utterances: Mapping[str, Utterance], located_lines: Mapping[str, LocatedLine]
    ) -> UtteranceAlignments:
        """Return the words and phones of `utterances`."""
        job = self._job
        words = [word for utterance in utterances.values() for word in utterance.line.words]
        lexicon = {word: [phones] for word, phones in self._tokenizer.lexicon.items()} | job.read_lexicon()
        if self._metadata.adapted_dim:
            utterance_set = job.loader.load_utterances(utterances, job.get_feature_spec())
            phone_set = create_hybrid_phone_set(self._metadata.phones, lexicon, self._tokenizer.unit)
            pronunciations = WordPronunciations(phone_set, words)
            alignments = dict(align_phones(job.session.get_gmm().model, utterance_set, pronunciations))
            return UtteranceAlignments(alignments, pronunciations.unknown_words)

        utterance_set = job.loader.load_utterances(utterances, FeatureSpec(ALIGNER_FEATURES, InputConfig()))
        words_are_phones = self._tokenizer.unit == "phone" and not self._tokenizer.lexicon
        phone_set = create_phone_set(words, lexicon, self._metadata.graphemes, words_are_phones)
        pronunciations = WordPronunciations(phone_set, words)
        try:
            gmm = train_phone_model(utterance_set, phone_set).gmm
        except RecrepError as error:  # No transcript fits its audio, but lines still have the recogniser's word times.
            log.warning("%s", error)
            return UtteranceAlignments({}, {})
        warn_of_little_speech(utterances)
        alignments = dict(align_phones(gmm, utterance_set, pronunciations))
        if count_seconds(utterances) < MIN_TRAINING_SECONDS:
            for utterance_id, line in located_lines.items():
                if line.words and utterance_id in alignments:
                    alignments[utterance_id] = warp_words(alignments[utterance_id], line.words)
        return UtteranceAlignments(alignments, pronunciations.unknown_words)

    def _tokenize_valid_line(self, line: InputLine) -> TokenizedLine:
        tokenizer = self._tokenizer
        tokenized_line = tokenize_line(line.words, tokenizer)
        if set(tokenized_line.tokens) <= {UNKNOWN, *tokenizer.space_ids}:
            unknown_symbols = format_truncated_list(map(repr, dict.fromkeys(tokenizer.find_unknown(line.words))), 10)
            raise RecrepError(f"{line.location}: the model knows none of this line's symbols: {unknown_symbols}.")
        token_count = len(tokenized_line.tokens)
        if token_count > MAX_LINE_TOKENS:
            raise RecrepError(
                f"{line.location}: has {token_count} tokens, over the limit of {MAX_LINE_TOKENS}. Split it."
            )
        return tokenized_line


def _convert_to_seconds(line: AlignedLine) -> LocatedLine:
    words = [(word.start / FRAMES_PER_SECOND, word.end / FRAMES_PER_SECOND, word.confidence) for word in line.words]
    return LocatedLine(line.start / FRAMES_PER_SECOND, line.end / FRAMES_PER_SECOND, line.score, words)
