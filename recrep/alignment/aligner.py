"""The interface through which a task's model aligns transcripts."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

from recrep.alignment.inputs import InputLine, LocatedLine, RecordingInfo, Utterance
from recrep.alignment.phone_alignment import AlignedUtterance
from recrep.alignment.utterance_features import FeatureLoader, FeatureSpec
from recrep.errors import ErrorCollector
from recrep.io.lexicon import Pronunciations, read_pronunciations
from recrep.models.inference_session import InferenceSession
from recrep.models.metadata import LEXICON_FILE


class AlignmentJob(NamedTuple):
    """A loaded model and the data that it is to align."""

    session: InferenceSession[Any]
    loader: FeatureLoader
    extra_lexicon: Pronunciations  # From --lexicon.

    def get_feature_spec(self) -> FeatureSpec:
        """Return the features that the model was trained on."""
        return FeatureSpec(self.session.feature_options, self.session.metadata.input_config)

    def read_lexicon(self) -> Pronunciations:
        """Return the model's lexicon, in which the entries of `extra_lexicon` replace those of the same words."""
        path = self.session.model_directory / LEXICON_FILE
        return (read_pronunciations(path, words_suffice=True) if path.is_file() else {}) | self.extra_lexicon


class UtteranceAlignments(NamedTuple):
    """The result of `Aligner.align_utterances`."""

    alignments: dict[str, AlignedUtterance]  # Lacks the utterances whose transcripts do not fit their audio.
    unknown_words: Mapping[str, str]  # As in `WordPronunciations`.


class Aligner(ABC):
    """Aligns in two steps: the lines of long transcripts become utterances, and all utterances then get phones."""

    @abstractmethod
    def locate_lines(
        self, recording: RecordingInfo, lines: Mapping[str, InputLine], errors: ErrorCollector
    ) -> dict[str, LocatedLine]:
        """Return those of `lines` that are found. Errors of single lines go to `errors`; the recording's are raised."""

    @abstractmethod
    def align_utterances(
        self, utterances: Mapping[str, Utterance], located_lines: Mapping[str, LocatedLine]
    ) -> UtteranceAlignments:
        """Return the words and phones of `utterances`, which include all `located_lines`."""
