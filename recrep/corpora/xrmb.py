"""The Wisconsin X-ray microbeam corpus: the raw release with its TextGrids, or XRMB_SEQ.mat.

`train` and `dev` have articulator tracks in `view`, and no transcripts. The other speakers make `test`, which is
six parts. Fold k is tested on `part<k>`, tuned on the next part, and trained on the other four, `fold<k>`.
"""

import logging
import re
from collections.abc import Collection, Mapping
from itertools import accumulate, groupby, pairwise
from math import ceil
from pathlib import Path
from typing import NamedTuple

import numpy as np

from recrep.audio.reader import AudioReader
from recrep.corpora.corpus import Corpus, select_utterances
from recrep.datadir.directory import Tables
from recrep.errors import RecrepError, format_truncated_list
from recrep.io.ctm import Alignments, Segment
from recrep.io.text import read_lines
from recrep.io.textgrid import read_tier
from recrep.io.walk import walk_files
from recrep.types import FloatArray

log = logging.getLogger(__name__)

FOLDS = 6
_RELEASE_FILE = "xrmb_seq.mat"
_SPLIT_FRACTIONS = (1500 / 2357, 1736 / 2357)  # Where the release's train and dev end, as fractions of its utterances.
_FILE_PATH = re.compile(r".*/(?P<speaker>jw\d+)/(?P<task>tp\d+(?:_\d+)?)\.(?P<suffix>wav|txy|textgrid)")
_MISTRACKED = 1_000_000
_FRAME_SHIFT = 0.01  # Seconds.
_FIRST_FRAME_CENTRE = 0.0125  # Seconds.


class _Contents(NamedTuple):
    tables: Tables  # Of all utterances, without text.
    groups: list[list[str]]  # train, dev and the six parts.
    phones: Alignments
    features: Mapping[str, FloatArray]
    tracks: Mapping[str, FloatArray]


def read(source: Path) -> Corpus:
    """Return the sets that the module's docstring lists, with precomputed features if `source` has XRMB_SEQ.mat."""
    tables, (train, dev, *parts), phones, features, tracks = _read_contents(source)
    test_ids = [key for group_ids in parts for key in group_ids]
    tables["text"] = {key: " ".join(phone.label for phone in phones[key]) for key in test_ids}
    sets = {
        "train": select_utterances(tables, train, transcribed=False),
        "dev": select_utterances(tables, dev, transcribed=False),
        "test": select_utterances(tables, test_ids),
    }
    for k in range(FOLDS):
        sets[f"part{k + 1}"] = select_utterances(tables, parts[k])
        sets[f"fold{k + 1}"] = select_utterances(
            tables, [key for offset in range(2, FOLDS) for key in parts[(k + offset) % FOLDS]]
        )
    matrices = {}
    if features:
        for set_name, set_tables in sets.items():
            matrices[set_name] = {key: features[key] for key in set_tables["utt2spk"]}
    sets["view"] = select_utterances({"utt2spk": tables["utt2spk"]}, train + dev)
    return Corpus(sets, matrices=matrices | {"view": {key: tracks[key] for key in train + dev}})


def alignments(source: Path) -> dict[str, Alignments]:
    """Return the phone segments of `test`."""
    return {"test": _read_contents(source, with_tracks=False).phones}


def _read_contents(source: Path, with_tracks: bool = True) -> _Contents:
    files = list(walk_files(source))
    if release := next((file for file in files if file.name.lower() == _RELEASE_FILE), None):
        return _read_release(release)
    return _read_recordings(source, files, with_tracks)


def _read_recordings(source: Path, files: list[Path], with_tracks: bool) -> _Contents:
    """Read the raw release. The last 12 speakers with TextGrids form the parts, and the others train and dev."""
    audio_paths, track_paths, textgrid_paths = _index_files(source, files)
    utt2spk = {key: key.partition("-")[0] for key in sorted(audio_paths)}
    test_speakers = sorted({utt2spk[key] for key in utt2spk if key in textgrid_paths})[-2 * FOLDS :]
    other_speakers = sorted({utt2spk[key] for key in utt2spk if key in track_paths} - set(test_speakers))
    if len(test_speakers) < 2 * FOLDS or len(other_speakers) < 2:
        raise RecrepError(
            f"{source}: needs XRMB_SEQ.mat, or files such as JW11/tp001.wav: with a TextGrid for 12 speakers (it has "
            f"{len(test_speakers)}) and with a .txy file for at least 2 more (it has {len(other_speakers)})."
        )

    def select_ids(speakers: Collection[str], required_paths: Mapping[str, Path]) -> list[str]:
        return [key for key, speaker in utt2spk.items() if speaker in speakers and key in required_paths]

    dev_speakers = set(other_speakers[::7])
    train_ids = select_ids(set(other_speakers) - dev_speakers, track_paths)
    dev_ids = select_ids(dev_speakers, track_paths)
    parts = [select_ids(test_speakers[2 * k : 2 * k + 2], textgrid_paths) for k in range(FOLDS)]
    if skipped_ids := sorted(set(utt2spk).difference(train_ids, dev_ids, *parts)):
        listing = format_truncated_list(skipped_ids)
        log.warning("%s: skipped, because they lack a .txy file or a TextGrid: %s", source, listing)

    phones = {key: _read_phones(textgrid_paths[key]) for part in parts for key in part}
    tracks = {}
    if with_tracks:
        tracks = {key: _read_tracks(track_paths[key], audio_paths[key]) for key in train_ids + dev_ids}
    tables = {"utt2spk": utt2spk, "wav.scp": {key: str(path) for key, path in audio_paths.items()}}
    return _Contents(tables, [train_ids, dev_ids, *parts], phones, {}, tracks)


def _index_files(source: Path, files: list[Path]) -> list[dict[str, Path]]:
    """Return the .wav, the .txy and the .TextGrid files, each by utterance id."""
    paths: dict[str, dict[str, Path]] = {"wav": {}, "txy": {}, "textgrid": {}}
    for file in files:
        match = _FILE_PATH.fullmatch(file.as_posix().lower())
        if match and paths[match["suffix"]].setdefault(f"{match['speaker']}-{match['task']}", file) != file:
            raise RecrepError(f"{source}: holds the corpus twice, as at {file}. Name one copy.")
    return list(paths.values())


def _read_phones(path: Path) -> list[Segment]:
    """Return the ARPAbet phones of a TextGrid, without stress marks and pauses."""
    phones = (phone for phone in read_tier(path, "phone") if phone.label.lower() not in ("sp", "sil"))
    return [phone._replace(label=phone.label.lower().rstrip("012")) for phone in phones]


def _read_tracks(path: Path, audio: Path) -> FloatArray:
    """Return the pellet positions (frames, 16) in millimetres every 10 ms, with NaN where a pellet is not tracked."""
    rows = []
    for line_number, line in read_lines(path):
        try:
            rows.append(np.array(line.split(), float).reshape(17))
        except ValueError:
            raise RecrepError(
                f"{path}:{line_number}: expected 17 numbers: a time, then x and y of 8 pellets."
            ) from None
    if len(rows) < 2 or not (np.diff(times := np.array(rows)[:, 0] / 1e6) > 0).all():
        raise RecrepError(f"{path}: needs two lines or more, with increasing times in the first column.")
    values = np.array(rows)[:, 1:]
    values[np.abs(values) >= _MISTRACKED] = np.nan
    with AudioReader(str(audio)) as reader:
        centres = np.arange(_FIRST_FRAME_CENTRE, reader.duration - _FIRST_FRAME_CENTRE + 1e-6, _FRAME_SHIFT)
    resampled = [np.interp(centres, times, track / 1000, left=np.nan, right=np.nan) for track in values.T]
    return np.column_stack(resampled).astype(np.float32)


def _read_release(path: Path) -> _Contents:
    from scipy.io import loadmat

    try:
        arrays = loadmat(path)
        mfcc, tracks, labels = (np.asarray(arrays[key], float) for key in ("MFCCS", "ARTICS", "LABELS"))
        offsets = [0, *accumulate(map(int, arrays["LENGTHS"].ravel()))]
    except Exception as error:  # On a damaged file, SciPy's reader can fail in many ways.
        raise RecrepError(f"{path}: not a MATLAB file with MFCCS, ARTICS, LABELS and LENGTHS ({error}).") from None
    if {len(mfcc), len(tracks), labels.size} != {offsets[-1]}:
        raise RecrepError(f"{path}: LENGTHS adds up to {offsets[-1]} frames, which the other arrays do not have.")
    if not ((np.diff(offsets) > 0).all() and np.isfinite(labels).all()):
        raise RecrepError(f"{path}: LENGTHS must be positive, and LABELS finite.")
    num_utterances = len(offsets) - 1
    split_indices = [0, *(round(fraction * num_utterances) for fraction in _SPLIT_FRACTIONS)]
    part_size = ceil((num_utterances - split_indices[-1]) / FOLDS)
    split_indices += [min(split_indices[-1] + part_size * k, num_utterances - FOLDS + k) for k in range(1, FOLDS + 1)]
    # The release names no speakers, so each group counts as one.
    groups = [[f"g{group}-{n:04}" for n in range(*bounds)] for group, bounds in enumerate(pairwise(split_indices))]
    rows = dict(zip((key for group_ids in groups for key in group_ids), map(slice, offsets, offsets[1:]), strict=True))
    phones = {key: _convert_to_segments(labels.ravel()[rows[key]]) for group_ids in groups[2:] for key in group_ids}
    tracks = np.where(np.abs(tracks) < _MISTRACKED, tracks, np.nan)
    views = ({key: array[span].astype(np.float32) for key, span in rows.items()} for array in (mfcc, tracks))
    return _Contents({"utt2spk": {key: key[:2] for key in rows}}, groups, phones, *views)


def _convert_to_segments(labels: FloatArray) -> list[Segment]:
    """Return one segment for each run of equal frame `labels`."""
    runs = [(int(label), len(list(frames))) for label, frames in groupby(labels.tolist())]
    ends = accumulate(length for _, length in runs)
    return [
        Segment((end - n) * _FRAME_SHIFT, end * _FRAME_SHIFT, str(label))
        for (label, n), end in zip(runs, ends, strict=True)
    ]
