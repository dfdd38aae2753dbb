"""Ties a work directory to its corpus, so that a mistyped `--corpus` cannot replace earlier results."""

from collections.abc import Sequence
from pathlib import Path

from recrep.errors import RecrepError
from recrep.importer.media_files import AUDIO_SUFFIXES, list_corpus_files
from recrep.io.records import Record, load_record, save_record
from recrep.io.table import read_table

_BINDING_FILE = ".recrep-corpus.json"


class CorpusBinding(Record):
    """The corpus of the last run."""

    corpus: str  # Its path or URL.
    contents: list[str]  # Names and sizes of its audio files, or the utterance ids of a data directory.
    options: list[str]  # Of `recrep import`.


def bind_corpus(work_directory: Path, corpus: str, options: Sequence[str]) -> CorpusBinding:
    """Store and return the corpus and import options of this run. If `corpus` is empty, they are the last run's.

    A corpus may move and grow. One that has lost over half of the last run's recordings raises RecrepError.
    """
    binding_path = work_directory / _BINDING_FILE
    previous = load_record(binding_path, CorpusBinding) if binding_path.exists() else None
    if corpus:
        binding = CorpusBinding(corpus, _list_contents(Path(corpus)), list(options))
    elif previous is None:
        raise RecrepError("--corpus is missing. It takes a directory of recordings, a listing or an archive.")
    else:
        contents = _list_contents(Path(previous.corpus)) if Path(previous.corpus).exists() else previous.contents
        binding = CorpusBinding(previous.corpus, contents, list(options) or previous.options)
    if previous and (work_directory / "data/all").exists():
        previous_contents = set(previous.contents)
        retained_count = len(previous_contents.intersection(binding.contents))
        if 2 * retained_count < len(previous_contents):
            raise RecrepError(
                f"{work_directory}: was made from another corpus, {previous.corpus}: only {retained_count} of its "
                f"{len(previous_contents)} recordings are in {binding.corpus}. Restore them, or choose another "
                "directory with --work."
            )
    save_record(binding_path, binding)
    return binding


def _list_contents(corpus: Path) -> list[str]:
    if (corpus / "utt2spk").is_file():
        return list(read_table(corpus / "utt2spk"))
    is_listing = corpus.suffix.lower() in (".csv", ".tsv") and corpus.is_file()
    root_directory = corpus.parent if is_listing else corpus
    files = list_corpus_files(root_directory) if root_directory.is_dir() else []
    audio_files = [file for file in files if file.suffix.lower() in AUDIO_SUFFIXES and file.exists()]
    return [f"{file.name!a} {file.stat().st_size}" for file in audio_files] or [ascii(corpus.name)]
