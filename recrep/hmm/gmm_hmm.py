"""The trained speaker-adapted GMM-HMM: feature transforms, speaker adaptation and forced alignment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recrep.errors import RecrepError
from recrep.features.deltas import add_deltas
from recrep.hmm.forced_alignment import (
    AcousticModel,
    center_band,
    compute_state_posteriors,
    expand_states,
    find_best_path,
)
from recrep.hmm.gmm import DiagonalGmms, compute_log_likelihoods, iterate_blocks
from recrep.hmm.noise_detection import detect_noise
from recrep.hmm.speaker_adaptation import MAX_SPEAKER_FRAMES, FmllrEstimator
from recrep.hmm.state_tying import STATES_PER_PHONE, StateTying, is_valid_tying
from recrep.hmm.transcript_graph import Transcript, build_linear_graph, build_transcript_graph
from recrep.hmm.transforms import NUM_CEPSTRA, apply_transform, create_identity_transform, splice_frames
from recrep.types import BoolArray, FloatArray, IntArray

SPLICE_RADIUS = 4
_UNSUPERVISED_ITERATIONS = 4
_SUPERVISED_ITERATIONS = 2
_BOUNDARY_ACOUSTIC_SCALE = 0.1
_BOUNDARY_BAND_RADIUS = 18
# These are keys in stored models.
_TYING_ARRAYS = ("roots", "nodes", "questions")
_GMM_ARRAYS = ("offsets", "weights", "means", "precisions", "log_peaks")


class Alignment(NamedTuple):
    """A forced alignment. Each field has one value for each frame.

    Attributes:
        pdfs: The tied state.
        phones: The phone, which is SILENCE_PHONE in pauses.
        states: The state within the phone, from 0 to STATES_PER_PHONE - 1.
        word_indices: The position of the word in the transcript, or NO_WORD in pauses.
    """

    pdfs: IntArray
    phones: IntArray
    states: IntArray
    word_indices: IntArray


class PhoneSegments(NamedTuple):
    """The N phones and pauses of an alignment. Segment i spans `boundaries[i]` to `boundaries[i + 1]`.

    Boundaries are increasing fractional frame counts from 0 to T. The value b lies midway between the
    centers of frames b - 1 and b, so for windows that start at multiples of `shift`, its time is
    `b * shift + (window_length - shift) / 2`.
    """

    phones: IntArray
    word_indices: IntArray
    boundaries: FloatArray


def compute_delta_features(cepstra: FloatArray) -> FloatArray:
    """Return the leading columns of `cepstra` (T, D) with their first and second derivatives."""
    return add_deltas(cepstra[:, :NUM_CEPSTRA])


@dataclass(frozen=True, eq=False)
class GmmHmm:
    """A triphone GMM-HMM on fMLLR features. Its methods are thread-safe.

    `features` are frames (T, D) of the type that the model was trained on, with the same per-speaker
    normalization. `speaker_transform` comes from `estimate_speaker_transform`; None is the identity.

    Attributes:
        reduction: The affine transform from features to cepstra.
        lda: The affine transform from spliced cepstra to the input of fMLLR, including MLLT.
        triphones: The model that aligns and decodes.
        monophones: A small model on the same features, for adaptation without transcripts, boundaries and scores.
        noise_detector: The argument of `detect_noise` for the delta features of the cepstra.
    """

    reduction: FloatArray
    lda: FloatArray
    triphones: AcousticModel
    monophones: AcousticModel
    noise_detector: DiagonalGmms | None

    @property
    def tying(self) -> StateTying:
        """The mapping from triphone states to pdfs."""
        return self.triphones.tying

    @property
    def self_loop_probs(self) -> FloatArray:
        """The self-loop probability of each pdf's states, shape (num_pdfs,)."""
        return self.triphones.self_loop_probs

    @property
    def output_dim(self) -> int:
        """The number of columns that `transform_features` returns."""
        return len(self.lda)

    @cached_property
    def _monophone_estimator(self) -> FmllrEstimator:
        return FmllrEstimator(self.monophones.gmms)

    @cached_property
    def _triphone_estimator(self) -> FmllrEstimator:
        return FmllrEstimator(self.triphones.gmms)

    def _compute_cepstra(self, features: FloatArray) -> FloatArray:
        input_dim = self.reduction.shape[1] - 1
        if features.shape[1:] != (input_dim,):
            raise RecrepError(f"The GMM-HMM expects features with {input_dim} columns; got shape {features.shape}.")
        return apply_transform(features, self.reduction)

    def _detect_noise(self, features: FloatArray) -> BoolArray:
        return detect_noise(self.noise_detector, compute_delta_features(self._compute_cepstra(features)))

    def transform_features(self, features: FloatArray, speaker_transform: FloatArray | None = None) -> FloatArray:
        """Return the adapted features, float32 of shape (T, output_dim)."""
        projected = apply_transform(splice_frames(self._compute_cepstra(features), SPLICE_RADIUS), self.lda)
        return projected if speaker_transform is None else apply_transform(projected, speaker_transform)

    def compute_log_likelihoods(self, adapted_features: FloatArray) -> FloatArray:
        """Return the log-likelihoods (T, num_pdfs) of the result of `transform_features`."""
        return compute_log_likelihoods(self.triphones.gmms, adapted_features)

    def estimate_speaker_transform(
        self, utterances: Sequence[FloatArray], transcripts: Sequence[Transcript] | None = None
    ) -> FloatArray:
        """Return the fMLLR transform of one speaker, shape (output_dim, output_dim + 1).

        Args:
            utterances: The features of the speaker's utterances. Only a random sample of about
                MAX_SPEAKER_FRAMES frames is read. Without a usable frame, the result is the identity.
            transcripts: References or first-pass hypotheses, one for each utterance, whose alignments
                refine the estimate. Without them it uses only frame posteriors, and no search.
        """
        sample: dict[int, FloatArray] = {}
        num_frames = 0
        for index in np.random.default_rng(0).permutation(len(utterances)).tolist():
            features = utterances[index]
            if len(features) and np.isfinite(features).all():
                sample[index] = features
                num_frames += len(features)
            if num_frames >= MAX_SPEAKER_FRAMES:
                break
        transform = create_identity_transform(self.output_dim)
        if not sample:
            return transform
        frames = np.concatenate([self.transform_features(features) for features in sample.values()])
        is_clean = ~np.concatenate([self._detect_noise(features) for features in sample.values()])
        # `update_transform` would skip every other frame of a sample that is just over its limit.
        is_clean &= np.random.default_rng(0).permutation(num_frames) < MAX_SPEAKER_FRAMES - 1
        for _ in range(_UNSUPERVISED_ITERATIONS):
            transform = self._monophone_estimator.update_transform(frames[is_clean], transform)
        if transcripts is None:
            return transform

        utterance_pdfs = []
        for index, features in sample.items():
            alignment = self.align(features, transcripts[index], transform)
            utterance_pdfs.append(np.full(len(features), -1, np.int32) if alignment is None else alignment.pdfs)
        pdfs = np.concatenate(utterance_pdfs)
        is_usable = is_clean & (pdfs >= 0)
        for _ in range(_SUPERVISED_ITERATIONS if is_usable.any() else 0):
            transform = self._triphone_estimator.update_transform(frames[is_usable], transform, pdfs[is_usable])
        return transform

    def align(
        self, features: FloatArray, transcript: Transcript, speaker_transform: FloatArray | None = None
    ) -> Alignment | None:
        """Return the Viterbi alignment, or None if `features` are not finite or `transcript` does not fit them."""
        graph = build_transcript_graph(transcript, len(self.tying.roots))
        if len(features) < graph.min_frames or not np.isfinite(features).all():
            return None
        hmm = expand_states(graph, self.triphones)
        adapted = self.transform_features(features, speaker_transform)
        path = find_best_path(hmm, self.triphones.gmms, adapted, self._detect_noise(features))
        if path is None:
            return None
        nodes, states = np.divmod(path, STATES_PER_PHONE)
        return Alignment(hmm.pdfs[path], graph.triphones[nodes, 1], states, graph.word_indices[nodes])

    def score_frames(
        self, features: FloatArray, alignment: Alignment, speaker_transform: FloatArray | None = None
    ) -> FloatArray:
        """Return each frame's log-likelihood under its aligned phone minus that under the best phone, shape (T,).

        Scores are at most 0, and a low mean marks a doubtful transcript. They come from the monophones,
        which are too small to memorize a wrong transcript in the training data.
        """
        adapted = self.transform_features(features, speaker_transform)
        scores = np.empty(len(adapted), np.float32)
        for block in iterate_blocks(self.monophones.gmms, len(adapted)):
            log_likelihoods = compute_log_likelihoods(self.monophones.gmms, adapted[block])
            by_phone = log_likelihoods.reshape(len(log_likelihoods), -1, STATES_PER_PHONE)
            aligned = by_phone[np.arange(len(by_phone)), alignment.phones[block]]
            scores[block] = aligned.max(axis=1) - log_likelihoods.max(axis=1)
        return scores

    def segment_phones(
        self, features: FloatArray, alignment: Alignment, speaker_transform: FloatArray | None = None
    ) -> PhoneSegments:
        """Return the phones of `alignment` with the posterior means of their boundaries under the monophones."""
        is_start = (alignment.states == 0) & (np.diff(alignment.states, prepend=-1) != 0)
        phones = alignment.phones[is_start]
        hmm = expand_states(build_linear_graph(phones), self.monophones)
        path = (np.cumsum(is_start) - 1) * STATES_PER_PHONE + alignment.states
        is_noise = self._detect_noise(features)
        # The Viterbi path is arbitrary within noise, so the band crosses it in a straight line.
        is_anchor = ~is_noise
        is_anchor[[0, -1]] = True
        centers = np.interp(np.arange(len(path)), np.flatnonzero(is_anchor), path[is_anchor]).astype(np.int64)
        starts, width = center_band(centers, _BOUNDARY_BAND_RADIUS, len(hmm.pdfs))
        adapted = self.transform_features(features, speaker_transform)
        posteriors = compute_state_posteriors(
            hmm, self.monophones.gmms, adapted, is_noise, starts, width, _BOUNDARY_ACOUSTIC_SCALE
        )
        if posteriors.any():
            segment_indices = (starts[:, None] + np.arange(width)) // STATES_PER_PHONE
            durations = np.bincount(segment_indices.ravel(), posteriors.ravel(), len(phones))
        else:
            durations = np.bincount(path // STATES_PER_PHONE)
        boundaries = np.concatenate([[0], np.cumsum(durations)])
        return PhoneSegments(phones, alignment.word_indices[is_start], boundaries / boundaries[-1] * len(path))

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return the parameters as C-contiguous arrays by name."""
        arrays: dict[str, NDArray[Any]] = {"reduction": self.reduction, "lda": self.lda}
        for prefix, model in (("triphones", self.triphones), ("monophones", self.monophones)):
            arrays[f"{prefix}.self_loop_probs"] = model.self_loop_probs
            arrays |= {f"{prefix}.{name}": getattr(model.tying, name) for name in _TYING_ARRAYS}
            arrays |= {f"{prefix}.{name}": getattr(model.gmms, name) for name in _GMM_ARRAYS}
        if self.noise_detector is not None:
            arrays |= {f"noise_detector.{name}": getattr(self.noise_detector, name) for name in _GMM_ARRAYS}
        return {name: np.ascontiguousarray(array) for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> "GmmHmm":
        """Return the model whose `to_arrays` gave `arrays`.

        Raises:
            RecrepError: If an array is missing or inconsistent. The kernels do not check their indices.
        """
        try:
            detector = _load_gmms(arrays, "noise_detector") if "noise_detector.offsets" in arrays else None
            models = [_load_acoustic_model(arrays, prefix) for prefix in ("triphones", "monophones")]
            model = cls(arrays["reduction"], arrays["lda"], models[0], models[1], detector)
        except KeyError as error:
            raise RecrepError(f"The GMM-HMM lacks the array {error}.") from error
        dims_match = all(part.gmms.means.shape[1] == model.output_dim for part in models)
        if not dims_match or models[0].tying.roots.shape != models[1].tying.roots.shape:
            raise RecrepError("The GMM-HMM's arrays lda, triphones.* and monophones.* have inconsistent shapes.")
        return model


def _load_gmms(arrays: Mapping[str, NDArray[Any]], prefix: str) -> DiagonalGmms:
    gmms = DiagonalGmms(*(np.array(arrays[f"{prefix}.{name}"]) for name in _GMM_ARRAYS))
    if not (
        gmms.offsets.ndim == 1
        and gmms.offsets[:1].tolist() == [0]
        and (np.diff(gmms.offsets) > 0).all()
        and gmms.means.ndim == 2
        and gmms.means.shape == gmms.precisions.shape
        and gmms.weights.shape == gmms.log_peaks.shape == gmms.means.shape[:1] == (gmms.offsets[-1],)
    ):
        raise RecrepError(f"The GMM-HMM's arrays {prefix}.* do not form Gaussian mixtures.")
    return gmms


def _load_acoustic_model(arrays: Mapping[str, NDArray[Any]], prefix: str) -> AcousticModel:
    gmms = _load_gmms(arrays, prefix)
    self_loop_probs = np.array(arrays[f"{prefix}.self_loop_probs"])
    roots, nodes, questions = (np.array(arrays[f"{prefix}.{name}"]) for name in _TYING_ARRAYS)
    tying = StateTying(roots, nodes, questions, len(gmms.offsets) - 1)
    if not is_valid_tying(tying) or self_loop_probs.shape != (tying.num_pdfs,):
        raise RecrepError(f"The GMM-HMM's arrays {prefix}.* do not form decision trees with {tying.num_pdfs} pdfs.")
    return AcousticModel(tying, gmms, self_loop_probs)
