"""The return type of a corpus module's `read`, and helpers for such modules."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from recrep.datadir.directory import Tables
from recrep.errors import RecrepError
from recrep.io.text import read_lines
from recrep.types import FloatArray


class Corpus(NamedTuple):
    """The contents of a corpus. `sets` maps each set's name to its tables, such as `wav.scp`, `utt2spk` and `text`."""

    sets: dict[str, Tables]
    lexicon: Sequence[str] = ()  # Lines of lexicon.txt.
    matrices: Mapping[str, Mapping[str, FloatArray]] = {}  # Precomputed features, by set and utterance.


def find_root(source: Path, marker: str) -> Path:
    """Return the directory, at most two levels below `source`, that contains the relative path `marker`."""
    for prefix in ("", "*/", "*/*/"):
        if matches := sorted(source.glob(prefix + marker)):
            return select_unique_path(source, matches).parents[marker.count("/")].resolve()
    raise RecrepError(f"{source}: holds no {marker}. Is this the right corpus?")


def select_unique_path(source: Path, matches: Sequence[Path]) -> Path:
    """Return the only path in `matches`. Raise RecrepError if `source` contains several."""
    if len(matches) > 1:
        raise RecrepError(f"{source}: holds the corpus twice, at {matches[0]} and {matches[1]}. Name one.")
    return matches[0]


def merge_sets(sets: Collection[Tables]) -> Tables:
    """Return the union of `sets` without transcripts, for models that train on all audio."""
    table_names = set.intersection(*map(set, sets)) - {"text"}
    merged: Tables = {table_name: {} for table_name in table_names}
    for tables in sets:
        for table_name in table_names:
            merged[table_name].update(tables[table_name])
    return merged


def select_utterances(tables: Tables, utterance_ids: Collection[str], transcribed: bool = True) -> Tables:
    """Return the rows `utterance_ids` of `tables`, which are keyed by utterance; `text` only if `transcribed`."""
    table_names = (name for name in tables if transcribed or name != "text")
    return {name: {key: tables[name][key] for key in utterance_ids} for name in table_names}


def split_semi_supervised(train: Tables, held_out: Collection[str] = ()) -> dict[str, Tables]:
    """Return every eighth utterance of `train` as `eighth`, and the rest but `held_out` as `unlabelled`."""
    eighth = {*sorted(train["utt2spk"])[::8]}
    unlabelled = train["utt2spk"].keys() - eighth - {*held_out}
    return {
        "eighth": select_utterances(train, eighth),
        "unlabelled": select_utterances(train, unlabelled, transcribed=False),
    }


def parse_timed_lines(path: Path, layout: str) -> Iterator[tuple[str, list[str], float, float]]:
    """Yield the location, the other fields, the start and the end of each line.

    `layout` names the fields, as in "start end phone".
    """
    field_names = layout.split()
    for line_number, line in read_lines(path):
        try:
            fields = dict(zip(field_names, line.split(), strict=True))
            start, end = float(fields.pop("start")), float(fields.pop("end"))
            if not 0 <= start <= end < math.inf:
                raise ValueError
        except ValueError:
            raise RecrepError(f"{path}:{line_number}: expected `{layout}`, with the end after the start.") from None
        yield f"{path}:{line_number}", list(fields.values()), start, end
