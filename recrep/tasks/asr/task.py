"""The task `asr`: a speech recogniser."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from recrep.config.schema import Config
from recrep.errors import RecrepError
from recrep.tasks.asr.validation import check_recogniser_inputs
from recrep.tasks.inputs import TrainingInputs
from recrep.tasks.requests import DecodingOptions, DecodingRequest
from recrep.tasks.search_grids import get_paper_grid
from recrep.tasks.speech import SpeechTask

if TYPE_CHECKING:
    from collections.abc import Iterable

    from recrep.alignment.aligner import Aligner, AlignmentJob
    from recrep.data.dataset import Dataset
    from recrep.decoding.word_timing import WordFrames
    from recrep.keyword_search.transcript_scores import TranscriptScores
    from recrep.models.inference_session import InferenceSession
    from recrep.models.metadata import ModelMetadata
    from recrep.models.speech_model import SpeechModel
    from recrep.training.phases import TrainingContext


class AsrTask(SpeechTask):
    """Speech recognition."""

    name = "asr"
    description = "a recogniser"
    accepted_inputs = ("dev", "init", "view", "lexicon", "unlabelled", "alignments", "lm", "lm_text", "graphemes")
    reads_transcripts = True

    def list_sections(self, config: Config) -> tuple[str, ...]:
        """Return the sections of the network, of its training data and schedule, and of decoding."""
        network = "input", "encoder", "recrep", "objectives", "view", "labels", "hybrid", "tokens"
        return *network, "semi", "pseudo", "augment", "asr", "search"

    def check_inputs(self, config: Config, inputs: TrainingInputs) -> None:
        """Raise RecrepError if the inputs do not match `config`."""
        super().check_inputs(config, inputs)
        self.check_epochs(config.asr.epochs)
        if not config.asr.freeze_encoder:
            self.check_second_view(config, inputs)
        check_recogniser_inputs(config, inputs)

    def check_initial_model(self, config: Config, model_directory: Path, metadata: ModelMetadata) -> None:
        """Raise RecrepError unless both models are hybrid or neither is, since their networks read other features."""
        if not config.hybrid.enabled:
            super().check_initial_model(config, model_directory, metadata)
        elif not metadata.adapted_dim:
            raise RecrepError(
                f"{model_directory}: is not a hybrid recogniser, so one cannot start from it. "
                "Set hybrid.enabled to false, or leave out --init."
            )

    def find_metadata_error(self, metadata: ModelMetadata) -> str | None:
        """Return why `metadata` cannot describe a recogniser; None if it can."""
        if metadata.tokenizer is None:
            return "a recogniser needs a tokenizer"
        if metadata.config.hybrid.enabled != bool(metadata.adapted_dim and metadata.num_labels):
            return "hybrid.enabled does not match adapted_dim and num_labels"
        return metadata.find_unexpected_component("tokenizer") or metadata.tokenizer.find_error()

    def train_model(self, context: TrainingContext, train: Path, inputs: TrainingInputs) -> None:
        """Train a recogniser on the data directory `train`, and tune its decoder on `inputs.dev`."""
        from recrep.tasks.asr.training import train_recogniser

        train_recogniser(context, train, inputs)

    def get_search_grid(self, config: Config) -> dict[str, tuple[float, ...]]:
        """Return the grids of the RecRep paper. With a frozen encoder, alpha has no effect."""
        return get_paper_grid(config, self.name, ["recrep.alpha"] if config.asr.freeze_encoder else [])

    def check_decoding(self, model_directory: Path, metadata: ModelMetadata, options: DecodingOptions) -> None:
        """Raise RecrepError if `options` contradict each other, are out of range or name a missing file."""
        from recrep.tasks.asr.decoding_options import resolve_decoder_settings

        resolve_decoder_settings(model_directory, metadata, options)

    def decode(self, request: DecodingRequest) -> dict[str, str]:
        """Write the transcripts and word times, and return the transcripts."""
        from recrep.io.atomic_output import ArtifactType
        from recrep.tasks.asr.decoding_options import OUTPUT_FILES
        from recrep.tasks.inference_io import open_decoding_job

        with open_decoding_job(request, ArtifactType.TRANSCRIPTS, OUTPUT_FILES) as job:
            from recrep.tasks.asr.inference import write_transcripts

            return write_transcripts(job)

    def check_transcription(self, model_directory: Path, metadata: ModelMetadata, options: DecodingOptions) -> None:
        """Raise RecrepError if `options` are invalid."""
        self.check_decoding(model_directory, metadata, options)

    def transcribe_utterances(
        self, session: InferenceSession[SpeechModel], dataset: Dataset, options: DecodingOptions
    ) -> Iterable[tuple[str, list[WordFrames]]]:
        """Yield each utterance id with the words of its best hypothesis."""
        from recrep.tasks.asr.inference import create_search, recognize_utterances

        for recognition in recognize_utterances(session, dataset, create_search(session, options)):
            yield recognition.utterance_id, recognition.words

    def check_alignment(self, model_directory: Path, metadata: ModelMetadata) -> None:
        """Raise RecrepError if the recogniser was trained on another program's features."""
        if metadata.features.options is None:
            raise RecrepError(f"{model_directory}: aligning needs a recogniser that computes its features from audio.")

    def check_line_alignment(self) -> None:
        """Raise RecrepError if ctc-segmentation is not installed."""
        from recrep.alignment.ctc_segmentation import import_ctc_segmentation

        import_ctc_segmentation()

    def create_aligner(self, job: AlignmentJob) -> Aligner:
        """Return an aligner that finds lines with the CTC output, and phones with a GMM-HMM."""
        from recrep.tasks.asr.alignment import RecogniserAligner

        return RecogniserAligner(job)

    def check_written_queries(self, model_directory: Path) -> None:
        """Accept every recogniser."""

    def compute_transcript_scores(self, session: InferenceSession[SpeechModel], dataset: Dataset) -> TranscriptScores:
        """Return the posteriors of the model's phones or letters, and of the words of its N-best lists."""
        from recrep.tasks.asr.transcript_scores import compute_transcript_scores

        return compute_transcript_scores(session, dataset)


TASK = AsrTask()
