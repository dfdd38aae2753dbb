"""The arguments that the inference commands pass to a task."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from recrep.importer.options import ImportOptions
    from recrep.models.metadata import ModelMetadata
    from recrep.runtime.launcher import Launcher
    from recrep.types import FloatArray, StrPath


class DecodingOptions(NamedTuple):
    """Options of a recogniser's search. Each that is set replaces the model's own."""

    lm: StrPath | None = None
    lexicon: StrPath | None = None
    lm_weight: float | None = None
    word_bonus: float | None = None
    beam: int | None = None
    nbest: int | None = None
    greedy: bool = False


class DecodingRequest(NamedTuple):
    """One call of `recrep decode`."""

    model_directory: Path
    metadata: ModelMetadata
    data_paths: list[Path]
    output_directory: Path
    options: DecodingOptions
    import_options: ImportOptions
    annotate: bool
    from_audio: bool
    ngpu: int | None
    nj: int | None
    launcher: Launcher | None


class ExportOptions(NamedTuple):
    """The choice of learned features."""

    layer: str | None = None  # None is the model's default.
    dim: int | None = None  # The number of principal components to keep; None keeps all.
    decorrelate: bool = True
    paste: bool = False  # Whether the input's columns precede the learned ones.


class LearnedFeatures(NamedTuple):
    """The result of `Task.extract_features`."""

    matrices: Iterable[tuple[str, FloatArray]]  # Utterance ids and values (num_frames, dim), lazily and in any order.
    details: list[str]  # What tells this export from the model's others. It is stored, in features.json.
