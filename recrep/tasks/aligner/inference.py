"""Aligning with the GMM-HMM of an aligner."""

from collections.abc import Mapping

from recrep.alignment.aligner import Aligner, AlignmentJob, UtteranceAlignments
from recrep.alignment.gmm_line_search import load_speech_segments, locate_lines_with_gmm
from recrep.alignment.inputs import InputLine, LocatedLine, RecordingInfo, Utterance
from recrep.alignment.phone_alignment import align_phones
from recrep.alignment.pronunciations import WordPronunciations
from recrep.data.phones import PhoneSet, Pronouncer
from recrep.errors import ErrorCollector


class GmmAligner(Aligner):
    """Finds lines with the monophones of the model, and words and phones with its triphones."""

    def __init__(self, job: AlignmentJob) -> None:
        self._job = job
        self._gmm = job.session.get_gmm().model
        phone_set = PhoneSet(job.session.metadata.phones, Pronouncer(job.read_lexicon()))
        self._pronunciations = WordPronunciations(phone_set, job.loader.input.list_words())

    def locate_lines(
        self, recording: RecordingInfo, lines: Mapping[str, InputLine], errors: ErrorCollector
    ) -> dict[str, LocatedLine]:
        """Return those of `lines` that are found in `recording`."""
        segments = load_speech_segments(self._job.loader, recording, self._job.get_feature_spec())
        return {} if segments is None else locate_lines_with_gmm(self._gmm, segments, lines, self._pronunciations)

    def align_utterances(
        self, utterances: Mapping[str, Utterance], located_lines: Mapping[str, LocatedLine]
    ) -> UtteranceAlignments:
        """Return the words and phones of `utterances`."""
        utterance_set = self._job.loader.load_utterances(utterances, self._job.get_feature_spec())
        alignments = dict(align_phones(self._gmm, utterance_set, self._pronunciations))
        return UtteranceAlignments(alignments, self._pronunciations.unknown_words)
