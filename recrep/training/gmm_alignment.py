"""Trains a GMM-HMM on a dataset, and aligns transcripts with it."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from recrep.data.dataset import Dataset
from recrep.data.phones import PhoneSet
from recrep.errors import RecrepError
from recrep.hmm.gmm_hmm import Alignment, GmmHmm
from recrep.hmm.gmm_training import TrainingUtterance, train_gmm_hmm
from recrep.models.adapted_dataset import LazySequence, estimate_speaker_transforms
from recrep.runtime.progress import show_progress
from recrep.runtime.thread_pool import map_in_threads
from recrep.types import FloatArray, IntArray

log = logging.getLogger(__name__)

Transcripts = Mapping[str, Sequence[str]]  # The words of each utterance.


def train_gmm(dataset: Dataset, transcripts: Transcripts, phone_set: PhoneSet) -> GmmHmm:
    """Train a speaker-adapted triphone GMM-HMM. `phone_set` has the phones of all words of `transcripts`."""

    def load_utterance(utterance_id: str) -> TrainingUtterance:
        transcript = [phone_set.encode_word(word) for word in transcripts[utterance_id]]
        return TrainingUtterance(dataset[utterance_id], transcript, dataset.utt2spk[utterance_id])

    log.info("training a GMM-HMM with %d phones on %d utterances", len(phone_set.phones), len(transcripts))
    try:
        return train_gmm_hmm(LazySequence(load_utterance, sorted(transcripts)), len(phone_set), map_in_threads)
    except RecrepError as error:
        raise RecrepError(f"{dataset.source.name}: {error}") from None


def align_transcripts(
    gmm: GmmHmm, dataset: Dataset, transcripts: Transcripts, phone_set: PhoneSet
) -> Iterator[tuple[str, Alignment]]:
    """Yield the alignment of each of `transcripts` that can be pronounced and fits its utterance."""
    speaker_transforms = estimate_speaker_transforms(gmm, dataset)

    def align_utterance(utterance_id: str) -> Alignment | None:
        transcript = phone_set.encode_words(transcripts[utterance_id])
        if transcript is None:
            return None
        return gmm.align(dataset[utterance_id], transcript, speaker_transforms[dataset.utt2spk[utterance_id]])

    alignments = show_progress(map_in_threads(align_utterance, transcripts), "aligning", len(transcripts))
    for utterance_id, alignment in zip(transcripts, alignments, strict=True):
        if alignment is not None:
            yield utterance_id, alignment


def estimate_log_priors(pdf_sequences: Iterable[IntArray], num_pdfs: int) -> FloatArray:
    """Return the log frequency (num_pdfs,) of each tied state in `pdf_sequences`, with add-one smoothing."""
    counts = np.ones(num_pdfs)
    for pdfs in pdf_sequences:
        counts += np.bincount(pdfs, minlength=num_pdfs)
    return np.log(counts / counts.sum()).astype(np.float32)
