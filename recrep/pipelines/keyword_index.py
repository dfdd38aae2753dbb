"""The parts of `recrep find` that run the model: building the index, and encoding spoken examples."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recrep.config.schema import InputConfig
from recrep.data.dataset import Dataset
from recrep.data.input_source import FeatureSource, Waveform
from recrep.datadir.directory import FEATURE_TABLES, TEXT_TABLES, DataDir
from recrep.errors import RecrepError
from recrep.features.store import DEFAULT_FRAME_SHIFT, get_frame_shift
from recrep.features.voice_activity import get_gain_direction
from recrep.importer.options import ImportOptions
from recrep.io.atomic_output import ArtifactType, stage_output
from recrep.io.records import save_record
from recrep.keyword_search import example_encoder as encoding
from recrep.keyword_search import index as index_format
from recrep.keyword_search.example_normalization import estimate_example_normalizer, trim_pauses
from recrep.keyword_search.example_search import find_example, quantize_vectors
from recrep.keyword_search.index import IndexedUtterance, IndexRecord, SearchIndex
from recrep.keyword_search.index_writer import write_rows, write_transcript_scores
from recrep.keyword_search.matches import Matches
from recrep.keyword_search.playback import prepare_playback
from recrep.keyword_search.transcript_scores import average_frames
from recrep.models.inference_session import InferenceSession
from recrep.tasks.base import Task
from recrep.tasks.inference_io import import_data
from recrep.types import FloatArray

_STEP_SECONDS = 0.03
# The encoder of examples is fitted to a sample of the corpus with at most this many frames and values.
_MAX_SAMPLE_FRAMES = 270_000
_MAX_SAMPLE_VALUES = 30_000_000
_MIN_EXAMPLE_STEPS = 2


def build_index(
    task: Task,
    session: InferenceSession[Any],
    data_paths: list[Path],
    directory: Path,
    key: str,
    import_options: ImportOptions,
    from_audio: bool,
    nj: int | None,
) -> SearchIndex:
    """Write the index of `data_paths` into `directory` under `key`, and return it."""
    with stage_output(directory, ArtifactType.KEYWORD_INDEX, index_format.INDEX_FILES) as staging_directory:
        ignored_tables = (*TEXT_TABLES, *FEATURE_TABLES) if from_audio else TEXT_TABLES
        data = DataDir(import_data(data_paths, staging_directory, import_options, nj), ignored_tables)
        dataset = session.create_dataset(session.open_directory(data, staging_directory, nj))
        frame_shift = get_frame_shift(dataset.data, session.metadata.features) or DEFAULT_FRAME_SHIFT
        frames_per_step = max(round(_STEP_SECONDS / frame_shift), 1)
        utterances = []
        for utterance_id, num_frames in dataset.lengths.items():
            span = dataset.data.get_span(utterance_id)
            end = span.start + frame_shift * num_frames
            utterances.append(IndexedUtterance(span.recording, span.start, end, -(-num_frames // frames_per_step)))
        offsets = index_format.compute_offsets(utterances).tolist()
        record = IndexRecord(
            key=key,
            frames_per_step=frames_per_step,
            frame_shift=frame_shift,
            utterances=utterances,
            audio_paths=prepare_playback(data, staging_directory),
            skipped_utterances=dataset.skipped_utterances,
        )
        first_steps = dict(zip(dataset.lengths, offsets, strict=False))
        if scores := task.compute_transcript_scores(session, dataset):
            record.alphabet = scores.alphabet
            record.vocabulary = write_transcript_scores(
                staging_directory, scores, first_steps, offsets[-1], frames_per_step
            )
        _write_example_vectors(task, session, dataset, staging_directory, first_steps, offsets[-1], frames_per_step)
        save_record(staging_directory / index_format.RECORD_FILE, record)
    return SearchIndex(directory, record)


def search_examples(
    task: Task, session: InferenceSession[Any], index: SearchIndex, examples: Mapping[str, Waveform]
) -> dict[str, Matches]:
    """Return the matches in `index` of each of `examples`, by name. They do not depend on the other examples."""
    encoder, normalizer = encoding.load_example_encoder(index.directory / index_format.EXAMPLE_ENCODER_FILE)
    gain_direction = get_gain_direction(session.feature_options, session.metadata.input_dim)
    frames_per_step = index.record.frames_per_step
    matches = {}
    for name, waveform in examples.items():
        utt2spk = {"example": "example"}
        features = session.open_waveforms(name, {"example": waveform}, utt2spk).read_features("example")
        if len(features):
            features = trim_pauses(features, gain_direction)
        if len(features) < _MIN_EXAMPLE_STEPS * frames_per_step:
            raise RecrepError(f"{name}: has only {len(features)} frames of sound; expected a whole word.")
        normalized = normalizer.normalize_example(features, gain_direction)
        utterance, example_frames = normalizer.embed_in_background(normalized)
        dataset = session.create_dataset(FeatureSource(name, {"example": utterance}, utt2spk))
        model_features = dict(task.compute_example_features(session, dataset))["example"][example_frames]
        vectors = encoder.compute_vectors(average_frames(model_features, frames_per_step), normalized, frames_per_step)
        matches[name] = find_example(vectors, index.vectors, index.offsets)
    return matches


def _write_example_vectors(
    task: Task,
    session: InferenceSession[Any],
    dataset: Dataset,
    directory: Path,
    first_steps: Mapping[str, int],
    num_steps: int,
    frames_per_step: int,
) -> None:
    """Fit the encoder of examples to `dataset`, and write it with the vectors of all `num_steps`."""
    model_blocks = (
        (first_steps[utterance_id], average_frames(features, frames_per_step).astype(np.float16))
        for utterance_id, features in task.compute_example_features(session, dataset)
    )
    model_steps = write_rows(directory / ".model_features.npy", model_blocks, num_steps)
    inputs = Dataset(dataset.source, InputConfig(cmvn="speaker", norm_vars=True))
    normalized_sample, raw_sample = _sample_speakers(inputs)
    normalized = np.concatenate(normalized_sample)
    encoder = encoding.ExampleEncoder(
        encoding.estimate_model_projection(model_steps[:: 1 + num_steps * frames_per_step // _MAX_SAMPLE_FRAMES]),
        encoding.estimate_cepstral_projection(normalized, session.metadata.features.options),
        layers=[],
    )
    # The features of a model that learned from transcripts are better than anything learned without them.
    if not task.reads_transcripts:
        from recrep.keyword_search.contrastive_training import train_network

        cepstra = [frames @ encoder.cepstral_projection for frames in normalized_sample]
        windows = [encoding.compute_windows(frames, frames_per_step) for frames in cepstra]
        liftered = [encoding.compute_liftered_cepstra(frames, frames_per_step) for frames in cepstra]
        speakers = np.repeat(np.arange(len(windows)), list(map(len, windows)))
        encoder = encoder._replace(layers=train_network(np.concatenate(windows), np.concatenate(liftered), speakers))
    normalizer = estimate_example_normalizer(normalized, raw_sample)
    encoding.save_example_encoder(directory / index_format.EXAMPLE_ENCODER_FILE, encoder, normalizer)

    def iterate_vectors() -> Iterator[tuple[int, NDArray[Any]]]:
        for utterance_id, first_step in first_steps.items():
            frames = inputs[utterance_id]
            steps = model_steps[first_step : first_step - (-len(frames) // frames_per_step)].astype(np.float32)
            yield first_step, quantize_vectors(encoder.compute_vectors(steps, frames, frames_per_step))

    write_rows(directory / index_format.VECTORS_FILE, iterate_vectors(), num_steps)


def _sample_speakers(inputs: Dataset) -> tuple[list[FloatArray], list[FloatArray]]:
    """Return a sample of the normalised frames of each speaker of `inputs`, and the same frames as stored."""
    max_frames = min(_MAX_SAMPLE_FRAMES, _MAX_SAMPLE_VALUES // inputs.dim)
    normalized = defaultdict(list)
    raw = defaultdict(list)
    for utterance_id in inputs.sample_utterances(inputs.lengths, max_frames):
        speaker_id = inputs.utt2spk[utterance_id]
        normalized[speaker_id].append(inputs[utterance_id][:max_frames])
        raw[speaker_id].append(inputs.read_raw(utterance_id)[:max_frames])
    return list(map(np.concatenate, normalized.values())), list(map(np.concatenate, raw.values()))
