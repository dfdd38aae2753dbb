"""Runs a unit model over a dataset: unit segments, TextGrids, posteriorgrams and codes."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from recrep.data.dataset import Dataset
from recrep.datadir.skipped import log_skipped, write_skipped
from recrep.features.store import DEFAULT_FRAME_SHIFT, get_frame_shift, write_matrices
from recrep.features.voice_activity import detect_muted_frames
from recrep.hmm.phone_loop import HmmParameters
from recrep.io.annotations import write_annotations
from recrep.io.ctm import Segment, write_ctm
from recrep.io.text import write_lines
from recrep.models.inference_session import InferenceSession
from recrep.tasks.inference_io import DecodingJob, open_session
from recrep.tasks.units.inputs import UnitInput, map_speakers, to_frames
from recrep.tasks.units.model import UnitModel
from recrep.tasks.units.output_files import LABELS_FILE, POSTERIORGRAMS_DIRECTORY, TEXTGRIDS_DIRECTORY, UNITS_CTM_FILE
from recrep.types import FloatArray, IntArray

log = logging.getLogger(__name__)

_SILENCE_INDEX = 0


class UnitLabeling(NamedTuple):
    """The result for one utterance."""

    utterance_id: str
    runs: IntArray  # (num_runs, 2): the end frame and the label index of each run of one label.
    posteriors: FloatArray  # (num_frames, num_labels)


def label_utterances(session: InferenceSession[UnitModel], dataset: Dataset) -> Iterable[UnitLabeling]:
    """Yield the units of each utterance of `dataset` that has frames, one speaker after another."""
    parameters = session.get_resource("hmm_parameters", session.network.loop.compute_parameters)
    label_utterance = partial(_label_utterance, parameters)
    return map_speakers(label_utterance, session.network, dataset, session.metadata.features, session.launcher)


def iterate_runs(runs: IntArray, labels: list[str]) -> Iterator[tuple[int, int, str]]:
    """Yield the start frame, the end frame and the label of each of the `runs` of a `UnitLabeling`."""
    start_frame = 0
    for end_frame, label_index in runs.tolist():
        yield start_frame, end_frame, labels[label_index]
        start_frame = end_frame


def extract_codes(session: InferenceSession[UnitModel], dataset: Dataset) -> Iterable[tuple[str, FloatArray]]:
    """Yield each utterance id with the codes (num_frames, dim) that the model's phone loop observes."""
    return map_speakers(_compute_codes, session.network, dataset, session.metadata.features, session.launcher)


def write_units(job: DecodingJob) -> dict[str, str]:
    """Label `job.data` into `job.staging_directory`, and return the unit sequences as transcripts."""
    request = job.request
    with open_session(request.model_directory, request.ngpu, request.nj, request.launcher) as session:
        dataset = session.create_dataset(session.open_directory(job.data, job.staging_directory, request.nj))
        data = dataset.data
        if job.is_imported:  # The posteriorgrams outlive the imported copies, so they refer to the originals.
            data.tables["wav.scp"].update(data.tables.pop("reco2source", ()))
        labels = session.network.labels
        frame_shift = get_frame_shift(data, session.metadata.features) or DEFAULT_FRAME_SHIFT
        # A corpus has millions of runs, so they are held as bytes of the smallest sufficient type.
        packed_runs: dict[str, bytes] = {}
        run_dtype = np.min_scalar_type(max(len(labels), *dataset.lengths.values()))

        def iterate_posteriorgrams() -> Iterator[tuple[str, FloatArray]]:
            for utterance_id, runs, posteriors in label_utterances(session, dataset):
                packed_runs[utterance_id] = runs.astype(run_dtype).tobytes()
                yield utterance_id, posteriors

        (job.staging_directory / POSTERIORGRAMS_DIRECTORY).mkdir()
        write_matrices(
            iterate_posteriorgrams(),
            data,
            job.staging_directory / POSTERIORGRAMS_DIRECTORY,
            request.output_directory.resolve() / POSTERIORGRAMS_DIRECTORY,
            session.describe_output(),
            frame_shift,
            dataset.skipped_utterances,
        )

    def iterate_segments(utterance_ids: list[str]) -> Iterator[Segment]:
        for utterance_id in utterance_ids:
            offset = data.get_span(utterance_id).start
            runs = np.frombuffer(packed_runs[utterance_id], run_dtype).reshape(-1, 2)
            for start_frame, end_frame, label in iterate_runs(runs, labels):
                yield Segment(offset + frame_shift * start_frame, offset + frame_shift * end_frame, label)

    reco2utt = defaultdict(list)
    for utterance_id in packed_runs:
        reco2utt[data.get_span(utterance_id).recording].append(utterance_id)
    segments = {recording_id: iterate_segments(utterance_ids) for recording_id, utterance_ids in reco2utt.items()}
    write_ctm(job.staging_directory / UNITS_CTM_FILE, segments)
    write_lines(job.staging_directory / LABELS_FILE, (f"{label} {column}" for column, label in enumerate(labels)))
    for recording_id, utterance_ids in reco2utt.items():
        write_annotations(
            job.staging_directory / TEXTGRIDS_DIRECTORY,
            recording_id,
            {"units": iterate_segments(utterance_ids)},
            data.get_recording_duration(recording_id),
            data.get_original_path(recording_id),
            elan=False,
            original=data.get_annotation_path(recording_id),
        )
    text = dict.fromkeys(dataset.skipped_utterances, "")
    for utterance_id in packed_runs:
        text[utterance_id] = " ".join(segment.label for segment in iterate_segments([utterance_id]))
    text = job.key_results(text)
    write_skipped(job.staging_directory, dataset.skipped_utterances)
    log_skipped(request.output_directory, dataset.skipped_utterances)
    key_type = "recordings" if job.is_imported else "utterances"
    log.info("%s: %d %s", request.output_directory / UNITS_CTM_FILE, len(text), key_type)
    return text


def _label_utterance(parameters: HmmParameters, model: UnitModel, utterance: UnitInput) -> UnitLabeling:
    parameters = parameters._replace(emissions=parameters.emissions.to(model.device))
    path, posteriors = model.label_frames(to_frames(model, utterance), parameters)
    if utterance.log_energy is not None:
        is_muted = detect_muted_frames(utterance.log_energy, utterance.speech_mask)
        path[is_muted] = _SILENCE_INDEX
        posteriors[is_muted] = np.arange(posteriors.shape[1]) == _SILENCE_INDEX
    boundaries = np.flatnonzero(np.diff(path, prepend=-1, append=-1))
    runs = np.column_stack([boundaries[1:], path[boundaries[:-1]]])
    return UnitLabeling(utterance.utterance_id, runs, posteriors)


def _compute_codes(model: UnitModel, utterance: UnitInput) -> tuple[str, FloatArray]:
    return utterance.utterance_id, model.compute_codes(to_frames(model, utterance)).numpy()
