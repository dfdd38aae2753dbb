"""`recrep decode`: transcripts, units or tags, according to the model's task."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from recrep.importer.options import ImportOptions, list_data_paths
from recrep.io.atomic_output import check_output_directory
from recrep.runtime.launcher import Launcher
from recrep.tasks.inference_io import check_device_options
from recrep.tasks.registry import open_model_directory
from recrep.tasks.requests import DecodingOptions, DecodingRequest
from recrep.types import StrPath


def decode_data(
    model: StrPath,
    data: StrPath | Sequence[StrPath],
    out: StrPath,
    *,
    annotate: bool = False,
    from_audio: bool = False,
    tier: str | Sequence[str] = (),
    channel: int | None = None,
    encoding: str = "utf-8",
    normalize: bool = True,
    ngpu: int | None = None,
    nj: int | None = None,
    cmd: str | None = None,
    **search: Any,
) -> dict[str, str]:
    """Write `out/text` and `out/words.ctm`; for a unit model `out/units.ctm`; for a tagger `out/tags.conll`.

    `data` is a data directory, several audio files or directories of them, or anything that `import_corpus` takes,
    with its `tier`, `channel`, `encoding` and `normalize`. `search` takes `lm`, `lexicon`, `lm_weight`, `word_bonus`,
    `beam`, `nbest` and `greedy`, as the command does.

    Return the words, units or tags of each utterance, or of each recording if `data` was imported. An utterance that
    is shorter than one frame gets an empty string.
    """
    model_directory = Path(model)
    output_directory = Path(out)
    options = DecodingOptions(**search)
    check_device_options(ngpu, nj)
    check_output_directory(out)
    task, metadata = open_model_directory(model_directory)
    task.check_decoding(model_directory, metadata, options)
    request = DecodingRequest(
        model_directory=model_directory,
        metadata=metadata,
        data_paths=list_data_paths(data),
        output_directory=output_directory,
        options=options,
        import_options=ImportOptions(tier, channel, encoding, normalize),
        annotate=annotate,
        from_audio=from_audio,
        ngpu=ngpu,
        nj=nj,
        launcher=Launcher.from_command(cmd, output_directory, nj, ngpu),
    )
    return task.decode(request)
