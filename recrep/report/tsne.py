"""A t-SNE plot of the frames of any features, coloured by phone (Figure 3 of the RecRep paper)."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from recrep.datadir.directory import TEXT_TABLES, DataDir
from recrep.errors import RecrepError, format_truncated_list
from recrep.features.store import DEFAULT_FRAME_SHIFT, get_frame_shift
from recrep.io.ark import read_entry
from recrep.io.atomic_output import ArtifactType, stage_output
from recrep.io.ctm import Alignments, read_ctm
from recrep.types import FloatArray, StrPath

log = logging.getLogger(__name__)

_PLOT_FILE = "tsne.png"
_MIN_POINTS = 4
_MAX_POINTS = 600
_DEFAULT_PHONE_COUNT = 10
_MAX_PHONE_COUNT = 20


class _PhoneFrame(NamedTuple):
    utterance_id: str
    frame_index: int
    phone: str


def draw_tsne(reference: StrPath, data: StrPath, out: StrPath, phones: Sequence[str] = ()) -> None:
    """Write `out/tsne.png` for the features of `data`, labelled by the CTM file `reference`.

    It shows `phones`, or else the most frequent ones. A plot of other features of the set shows the same frames.
    """
    frames, labels = sample_phone_frames(reference, data, phones)

    # These take seconds to load, so they follow the checks of the inputs.
    from matplotlib import colormaps
    from matplotlib.figure import Figure
    from sklearn.manifold import TSNE
    from threadpoolctl import threadpool_limits

    standardised = (frames - frames.mean(0)) / (frames.std(0) + 1e-6)
    tsne = TSNE(perplexity=min(30, len(frames) / 4), init="random", random_state=0)
    with threadpool_limits(1):  # The rounding would depend on the number of threads.
        x, y = tsne.fit_transform(standardised).T
    figure = Figure(figsize=(6, 5), layout="constrained")
    axes = figure.subplots()
    plotted_phones = np.unique(labels)
    colormap = colormaps["tab10" if len(plotted_phones) <= 10 else "tab20"]
    handles = [
        axes.scatter(x[labels == phone], y[labels == phone], s=10, color=colormap(index))
        for index, phone in enumerate(plotted_phones)
    ]
    axes.set(xticks=[], yticks=[])
    for text in figure.legend(handles, plotted_phones.tolist(), loc="outside right center").get_texts():
        text.set_parse_math(False)
    with stage_output(Path(out), ArtifactType.PLOT, (_PLOT_FILE,)) as staging_directory:
        figure.savefig(staging_directory / _PLOT_FILE)


def sample_phone_frames(
    reference: StrPath, data: StrPath, phones: Sequence[str] = ()
) -> tuple[FloatArray, NDArray[np.str_]]:
    """Return the middle frames (N, D) of a seeded sample of the phones in `reference`, and their labels (N,)."""
    if len(phones) > _MAX_PHONE_COUNT:
        raise RecrepError(f"a plot can show at most {_MAX_PHONE_COUNT} phones, got {len(phones)}.")
    directory = DataDir(data, TEXT_TABLES)
    alignments = read_ctm(reference, may_overlap=True)
    scp = directory.require_table("feats.scp", "as the features to draw")
    candidates = _list_middle_frames(directory, alignments)
    counts = Counter(candidate.phone for candidate in candidates)
    if phones and sum(counts[phone] for phone in phones) < _MIN_POINTS:
        log.warning(
            "%s: has hardly any of %s, so the most frequent phones are drawn", reference, format_truncated_list(phones)
        )
        phones = ()
    selected_phones = phones or dict(counts.most_common(_DEFAULT_PHONE_COUNT))
    candidates = [candidate for candidate in candidates if candidate.phone in selected_phones]
    if len(candidates) < _MIN_POINTS:
        raise RecrepError(f"{reference}: has {len(candidates)} phones within {data}. Are the ids the same?")
    frames, labels = [], []
    for index in np.random.default_rng(0).permutation(len(candidates))[:_MAX_POINTS]:
        utterance_id, frame_index, phone = candidates[index]
        features = read_entry(scp, utterance_id)
        if len(features):
            frames.append(features[min(frame_index, len(features) - 1)].copy())
            labels.append(phone)
    return np.vstack(frames), np.array(labels)


def _list_middle_frames(data: DataDir, alignments: Alignments) -> list[_PhoneFrame]:
    frame_shift = get_frame_shift(data) or DEFAULT_FRAME_SHIFT
    midpoints = {
        recording_id: np.array([(start + end) / 2 for start, end, _ in segments])
        for recording_id, segments in alignments.items()
    }
    frames = []
    for utterance_id in data.utterances:
        span = data.spans[utterance_id]
        if span.recording not in alignments:
            continue
        times = midpoints[span.recording]
        for index in range(*times.searchsorted([span.start, span.end or np.inf])):
            frame_index = int((times[index] - span.start) / frame_shift)
            frames.append(_PhoneFrame(utterance_id, frame_index, alignments[span.recording][index].label))
    return frames
