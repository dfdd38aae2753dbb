"""The utterances that a model trains on, and the reasons why others are skipped."""

import copy
import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from sys import intern
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recrep.config.schema import Config
from recrep.data.batches import NO_LABEL, Batch, bucket_by_length, make_batch, pad_rows, resample_rows
from recrep.data.dataset import Dataset
from recrep.data.second_view import SecondView
from recrep.data.tokens import Tokenizer
from recrep.data.word_splicing import SpliceSegment, WordSplicer
from recrep.datadir.directory import TABLE_KEY_TYPES, DataDir
from recrep.encoders.stack import get_total_stride
from recrep.errors import RecrepError, format_truncated_list
from recrep.features.compute import write_features
from recrep.features.options import SpectralOptions
from recrep.features.store import FeatureProvenance
from recrep.io.table import Table
from recrep.io.text import split_words
from recrep.objectives.ctc import count_required_steps
from recrep.runtime import distributed
from recrep.runtime.batch_shard import BatchShard
from recrep.types import FloatArray, IntArray

log = logging.getLogger(__name__)

MAX_FRAMES = 30_000  # Backpropagation holds a whole utterance: five minutes take about a gigabyte.

RowReader = Callable[[Dataset, str], NDArray[Any]]  # Returns a row for each frame of an utterance in one speed copy.


class SampleSpec(NamedTuple):
    """One use of an utterance."""

    speed_index: int  # Which speed copy is read.
    segments: Sequence[SpliceSegment] = ()  # What it is spliced from; empty for the utterance itself.


BatchSpec = dict[str, SampleSpec]  # By utterance id.


class TrainingSet:
    """Draws and loads augmented batches from one data set."""

    def __init__(
        self,
        copies: Sequence[Dataset],
        text: Table | None,
        tokenizer: Tokenizer | None,
        config: Config,
        view: SecondView | None,
    ) -> None:
        """`copies` hold the same utterances at different speeds. Raises RecrepError if none is usable."""
        self.copies = copies
        self.view = view
        self.tokenizer = tokenizer
        self.config = config
        self.frame_labels: dict[str, IntArray] = {}
        self.splicer: WordSplicer | None = None
        self.words = split_transcripts(text or {})
        self.targets = {key: tokenizer.encode(words) for key, words in self.words.items()} if tokenizer else {}
        self.usable: dict[str, list[int]] = {}  # For each utterance, the indices of the copies that can be used.
        self.skipped_utterances: dict[str, str] = {}
        self._total_stride = get_total_stride(config.encoder)
        self._select_usable()
        if not self.usable:
            reasons = format_truncated_list((f"{key} {reason}" for key, reason in self.skipped_utterances.items()), 2)
            raise RecrepError(f"{text.path if text else copies[0].source.name}: no utterance can be used: {reasons}.")
        if text is not None and tokenizer is not None:
            self._warn_of_unknown_symbols(text, tokenizer)

    def with_targets(self, targets: dict[str, list[int]]) -> "TrainingSet":
        """Return a copy with these token `targets`. An utterance keeps the speeds at which it has enough steps."""
        labelled = copy.copy(self)
        labelled.targets = targets
        labelled.usable = {}
        for utterance_id, target in targets.items():
            speed_indices = [
                index
                for index in self.usable[utterance_id]
                if self._count_steps(self.copies[index].lengths[utterance_id]) >= count_required_steps(target)
            ]
            if speed_indices:
                labelled.usable[utterance_id] = speed_indices
        if not labelled.usable:
            raise RecrepError("no pseudo-label fits its utterance. Lower pseudo.bonus.")
        return labelled

    def draw_batches(self, batch_frames: int, rng: np.random.Generator) -> list[BatchSpec]:
        """Return one pass over the set, in batches of at most `batch_frames` padded frames."""
        samples = self.draw_samples(rng)
        lengths = {key: self._count_frames(key, sample) for key, sample in samples.items()}
        return [{key: samples[key] for key in group} for group in bucket_by_length(lengths, batch_frames, rng)]

    def draw_samples(self, rng: np.random.Generator) -> dict[str, SampleSpec]:
        """Return a sample of each usable utterance, at a random speed."""
        samples = {}
        for (utterance_id, speed_indices), draw in zip(self.usable.items(), rng.random(len(self.usable)), strict=True):
            samples[utterance_id] = self._draw_sample(utterance_id, speed_indices[int(draw * len(speed_indices))], rng)
        return samples

    def is_valid_sample(self, utterance_id: str, sample: SampleSpec) -> bool:
        """Return whether the segments of `sample` exist at its speed, and have enough steps for their tokens."""
        if not all(segment.utterance_id in self.copies[sample.speed_index].lengths for segment in sample.segments):
            return False
        num_frames = self._count_frames(utterance_id, sample)
        required_steps = count_required_steps(self._get_target(utterance_id, sample))
        return 0 < num_frames <= MAX_FRAMES and required_steps <= self._count_steps(num_frames)

    def load_batch(self, spec: BatchSpec, shard: BatchShard | None = None) -> Batch:
        """Return the batch `spec` on the CPU, or only the rows of `shard`, padded as the whole batch would be."""
        sizes = [self._count_frames(key, sample) for key, sample in spec.items()]
        num_frames = max(sizes)
        samples = list(spec.items())[shard.rows if shard else slice(None)]

        def read_samples(read_rows: RowReader) -> list[NDArray[Any]]:
            return [self._read_sample(key, sample, read_rows) for key, sample in samples]

        batch = make_batch(list(spec), read_samples(Dataset.__getitem__), num_frames)
        if self.targets:
            batch = batch._replace(targets=[self._get_target(key, sample) for key, sample in samples])
        if self.view:
            batch = batch._replace(view=pad_rows(read_samples(self._read_view), num_frames))
        if self.frame_labels:
            batch = batch._replace(labels=pad_rows(read_samples(self._read_labels), num_frames, NO_LABEL).long())
        return batch._replace(host_lengths=sizes, shard=shard)

    def _select_usable(self) -> None:
        for dataset in self.copies:
            self.skipped_utterances |= dataset.skipped_utterances
        for utterance_id in sorted({key for dataset in self.copies for key in dataset.lengths}):
            reasons = {
                index: self._find_skip_reason(utterance_id, dataset.lengths[utterance_id])
                for index, dataset in enumerate(self.copies)
                if utterance_id in dataset.lengths
            }
            speed_indices = [index for index, reason in reasons.items() if reason is None]
            if speed_indices:
                self.usable[utterance_id] = speed_indices
                self.skipped_utterances.pop(utterance_id, None)
            else:
                self.skipped_utterances[utterance_id] = str(next(iter(reasons.values())))

    def _find_skip_reason(self, utterance_id: str, num_frames: int) -> str | None:
        if num_frames > MAX_FRAMES:
            return f"has {num_frames} frames, over the limit of {MAX_FRAMES}; cut it up with a segments file"
        if self.tokenizer is None:
            return None
        words = self.words[utterance_id]
        if not words:
            return "has no transcript"
        if self.tokenizer.lexicon and (unknown_words := self.tokenizer.find_unknown(words)):
            return f"has words that the lexicon lacks: {format_truncated_list(unknown_words)}"
        required_steps = count_required_steps(self.targets[utterance_id])
        num_steps = self._count_steps(num_frames)
        if required_steps > num_steps:
            return f"needs {required_steps} steps for its tokens, but has {num_steps} after subsampling"
        return None

    def _draw_sample(self, utterance_id: str, speed_index: int, rng: np.random.Generator) -> SampleSpec:
        """Return a spliced sample if there is a splicer and the result is usable, and otherwise a plain one."""
        if self.splicer is not None:
            sample = SampleSpec(speed_index, self.splicer.draw_segments(utterance_id, self.config.augment.splice, rng))
            if self.is_valid_sample(utterance_id, sample):
                return sample
        return SampleSpec(speed_index)

    def _count_frames(self, utterance_id: str, sample: SampleSpec) -> int:
        lengths = self.copies[sample.speed_index].lengths
        if not sample.segments:
            return lengths[utterance_id]
        spans = (segment.get_rows(lengths[segment.utterance_id]) for segment in sample.segments)
        return sum(span.stop - span.start for span in spans)

    def _count_steps(self, num_frames: int) -> int:
        return -(-num_frames // self._total_stride)

    def _get_target(self, utterance_id: str, sample: SampleSpec) -> list[int]:
        if not (sample.segments and self.tokenizer):
            return self.targets[utterance_id]
        return self.tokenizer.encode([segment.word for segment in sample.segments if segment.word])

    def _read_sample(self, utterance_id: str, sample: SampleSpec, read_rows: RowReader) -> NDArray[Any]:
        dataset = self.copies[sample.speed_index]
        if not sample.segments:
            return read_rows(dataset, utterance_id)
        sources = {key: read_rows(dataset, key) for key in {segment.utterance_id for segment in sample.segments}}
        parts = []
        for segment in sample.segments:
            parts.append(sources[segment.utterance_id][segment.get_rows(dataset.lengths[segment.utterance_id])])
        return np.concatenate(parts)

    def _read_view(self, dataset: Dataset, utterance_id: str) -> FloatArray:
        assert self.view is not None
        return self.view.read_frames(utterance_id, dataset.lengths[utterance_id])

    def _read_labels(self, dataset: Dataset, utterance_id: str) -> IntArray:
        labels = self.frame_labels.get(utterance_id, np.array([NO_LABEL], np.int32))
        return resample_rows(labels, dataset.lengths[utterance_id])

    def _warn_of_unknown_symbols(self, text: Table, tokenizer: Tokenizer) -> None:
        counts: Counter[str] = Counter()
        first_lines: dict[str, int] = {}
        for utterance_id in self.usable:
            for symbol in tokenizer.find_unknown(self.words[utterance_id]):
                counts[symbol] += 1
                first_lines.setdefault(symbol, text.line_numbers[utterance_id])
        if counts:
            symbols = (f"{symbol!r} ({count}×, line {first_lines[symbol]})" for symbol, count in counts.most_common())
            listed = format_truncated_list(symbols)
            log.warning("%s: symbols absent from training count as <unk> in the loss: %s", text.path, listed)


def split_transcripts(text: Mapping[str, str]) -> dict[str, list[str]]:
    """Return the words of each transcript. They are interned, so that memory grows with the vocabulary."""
    return {utterance_id: list(map(intern, split_words(line))) for utterance_id, line in text.items()}


def make_speed_copies(
    original: Dataset, provenance: FeatureProvenance, speeds: Sequence[float], prefix: Path, nj: int | None
) -> list[Dataset]:
    """Return the set at each of `speeds`, with features computed from its audio into `<prefix><speed>`.

    Each copy has its own speaker statistics. Features that cannot be computed again, or only at great cost, are
    resampled in time instead.
    """
    if not isinstance(provenance.options, SpectralOptions) or "wav.scp" not in original.data.tables:
        return [original.with_tempo(speed) for speed in speeds]
    copies = []
    for speed in speeds:
        if speed == 1:
            copies.append(original)
            continue
        feature_directory = Path(f"{prefix}{speed}")
        distributed.run_on_main(
            partial(write_features, original.data, feature_directory, provenance.options, nj, speed)
        )
        data = DataDir(feature_directory, TABLE_KEY_TYPES.keys() - {"utt2spk", "feats.scp"})
        copies.append(Dataset(data, original.config, original.dim))
    return copies
