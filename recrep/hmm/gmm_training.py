"""The training schedule of the GMM-HMM: flat start, monophones, triphones, LDA with MLLT, and SAT."""

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from recrep.errors import RecrepError
from recrep.hmm.flat_start import train_flat_start
from recrep.hmm.forced_alignment import AcousticModel, expand_states, find_best_path
from recrep.hmm.gmm import DiagonalGmms, MapFunction, estimate_gmms
from recrep.hmm.gmm_hmm import SPLICE_RADIUS, GmmHmm, compute_delta_features
from recrep.hmm.noise_detection import detect_noise, find_overlong_states, train_noise_detector
from recrep.hmm.speaker_adaptation import FmllrEstimator
from recrep.hmm.state_tying import STATES_PER_PHONE, StateTying, create_monophone_tying, get_state_pdfs
from recrep.hmm.transcript_graph import Transcript, TranscriptGraph, build_transcript_graph
from recrep.hmm.transforms import (
    apply_transform,
    create_identity_transform,
    estimate_lda,
    estimate_mllt,
    estimate_reduction,
    splice_frames,
)
from recrep.hmm.tree_building import build_state_tying
from recrep.types import FloatArray, IntArray

MAX_TRAINING_FRAMES = 1_080_000  # Three hours at 100 frames per second.
_FLAT_START_FRAMES = 60_000
_REDUCTION_FRAMES = 50_000
_LDA_DIM = 40
_TRAINING_BEAM = 120.0
_PDFS_PER_ROOT_FRAME = 1.3  # The number of pdfs is this multiple of the square root of the frame count.
_FRAMES_PER_GAUSSIAN = 70


class TrainingUtterance(NamedTuple):
    """Features (T, D) with the mean of their speaker removed, their transcript, and a speaker id."""

    features: FloatArray
    transcript: Transcript
    speaker: Hashable


class _Trainer:
    """Utterances with their current features and alignments, and the steps that update them."""

    def __init__(
        self, features: list[FloatArray], graphs: list[TranscriptGraph], num_phones: int, map_function: MapFunction
    ) -> None:
        self.features = features
        self.graphs = graphs
        self.num_phones = num_phones
        self.map_function = map_function
        self.num_frames = sum(map(len, features))
        self.indices = list(range(len(features)))  # The utterances to train on.
        self.paths: dict[int, IntArray] = {}  # By utterance index; one that failed to align is absent.

    def align(self, model: AcousticModel) -> None:
        def align_utterance(index: int) -> IntArray | None:
            hmm = expand_states(self.graphs[index], model)
            return find_best_path(hmm, model.gmms, self.features[index], beam=_TRAINING_BEAM)

        paths = self.map_function(align_utterance, self.indices)
        self.paths = {index: path for index, path in zip(self.indices, paths, strict=True) if path is not None}
        if not self.paths:
            raise RecrepError("No utterance could be aligned with its transcript. Check that they match the audio.")

    def get_pdfs(self, tying: StateTying, index: int) -> IntArray:
        return get_state_pdfs(tying, self.graphs[index].triphones).ravel()[self.paths[index]]

    def stack_pdfs(self, tying: StateTying) -> IntArray:
        return np.concatenate([self.get_pdfs(tying, index) for index in self.paths])

    def stack_features(self) -> FloatArray:
        return np.concatenate([self.features[index] for index in self.paths])

    def exclude_noise(self) -> DiagonalGmms | None:
        """Return a detector of the noise that the alignments reveal, and stop training on utterances with it."""
        suspect_masks = {index: find_overlong_states(self.graphs[index], path) for index, path in self.paths.items()}
        detector = train_noise_detector([self.features[index] for index in self.paths], list(suspect_masks.values()))
        clean = [index for index in self.indices if not detect_noise(detector, self.features[index]).any()]
        if 2 * sum(len(self.paths.get(index, ())) for index in clean) >= self.num_frames:
            self.indices = clean
            self.paths = {index: self.paths[index] for index in clean if index in self.paths}
        return detector

    def build_tying(self, max_pdfs: int) -> StateTying:
        triphone_states = []
        for index, path in self.paths.items():
            nodes, states = np.divmod(path, STATES_PER_PHONE)
            triphone_states.append(np.column_stack([self.graphs[index].triphones[nodes], states]))
        return build_state_tying(self.stack_features(), np.concatenate(triphone_states), self.num_phones, max_pdfs)[0]

    def estimate_model(
        self, tying: StateTying, num_gaussians: int, initial: AcousticModel | None = None
    ) -> AcousticModel:
        pdfs = self.stack_pdfs(tying)
        initial_gmms = None if initial is None else initial.gmms
        gmms = estimate_gmms(
            self.stack_features(), pdfs, tying.num_pdfs, num_gaussians, initial_gmms, self.map_function
        )
        is_self_loop = np.concatenate([np.diff(path, append=-1) == 0 for path in self.paths.values()])
        self_loop_counts = np.bincount(pdfs, is_self_loop, tying.num_pdfs)
        self_loop_probs = (self_loop_counts + 3) / (np.bincount(pdfs, minlength=tying.num_pdfs) + 5)
        return AcousticModel(tying, gmms, self_loop_probs.astype(np.float32))

    def estimate_projection(self, cepstra: list[FloatArray], tying: StateTying) -> FloatArray:
        """Return the product of LDA and MLLT for spliced `cepstra`, and make its output the features."""
        batches = ((splice_frames(cepstra[index], SPLICE_RADIUS), self.get_pdfs(tying, index)) for index in self.paths)
        lda = estimate_lda(batches, tying.num_pdfs, _LDA_DIM)
        self.features = [apply_transform(splice_frames(frames, SPLICE_RADIUS), lda) for frames in cepstra]
        mllt = estimate_mllt(self.stack_features(), self.stack_pdfs(tying), tying.num_pdfs).astype(np.float32)
        self.features = [frames @ mllt.T for frames in self.features]
        return mllt @ lda

    def adapt_speakers(
        self, model: AcousticModel, projected: list[FloatArray], speakers: list[list[int]], transforms: list[FloatArray]
    ) -> list[FloatArray]:
        """Return the updated `transforms` of `speakers`, and make their output on `projected` the features."""
        estimator = FmllrEstimator(model.gmms)

        def update_speaker(speaker: int) -> FloatArray:
            indices = [index for index in speakers[speaker] if index in self.paths]
            if not indices:
                return transforms[speaker]
            frames = np.concatenate([projected[index] for index in indices])
            pdfs = np.concatenate([self.get_pdfs(model.tying, index) for index in indices])
            return estimator.update_transform(frames, transforms[speaker], pdfs)

        updated = list(self.map_function(update_speaker, range(len(speakers))))
        for indices, transform in zip(speakers, updated, strict=True):
            for index in indices:
                self.features[index] = apply_transform(projected[index], transform)
        return updated


def _sample_utterances(
    utterances: Sequence[TrainingUtterance], num_phones: int, max_frames: int
) -> tuple[FloatArray, list[TrainingUtterance], list[TranscriptGraph]]:
    """Read usable utterances in a fixed random order, up to `max_frames`.

    Returns the dimension reduction, the utterances with reduced features, and their graphs.
    """
    sample: list[TrainingUtterance] = []
    graphs = []
    reduction = None
    num_frames = 0
    for index in np.random.default_rng(0).permutation(len(utterances)).tolist():
        utterance = utterances[index]
        graph = build_transcript_graph(utterance.transcript, num_phones)
        if len(utterance.features) < graph.min_frames or not np.isfinite(utterance.features).all():
            continue
        sample.append(utterance if reduction is None else _reduce_utterance(utterance, reduction))
        graphs.append(graph)
        num_frames += len(utterance.features)
        if num_frames >= max_frames:
            break
        if reduction is None and num_frames >= _REDUCTION_FRAMES:
            # Reducing while reading bounds the memory for features of a high dimension.
            reduction, sample = _reduce_sample(sample)
    if not any(utterance.transcript for utterance in sample):
        raise RecrepError(
            f"None of the {len(utterances)} utterances can train a GMM-HMM. One needs a nonempty transcript "
            f"and finite features with at least {STATES_PER_PHONE} frames for each phone."
        )
    if reduction is None:
        reduction, sample = _reduce_sample(sample)
    return reduction, sample, graphs


def _reduce_utterance(utterance: TrainingUtterance, reduction: FloatArray) -> TrainingUtterance:
    return utterance._replace(features=apply_transform(utterance.features, reduction))


def _reduce_sample(sample: list[TrainingUtterance]) -> tuple[FloatArray, list[TrainingUtterance]]:
    reduction = estimate_reduction([utterance.features for utterance in sample])
    return reduction, [_reduce_utterance(utterance, reduction) for utterance in sample]


def _train_monophones(trainer: _Trainer) -> AcousticModel:
    """Return monophone mixtures, trained on the utterances with the shortest transcripts."""
    order = np.argsort([graph.min_frames for graph in trainer.graphs], kind="stable")
    count = 1 + np.searchsorted(np.cumsum([len(trainer.features[index]) for index in order]), _FLAT_START_FRAMES)
    features = [trainer.features[index] for index in order[:count]]
    graphs = [trainer.graphs[index] for index in order[:count]]
    model = train_flat_start(features, graphs, trainer.num_phones, trainer.map_function)
    subset = _Trainer(features, graphs, trainer.num_phones, trainer.map_function)
    for frames_per_gaussian in (600, 300, 200):
        subset.align(model)
        model = subset.estimate_model(model.tying, subset.num_frames // frames_per_gaussian, model)
    return model


def train_gmm_hmm(
    utterances: Sequence[TrainingUtterance],
    num_phones: int,
    map_function: MapFunction = map,
    max_frames: int = MAX_TRAINING_FRAMES,
) -> GmmHmm:
    """Train a speaker-adapted triphone model from transcripts without times.

    Args:
        utterances: Each item is read at most once, so the sequence may load its items on demand.
            Utterances with non-finite features, or too short for their transcripts, are skipped.
        num_phones: The size of the inventory, including SILENCE_PHONE.
        map_function: Maps over utterances, pdfs and speakers. The result does not depend on it.
        max_frames: The size of the random sample to train on.

    Raises:
        RecrepError: If no utterance is usable.
    """
    reduction, sample, graphs = _sample_utterances(utterances, num_phones, max_frames)
    cepstra = [utterance.features for utterance in sample]
    indices_by_speaker: dict[Hashable, list[int]] = {}
    for index, utterance in enumerate(sample):
        indices_by_speaker.setdefault(utterance.speaker, []).append(index)
    speakers = list(indices_by_speaker.values())
    trainer = _Trainer([compute_delta_features(frames) for frames in cepstra], graphs, num_phones, map_function)
    num_pdfs = int(_PDFS_PER_ROOT_FRAME * np.sqrt(trainer.num_frames))
    num_gaussians = trainer.num_frames // _FRAMES_PER_GAUSSIAN

    model = _train_monophones(trainer)
    trainer.align(model)
    noise_detector = trainer.exclude_noise()
    model = trainer.estimate_model(model.tying, num_gaussians // 8)
    trainer.align(model)

    # Small triphones on the same features give the classes for LDA.
    model = trainer.estimate_model(trainer.build_tying(num_pdfs // 2), num_gaussians // 4)
    trainer.align(model)

    lda = trainer.estimate_projection(cepstra, model.tying)
    projected = list(trainer.features)
    model = trainer.estimate_model(model.tying, num_gaussians // 4)

    # Speaker-adaptive training. The final tree is built on adapted features.
    transforms = [create_identity_transform(len(lda))] * len(speakers)
    for _ in range(2):
        transforms = trainer.adapt_speakers(model, projected, speakers, transforms)
        model = trainer.estimate_model(model.tying, num_gaussians // 4, model)
        trainer.align(model)
    model = trainer.estimate_model(trainer.build_tying(num_pdfs), num_gaussians // 2)
    for _ in range(2):
        trainer.align(model)
        transforms = trainer.adapt_speakers(model, projected, speakers, transforms)
        model = trainer.estimate_model(model.tying, num_gaussians, model)
    monophones = trainer.estimate_model(create_monophone_tying(num_phones), num_gaussians // 8)
    return GmmHmm(reduction, lda, model, monophones, noise_detector)
