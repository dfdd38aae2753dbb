"""Frame labels and word boundaries for a CTC recogniser's training set."""

import logging
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from recrep.data.dataset import Dataset
from recrep.data.phones import PhoneSet
from recrep.data.word_splicing import SpliceSegment, list_segments
from recrep.errors import format_truncated_list
from recrep.hmm.gmm_hmm import Alignment, GmmHmm
from recrep.hmm.label_alignment import PAUSE_LABEL
from recrep.hmm.state_tying import SILENCE_PHONE, STATES_PER_PHONE
from recrep.training.gmm_alignment import Transcripts, align_transcripts
from recrep.types import IntArray

log = logging.getLogger(__name__)


class AlignedSet(NamedTuple):
    """The label of each frame, and the words and pauses, of each utterance that could be aligned."""

    labels: dict[str, IntArray]
    segments: dict[str, list[SpliceSegment]]


def align_training_set(
    gmm: GmmHmm, dataset: Dataset, transcripts: Transcripts, phone_set: PhoneSet, uses_tied_states: bool
) -> AlignedSet:
    """Align `transcripts`. The labels are the tied states of `gmm`, or else the states of its phones."""
    aligned = AlignedSet({}, {})
    for utterance_id, alignment in align_transcripts(gmm, dataset, transcripts, phone_set):
        aligned.labels[utterance_id] = alignment.pdfs if uses_tied_states else _get_phone_states(alignment)
        aligned.segments[utterance_id] = list_segments(utterance_id, alignment.word_indices, transcripts[utterance_id])
    log.info("aligned %d of %d transcripts, with %d phones", len(aligned.labels), len(transcripts), len(phone_set) - 1)
    return aligned


def warn_of_missing_labels(utterance_ids: Collection[str], labels: Mapping[str, IntArray]) -> None:
    """Log those of `utterance_ids` that have no `labels`."""
    missing = sorted(set(utterance_ids) - labels.keys())
    if missing:
        listed = format_truncated_list(missing)
        log.warning("not aligned, and so trained on without frame labels (%d): %s", len(missing), listed)


def _get_phone_states(alignment: Alignment) -> IntArray:
    """Return the labels that `recrep.hmm.label_alignment` defines: one for pauses, then the states of each phone."""
    labels = 1 + STATES_PER_PHONE * (alignment.phones - 1) + alignment.states
    return np.where(alignment.phones == SILENCE_PHONE, PAUSE_LABEL, labels).astype(np.int32)
