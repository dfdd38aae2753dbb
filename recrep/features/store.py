"""Features on disk: a data directory with archives, CMVN statistics and a record of their provenance."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from recrep.config.layers import flatten_settings
from recrep.datadir.directory import FEATURE_TABLES, TABLE_FILES, DataDir, Tables, write_tables
from recrep.datadir.skipped import SKIPPED_FILE, write_skipped
from recrep.errors import RecrepError, format_truncated_list
from recrep.features.cmvn import cmvn_stats
from recrep.features.options import FeatureOptions
from recrep.io.ark import append_matrix
from recrep.io.records import Record, load_record, save_record
from recrep.io.table import write_table
from recrep.io.text import read_text, write_lines
from recrep.types import FloatArray

PROVENANCE_FILE = "features.json"
DEFAULT_FRAME_SHIFT = 0.01  # Seconds, as Kaldi assumes.
OUTPUT_FILES = (*TABLE_FILES, PROVENANCE_FILE, SKIPPED_FILE, "frame_shift", "cmvn.ark")
# These options change which utterances are kept or how they are read, but not what the values mean.
_IGNORED_OPTIONS = {"dither", "channel", "min_duration", "allow_downsample", "allow_upsample"}
_WRITE_BUFFER_BYTES = 1 << 20


class FeatureProvenance(Record):
    """How features were made. Both fields are None for features from another program."""

    options: FeatureOptions | None = None
    learned_by: str | None = None  # For extracted features: a digest of the model's weights, and the export settings.

    @property
    def is_known(self) -> bool:
        """Whether recrep made the features."""
        return self.options is not None or self.learned_by is not None

    @property
    def frame_shift(self) -> float | None:
        """The frame shift in seconds, if `options` is set."""
        return self.options.window_shift / self.options.sample_frequency if self.options else None

    def describe_difference(self, other: "FeatureProvenance") -> tuple[str, str] | None:
        """Return the settings that differ, as this provenance and as `other` has them.

        The result is None if the features are compatible or either provenance is unknown.
        """
        if not (self.is_known and other.is_known):
            return None
        settings = self._get_settings()
        other_settings = other._get_settings()
        if settings["kind"] != other_settings["kind"]:
            names = ["kind"]
        else:
            names = [name for name in settings if settings[name] != other_settings[name]]
        if not names:
            return None
        return (
            format_truncated_list(f"{name}={settings[name]}" for name in names),
            format_truncated_list(f"{name}={other_settings[name]}" for name in names),
        )

    def _get_settings(self) -> dict[str, object]:
        if self.options is None:
            return {"kind": "learned", "model": self.learned_by}
        return {name: value for name, value in flatten_settings(self.options).items() if name not in _IGNORED_OPTIONS}


class Shard(NamedTuple):
    """The index and statistics of one written archive."""

    locations: dict[str, str]  # The scp value of each utterance.
    num_frames: dict[str, int]
    stats: dict[str, FloatArray]  # The CMVN statistics of each speaker.

    def to_tables(self) -> Tables:
        """Return the tables feats.scp and utt2num_frames."""
        frame_counts = {utterance_id: str(count) for utterance_id, count in self.num_frames.items()}
        return {"feats.scp": self.locations, "utt2num_frames": frame_counts}


def write_shard(
    matrices: Iterable[tuple[str, FloatArray]], utt2spk: Mapping[str, str], staging_directory: Path, final_path: Path
) -> Shard:
    """Write `matrices`, by utterance id, to an archive in `staging_directory` that will move to `final_path`."""
    shard = Shard({}, {}, {})
    with (staging_directory / final_path.name).open("wb", buffering=_WRITE_BUFFER_BYTES) as file:
        for utterance_id, matrix in matrices:
            stats = cmvn_stats(matrix)
            if not np.isfinite(stats).all():
                raise RecrepError(f"{utterance_id}: its features are not finite. Are its samples far out of range?")
            speaker = utt2spk[utterance_id]
            shard.locations[utterance_id] = append_matrix(file, utterance_id, matrix, final_path)
            shard.num_frames[utterance_id] = len(matrix)
            shard.stats[speaker] = stats + shard.stats.get(speaker, 0)
    return shard


def finish_directory(
    staging_directory: Path,
    final_directory: Path,
    shard_stats: Iterable[Mapping[str, FloatArray]],
    provenance: FeatureProvenance,
    frame_shift: float | None,
    skipped: Mapping[str, str],
) -> None:
    """Add CMVN statistics, `provenance`, `frame_shift` (seconds) and the `skipped` utterances to `staging_directory`.

    It already has the archives and tables of the data directory that will move to `final_directory`.
    """
    totals: dict[str, FloatArray] = {}
    for stats_by_speaker in shard_stats:
        for speaker, stats in stats_by_speaker.items():
            totals[speaker] = stats + totals.get(speaker, 0)
    cmvn_scp = {}
    with (staging_directory / "cmvn.ark").open("wb") as file:
        for speaker in sorted(totals):
            cmvn_scp[speaker] = append_matrix(file, speaker, totals[speaker], final_directory / "cmvn.ark")
    write_table(staging_directory / "cmvn.scp", cmvn_scp)
    save_record(staging_directory / PROVENANCE_FILE, provenance)
    if frame_shift is not None:
        write_lines(staging_directory / "frame_shift", [f"{frame_shift:g}"])
    write_skipped(staging_directory, skipped)


def write_matrices(
    matrices: Iterable[tuple[str, FloatArray]],
    source: DataDir,
    staging_directory: Path,
    final_directory: Path,
    provenance: FeatureProvenance,
    frame_shift: float | None,
    skipped: Mapping[str, str],
) -> Shard:
    """Fill `staging_directory` with a copy of `source` whose features are `matrices`. See `finish_directory`."""
    shard = write_shard(matrices, source.utt2spk, staging_directory, final_directory / "feats.1.ark")
    write_tables(staging_directory, source.subset_tables(shard.locations, without=FEATURE_TABLES) | shard.to_tables())
    finish_directory(staging_directory, final_directory, [shard.stats], provenance, frame_shift, skipped)
    return shard


def get_frame_shift(data: DataDir, provenance: FeatureProvenance | None = None) -> float | None:
    """Return the frame shift in seconds from `provenance` or the file `frame_shift` of `data`, or else None."""
    if provenance and provenance.options:
        return provenance.frame_shift
    path = data.path / "frame_shift"
    if not path.exists():
        return None
    try:
        frame_shift = float(read_text(path))
        if not 0 < frame_shift < math.inf:
            raise ValueError
    except ValueError:
        raise RecrepError(f"{path}:1: expected one number, the frame shift in seconds.") from None
    return frame_shift


def read_provenance(data: DataDir) -> FeatureProvenance:
    """Return the provenance of the features of `data`.

    It is read beside the archives, so that subsets and combinations made with Kaldi's scripts keep it.
    """
    scp = data.tables["feats.scp"]
    directories = sorted({location.rpartition("/")[0] for location in scp.values()})
    paths = [Path(directory, PROVENANCE_FILE) for directory in directories]
    provenances = [load_record(path, FeatureProvenance) for path in paths if path.is_file()]
    for provenance in provenances[1:]:
        if difference := provenances[0].describe_difference(provenance):
            raise RecrepError(f"{scp.path}: mixes features made with {difference[0]} and with {difference[1]}.")
    has_recrep_names = all(location.rpartition("/")[2].startswith("feats.") for location in scp.values())
    return provenances[0] if has_recrep_names and len(provenances) == len(directories) else FeatureProvenance()
