"""Aligns the words and phones of utterances with a GMM-HMM, and scores how well they fit."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recrep.alignment.pronunciations import SKIPPED_WORD_PHONE, WordPronunciations
from recrep.alignment.utterance_features import FeatureSpec, UtteranceSet
from recrep.data.phones import PhoneSet
from recrep.datadir.directory import group_by_speaker
from recrep.hmm.gmm_hmm import GmmHmm
from recrep.hmm.transcript_graph import NO_WORD
from recrep.models.adapted_dataset import LazySequence
from recrep.runtime.progress import show_progress
from recrep.runtime.thread_pool import map_in_threads
from recrep.types import FloatArray


class PhoneModel(NamedTuple):
    """A GMM-HMM with its phones and its input."""

    gmm: GmmHmm
    phone_set: PhoneSet
    spec: FeatureSpec


class AlignedPhone(NamedTuple):
    """One phone, with times in seconds from the start of the recording."""

    start: float
    end: float
    label: str
    score: float  # The mean of `GmmHmm.score_frames`, in nats per frame; at most 0.


class AlignedUtterance(NamedTuple):
    """The phones of each word of an utterance, and its score in nats per frame of speech."""

    words: list[list[AlignedPhone]]
    score: float


def align_phones(
    gmm: GmmHmm, utterance_set: UtteranceSet, pronunciations: WordPronunciations
) -> Iterator[tuple[str, AlignedUtterance]]:
    """Yield the id and the alignment of each utterance of `utterance_set` whose transcript fits its frames."""
    dataset = utterance_set.dataset
    groups = group_by_speaker({key: dataset.utt2spk[key] for key in dataset.lengths})

    def encode_transcript(utterance_id: str) -> list[list[list[int]]]:
        return pronunciations.encode_words(utterance_set.utterances[utterance_id].line.words)

    def estimate_transform(utterance_ids: list[str]) -> FloatArray:
        features = LazySequence(dataset.__getitem__, utterance_ids)
        return gmm.estimate_speaker_transform(features, LazySequence(encode_transcript, utterance_ids))

    transforms = dict(zip(groups, map_in_threads(estimate_transform, groups.values()), strict=True))

    def align_utterance(utterance_id: str) -> AlignedUtterance | None:
        transform = transforms[dataset.utt2spk[utterance_id]]
        return _align_utterance(gmm, utterance_set, utterance_id, pronunciations, transform)

    alignments = show_progress(map_in_threads(align_utterance, dataset.lengths), "aligning", len(dataset.lengths))
    for utterance_id, alignment in zip(dataset.lengths, alignments, strict=True):
        if alignment is not None:
            yield utterance_id, alignment


def _align_utterance(
    gmm: GmmHmm,
    utterance_set: UtteranceSet,
    utterance_id: str,
    pronunciations: WordPronunciations,
    transform: FloatArray,
) -> AlignedUtterance | None:
    span, _, _, line = utterance_set.utterances[utterance_id]
    features = utterance_set.dataset[utterance_id]
    alignment = gmm.align(features, pronunciations.encode_words(line.words), transform)
    if alignment is None:
        return None
    segments = gmm.segment_phones(features, alignment, transform)
    times = span.start + utterance_set.source.convert_to_seconds(utterance_id, segments.boundaries)
    times[0] = span.start
    times[-1] = span.end
    frame_scores = gmm.score_frames(features, alignment, transform)
    is_start = (alignment.states == 0) & (np.diff(alignment.states, prepend=-1) != 0)
    segment_indices = np.cumsum(is_start) - 1
    scores = np.bincount(segment_indices, frame_scores) / np.bincount(segment_indices)

    words = []
    for word_index, word in enumerate(line.words):
        indices = np.flatnonzero(segments.word_indices == word_index)
        labels = pronunciations.get_labels(word, segments.phones[indices].tolist())
        starts = times[indices].tolist()
        ends = times[indices + 1].tolist()
        if set(labels) == {SKIPPED_WORD_PHONE}:
            words.append([AlignedPhone(starts[0], ends[-1], SKIPPED_WORD_PHONE, float(scores[indices].mean()))])
        else:
            # The phones of a letter's name have a space, which a CTM label cannot.
            labels = [label.replace(" ", "_") for label in labels]
            words.append(list(map(AlignedPhone, starts, ends, labels, scores[indices].tolist())))
    # Speech that the transcript omits lowers the score of a pause, but the length of true pauses must not raise it.
    return AlignedUtterance(words, float(frame_scores.sum()) / int((alignment.word_indices != NO_WORD).sum()))


def warp_words(alignment: AlignedUtterance, word_times: list[tuple[float, float, float]]) -> AlignedUtterance:
    """Return `alignment` with the phones of each word stretched to the start and end that `word_times` give it."""
    words = []
    for phones, (start, end, _) in zip(alignment.words, word_times, strict=True):
        boundaries = [phones[0].start, *(phone.end for phone in phones)]
        times = np.interp(boundaries, [boundaries[0], boundaries[-1]], [start, end]).tolist()
        words.append([phone._replace(start=times[index], end=times[index + 1]) for index, phone in enumerate(phones)])
    return alignment._replace(words=words)
