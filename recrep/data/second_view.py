"""A second view of the utterances, such as articulator tracks. Values that are not finite are missing."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from recrep.data.batches import resample_rows
from recrep.data.dataset import Dataset
from recrep.errors import ErrorCollector, RecrepError, format_truncated_list
from recrep.io.ark import read_entry
from recrep.io.atomic_output import check_output_complete
from recrep.io.table import read_table
from recrep.types import FloatArray, StrPath

log = logging.getLogger(__name__)

# A view may be longer or shorter than its utterance by this many frames plus this fraction of its length.
_TOLERANCE_FRAMES = 4
_TOLERANCE_FRACTION = 0.02
_VARIANCE_FLOOR = 1e-10


class SecondView:
    """The view's matrices, standardised for each speaker so that anatomy and microphones are not learned."""

    def __init__(self, path: StrPath, datasets: Sequence[Dataset]) -> None:
        """`path` is a feats.scp or its directory. The first of `datasets` is the training set."""
        scp_path = Path(path, "feats.scp") if Path(path).is_dir() else Path(path)
        check_output_complete(scp_path.parent)
        self._scp = read_table(scp_path)
        lengths = {utterance_id: length for dataset in datasets for utterance_id, length in dataset.lengths.items()}
        self._utt2spk = {key: dataset.data.utt2spk[key] for dataset in datasets for key in dataset.lengths}
        self._speaker_stats: dict[str, FloatArray] = {}  # (3, dim): counts, sums and sums of squares.
        self._row_counts: dict[str, int] = {}
        self.dim = 0
        digest = hashlib.sha256()
        for utterance_id in sorted(lengths.keys() & self._scp.keys()):
            matrix = self._read_matrix(utterance_id)
            if matrix.size:
                self._add_utterance(utterance_id, matrix)
                digest.update(utterance_id.encode() + matrix.tobytes())
        self.digest = digest.hexdigest()
        self._check_coverage(datasets[0])
        self._check_lengths(lengths)

    def read_frames(self, utterance_id: str, num_frames: int) -> FloatArray:
        """Return the utterance's view resampled to (num_frames, dim), with NaN for missing values."""
        if utterance_id not in self._row_counts:
            return np.full((num_frames, self.dim), np.nan, np.float32)
        counts, sums, square_sums = self._speaker_stats[self._utt2spk[utterance_id]]
        mean = sums / np.maximum(counts, 1)
        variance = square_sums / np.maximum(counts, 1) - mean**2
        rows = resample_rows(self._read_matrix(utterance_id), num_frames)
        return ((rows - mean) / np.sqrt(np.maximum(variance, _VARIANCE_FLOOR))).astype(np.float32)

    def _read_matrix(self, utterance_id: str) -> FloatArray:
        matrix = read_entry(self._scp, utterance_id, finite=False)
        return np.where(np.isfinite(matrix), matrix, np.nan)

    def _add_utterance(self, utterance_id: str, matrix: FloatArray) -> None:
        self.dim = self.dim or matrix.shape[1]
        if matrix.shape[1] != self.dim:
            location = self._scp.get_location(utterance_id)
            raise RecrepError(f"{location}: {utterance_id!r} has {matrix.shape[1]} dimensions, not {self.dim}.")
        values = np.nan_to_num(matrix).astype(np.float64)
        stats = np.stack([np.isfinite(matrix).sum(0), values.sum(0), np.square(values).sum(0)])
        speaker = self._utt2spk[utterance_id]
        self._speaker_stats[speaker] = stats + self._speaker_stats.get(speaker, 0)
        self._row_counts[utterance_id] = len(matrix)

    def _check_coverage(self, train: Dataset) -> None:
        missing = sorted(train.lengths.keys() - self._row_counts.keys())
        if len(missing) == len(train.lengths) or not any(stats[0].any() for stats in self._speaker_stats.values()):
            raise RecrepError(f"{self._scp.path}: has no values for any utterance of {train.data.path}.")
        if missing:
            log.warning(
                "%s: training goes without a second view for %s", self._scp.path, format_truncated_list(missing)
            )

    def _check_lengths(self, lengths: dict[str, int]) -> None:
        rows_per_frame = float(np.median([count / lengths[key] for key, count in self._row_counts.items()]))
        errors = ErrorCollector()
        for utterance_id, row_count in self._row_counts.items():
            num_frames = lengths[utterance_id]
            tolerance = _TOLERANCE_FRAMES * max(1, 1 / rows_per_frame) + _TOLERANCE_FRACTION * num_frames
            if abs(row_count / rows_per_frame - num_frames) > tolerance:
                errors.add_message(
                    f"{self._scp.get_location(utterance_id)}: {utterance_id!r} has {row_count} rows for {num_frames} "
                    f"frames, where most utterances have {rows_per_frame:.3g} for each frame. "
                    "Both views must cover the same interval."
                )
        errors.raise_if_any()
