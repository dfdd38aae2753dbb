"""The ABX error of any features: how often is X nearer to B, another phone, than to A, its own?

A, B and X are triphones with the same outer phones. A and B share a speaker; X has that speaker or another.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from statistics import fmean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recrep.datadir.directory import TEXT_TABLES, DataDir
from recrep.errors import RecrepError
from recrep.features.store import DEFAULT_FRAME_SHIFT, get_frame_shift
from recrep.io.ark import read_entry
from recrep.io.ctm import Alignments, read_ctm
from recrep.io.table import Table
from recrep.runtime.progress import show_progress
from recrep.scoring.dtw import compute_dtw_distances
from recrep.types import FloatArray, IntArray, StrPath

# Seeded subsampling keeps the time linear in the corpus size.
MAX_ITEMS = 10  # Of one phone, in one context, by one speaker.
MAX_OTHER_SPEAKERS = 5
MAX_PHONE_SECONDS = 0.3  # Of an outer phone, which may be a long silence.
MAX_ITEM_SECONDS = 2.0


class _Item(NamedTuple):
    utterance_id: str
    start_frame: int
    end_frame: int  # Exclusive.


_Groups = dict[str, list[_Item]]  # By centre phone.
_Errors = dict[tuple[str, str], dict[str, list[float]]]  # One error for each context, by phone pair and speaker.


class _SpeakerItems(NamedTuple):
    """One speaker's items in one context."""

    frames: FloatArray  # (T, D): the concatenated items, with each frame scaled to unit length.
    offsets: IntArray  # (N + 1,)
    phones: NDArray[np.str_]  # (N,): the centre phones.


@dataclass(frozen=True)
class AbxScore:
    """The ABX error within and across speakers."""

    within: float | None  # Per cent; None if no triple could be formed.
    across: float | None

    def as_dict(self) -> dict[str, float | None]:
        """Return the errors by their names in JSON output."""
        return {"abx_within": self.within, "abx_across": self.across}

    def __str__(self) -> str:
        rows = self.as_dict().items()
        return "\n".join(f"{name:20}{'no triples' if value is None else round(value, 2)}" for name, value in rows)


def score_abx(reference: StrPath, data: StrPath) -> AbxScore:
    """Return the ABX error of the features of the data directory `data`. `reference` is a CTM file of phones.

    Errors are averaged over contexts, then speakers, then pairs of phones.
    """
    source = DataDir(data, ignore=TEXT_TABLES)
    scp = source.require_table("feats.scp", "as the features to score")
    rng = np.random.default_rng(0)
    errors: dict[bool, _Errors] = {True: {}, False: {}}  # By whether X has the speaker of A and B.
    for speakers in show_progress(_collect_items(read_ctm(reference), source).values(), "contexts"):
        if all(len(groups) < 2 for groups in speakers.values()):
            continue
        items_by_speaker = {
            speaker: loaded for speaker, groups in speakers.items() if (loaded := _load_items(groups, scp, rng))
        }
        for speaker, items in items_by_speaker.items():
            other_speakers = [
                x_speaker
                for x_speaker in items_by_speaker
                if x_speaker != speaker and np.isin(items_by_speaker[x_speaker].phones, items.phones).any()
            ]
            for x_speaker in [speaker, *rng.permutation(other_speakers)[:MAX_OTHER_SPEAKERS]]:
                for pair, error in _compute_errors(items, items_by_speaker[x_speaker]):
                    errors[x_speaker == speaker].setdefault(pair, defaultdict(list))[speaker].append(error)
    if not any(errors.values()):
        raise RecrepError(f"{reference}: no speaker in {data} has two phones in one context. Are the ids the same?")
    return AbxScore(within=_average_errors(errors[True]), across=_average_errors(errors[False]))


def _average_errors(errors: _Errors) -> float | None:
    """Return the mean over contexts, then speakers, then phone pairs, in per cent."""
    pair_means = [fmean(map(fmean, by_speaker.values())) for by_speaker in errors.values()]
    return 100 * fmean(pair_means) if pair_means else None


def _collect_items(alignments: Alignments, data: DataDir) -> dict[tuple[str, str], dict[str, _Groups]]:
    """Return the triphones of `data`, by context, speaker and centre phone."""
    frame_shift = get_frame_shift(data) or DEFAULT_FRAME_SHIFT
    items: dict[tuple[str, str], dict[str, _Groups]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    starts = {
        recording_id: np.array([segment.start for segment in segments]) for recording_id, segments in alignments.items()
    }
    for utterance_id in data.utterances:
        span = data.spans[utterance_id]
        if span.recording not in alignments:
            continue
        first, last = starts[span.recording].searchsorted([span.start - frame_shift / 2, span.end or np.inf])
        phones = alignments[span.recording][first:last]
        for left, centre, right in zip(phones, phones[1:], phones[2:], strict=False):
            start = max(left.start, left.end - MAX_PHONE_SECONDS)
            end = min(right.end, right.start + MAX_PHONE_SECONDS)
            is_contiguous = left.end == centre.start and centre.end == right.start
            if is_contiguous and end - start <= MAX_ITEM_SECONDS:
                start_frame = round((start - span.start) / frame_shift)
                end_frame = round((end - span.start) / frame_shift)
                item = _Item(utterance_id, start_frame, end_frame)
                items[left.label, right.label][data.utt2spk[utterance_id]][centre.label].append(item)
    return items


def _load_items(groups: _Groups, scp: Table, rng: np.random.Generator) -> _SpeakerItems | None:
    """Read the frames of up to MAX_ITEMS random items of each phone. Return None if there are no frames."""
    phones = []
    matrices = []
    for phone, items in groups.items():
        for index in rng.permutation(len(items))[:MAX_ITEMS]:
            utterance_id, start_frame, end_frame = items[index]
            if len(frames := read_entry(scp, utterance_id)[start_frame:end_frame]):
                phones.append(phone)
                matrices.append(frames.astype(np.float64))
    if not matrices:
        return None
    if len({matrix.shape[1] for matrix in matrices}) > 1:
        raise RecrepError(f"{scp.path}: its matrices differ in their number of dimensions.")
    frames = np.concatenate(matrices)
    frames /= np.linalg.norm(frames, axis=1, keepdims=True).clip(min=1e-30)
    return _SpeakerItems(frames, np.cumsum([0, *map(len, matrices)]), np.array(phones))


def _compute_errors(ab_items: _SpeakerItems, x_items: _SpeakerItems) -> Iterator[tuple[tuple[str, str], float]]:
    """Yield each pair of phones (A, B) in `ab_items`, and its error with X from `x_items`. A tie is half an error."""
    pairs = [(a, b) for a, b in permutations(np.unique(ab_items.phones).tolist(), 2) if a in x_items.phones]
    if not pairs:
        return
    # Rounded, so that equal frames tie whatever the order of the sums.
    angles = np.arccos((x_items.frames @ ab_items.frames.T).round(12).clip(-1, 1))
    distances = compute_dtw_distances(angles, x_items.offsets, ab_items.offsets)  # (X, A or B)
    if x_items is ab_items:
        np.fill_diagonal(distances, np.nan)  # X is never A itself.
    for a, b in pairs:
        x_distances = distances[x_items.phones == a]
        margins = x_distances[:, ab_items.phones == a, None] - x_distances[:, None, ab_items.phones == b]
        if len(margins := margins[~np.isnan(margins)]):
            yield (a, b), float((np.sign(margins.round(9)).mean() + 1) / 2)
