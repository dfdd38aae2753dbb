"""Converts a corpus to data directories."""

import logging
from collections.abc import Mapping
from pathlib import Path

from recrep.corpora.conll import TEXT_CORPORA, read_sets
from recrep.corpora.corpus import Corpus
from recrep.corpora.loader import read_alignments, read_corpus
from recrep.datadir.directory import TABLE_FILES, write_tables
from recrep.errors import ErrorCollector, RecrepError, format_truncated_list
from recrep.io.ark import append_matrix
from recrep.io.atomic_output import ArtifactType, list_user_files, stage_output
from recrep.io.conll import CONLL_FILE, write_conll
from recrep.io.ctm import write_ctm
from recrep.io.pipe import is_valid_scp_path
from recrep.types import FloatArray, StrPath

log = logging.getLogger(__name__)


def prepare(corpus: StrPath, source: StrPath, out: StrPath) -> None:
    """Write the data directory `out/<set>` for each set of the corpus in `source`, and any `out/lexicon.txt`.

    `corpus` is the name of a module in `recrep.corpora`, or the path of a `.py` file with the same interface. Files
    that the user supplied or edited are kept.
    """
    if corpus in TEXT_CORPORA:
        return _prepare_text(str(corpus), Path(source), Path(out))
    contents = read_corpus(corpus, Path(source))
    _check_identifiers(contents, Path(source))
    lexicon = {"lexicon.txt": "".join(f"{line}\n" for line in contents.lexicon)} if contents.lexicon else {}
    write_corpus(contents, Path(source), Path(out), lexicon)


def _check_identifiers(contents: Corpus, source: Path) -> None:
    """Check that no id or path, which come from file names, adds a field, a line or a command to a table."""
    errors = ErrorCollector()
    for tables in contents.sets.values():
        audio_paths = tables.get("wav.scp", {})
        for identifier in [*audio_paths, *tables["utt2spk"], *tables["utt2spk"].values()]:
            if not identifier or not identifier.isprintable() or " " in identifier or "/" in identifier:
                errors.add_message(f"{source}: {identifier!r} cannot be an id. Rename its file.")
        for path in audio_paths.values():
            if not is_valid_scp_path(path):
                errors.add_message(f"{source}: {path!r} is not a valid path in a wav.scp. Rename it.")
    errors.raise_if_any()


def write_corpus(contents: Corpus, source: Path, output_directory: Path, files: Mapping[str, str]) -> None:
    """Write each set of `contents` as a data directory in `output_directory`, and `files` (name: text) beside them.

    `source` is used in error messages only.
    """
    with stage_output(
        output_directory, ArtifactType.PREPARED_CORPUS, (), parts=tuple(contents.sets)
    ) as staging_directory:
        for set_name, tables in contents.sets.items():
            if not tables["utt2spk"]:
                raise RecrepError(f"{source}: has no utterance for the set {set_name}.")
            if _has_user_edits(output_directory / set_name, TABLE_FILES):
                continue
            with stage_output(output_directory / set_name, ArtifactType.DATA_DIRECTORY, TABLE_FILES) as directory:
                if set_name in contents.matrices:
                    tables = tables | {
                        "feats.scp": _write_archive(
                            contents.matrices[set_name], directory, output_directory.resolve() / set_name
                        )
                    }
                write_tables(directory, tables)
            speakers = set(tables["utt2spk"].values())
            log.info(
                "%s: %d utterances, %d speakers", output_directory / set_name, len(tables["utt2spk"]), len(speakers)
            )
        for file_name in files.keys() - {*list_user_files(output_directory)}:
            (staging_directory / file_name).write_text(files[file_name], "utf-8")


def _write_archive(
    matrices: Mapping[str, FloatArray], staging_directory: Path, final_directory: Path
) -> dict[str, str]:
    """Write feats.ark, and return feats.scp entries that are valid once it is in `final_directory`."""
    with (staging_directory / "feats.ark").open("wb") as file:
        return {
            utterance_id: append_matrix(file, utterance_id, matrix, final_directory / "feats.ark")
            for utterance_id, matrix in matrices.items()
        }


def _prepare_text(corpus: str, source: Path, output_directory: Path) -> None:
    sets = read_sets(corpus, source)
    with stage_output(output_directory, ArtifactType.PREPARED_CORPUS, (), parts=tuple(sets)):
        for set_name, sentences in sets.items():
            if not _has_user_edits(output_directory / set_name, (CONLL_FILE,)):
                with stage_output(output_directory / set_name, ArtifactType.TEXT_SET, (CONLL_FILE,)) as directory:
                    write_conll(directory / CONLL_FILE, (sentence.rows for sentence in sentences))
                log.info("%s: %d sentences", output_directory / set_name, len(sentences))


def _has_user_edits(directory: Path, file_names: tuple[str, ...]) -> bool:
    """Return whether the user supplied or edited any of `file_names` in `directory`, and warn if so."""
    if edited := [file for file in list_user_files(directory) if file in file_names]:
        log.warning("%s: kept as it is, because you supplied or edited %s", directory, format_truncated_list(edited))
    return bool(edited)


def prepare_alignments(corpus: StrPath, source: StrPath, out: StrPath) -> None:
    """Write `out/<set>.ctm` for each set that has phone times. `corpus` and `source` are as for `prepare`.

    This is a separate step, so that only scoring reads the phone times.
    """
    alignments_by_set = read_alignments(corpus, Path(source))
    with stage_output(Path(out), ArtifactType.ALIGNMENTS, ()) as staging_directory:
        for set_name, alignments in alignments_by_set.items():
            if f"{set_name}.ctm" in list_user_files(Path(out)):
                log.warning("%s: kept as it is, because you supplied or edited it", Path(out, f"{set_name}.ctm"))
            else:
                write_ctm(staging_directory / f"{set_name}.ctm", alignments)
                log.info("%s: phones of %d recordings", Path(out, f"{set_name}.ctm"), len(alignments))
