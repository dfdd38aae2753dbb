"""Finds and runs corpus modules.

A corpus module defines `read(source) -> Corpus` and, if the corpus has phone times, `alignments(source)`.
It is either a file of this package, selected by its stem, or a user's file, selected by its path.
"""

import pkgutil
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

from recrep import corpora
from recrep.corpora.conll import TEXT_CORPORA
from recrep.corpora.corpus import Corpus
from recrep.errors import RecrepError
from recrep.io.ctm import Alignments
from recrep.io.text import read_bytes
from recrep.types import StrPath


def list_corpora() -> list[str]:
    """Return the sorted names of the corpora in this package. This imports all of its modules."""
    speech_corpora = [name for name in _list_module_names() if hasattr(_import_from_package(name), "read")]
    return sorted([*speech_corpora, *TEXT_CORPORA])


def read_corpus(corpus: StrPath, source: Path) -> Corpus:
    """Return the result of `read(source)` in the module that has the name or path `corpus`."""
    module = _load_module(str(corpus))
    with _report_module_errors(str(module.__file__)):
        contents = module.read(source)
    if not (isinstance(contents, Corpus) and isinstance(contents.sets, Mapping) and contents.sets):
        raise RecrepError(
            f"{module.__file__}: read(source) must return recrep.corpora.corpus.Corpus(sets), with a dictionary "
            f"of at least one set; got {contents!r:.60}."
        )
    for set_name, tables in contents.sets.items():
        _check_set(set_name, tables, str(module.__file__))
    return contents


def read_alignments(corpus: StrPath, source: Path) -> Mapping[str, Alignments]:
    """Return the result of `alignments(source)`, the phone segments of each set, in the module `corpus`."""
    if corpus in TEXT_CORPORA or not hasattr(module := _load_module(str(corpus)), "alignments"):
        raise RecrepError(f"the corpus {corpus} has no phone alignments.")
    with _report_module_errors(str(module.__file__)):
        alignments = module.alignments(source)
    if not (isinstance(alignments, Mapping) and all(isinstance(value, Mapping) for value in alignments.values())):
        raise RecrepError(
            f"{module.__file__}: alignments(source) must return {{set name: {{recording id: segments}}}}; "
            f"got {alignments!r:.60}."
        )
    for set_name in alignments:
        _check_set_name(set_name, str(module.__file__))
    return alignments


def _load_module(corpus: str) -> ModuleType:
    if corpus.endswith(".py"):
        module = _execute_file(corpus)
        if not callable(getattr(module, "read", None)):
            raise RecrepError(f"{corpus}: a corpus module must define the function read(source).")
        return module
    if corpus in _list_module_names() and hasattr(module := _import_from_package(corpus), "read"):
        return module
    raise RecrepError(
        f"unknown corpus {corpus!r}. Choose from {', '.join(list_corpora())}, "
        "or give the path of a module that defines read(source), such as local/corpus.py."
    )


def _list_module_names() -> list[str]:
    return [module.name for module in pkgutil.iter_modules(corpora.__path__)]


def _import_from_package(name: str) -> ModuleType:
    return import_module(f"{corpora.__name__}.{name}")


def _execute_file(path: str) -> ModuleType:
    """Run the file as a module. Unlike an import, this neither writes nor trusts cached bytecode."""
    code = read_bytes(path)
    module = ModuleType("recrep_user_corpus")
    module.__file__ = path
    sys.modules[module.__name__] = module  # dataclasses and pickle look a class's module up by name.
    with _report_module_errors(path):
        exec(compile(code, path, "exec"), module.__dict__)
    return module


@contextmanager
def _report_module_errors(module_path: str) -> Iterator[None]:
    """Convert an exception to a RecrepError that names the last line of `module_path` in its traceback."""
    try:
        yield
    except RecrepError:
        raise
    except Exception as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == module_path]
        location = f"{module_path}:{frames[-1].lineno}" if frames else module_path
        raise RecrepError(f"{location}: the corpus module raised {type(error).__name__}: {error}") from error


def _check_set_name(set_name: object, module_path: str) -> None:
    if not isinstance(set_name, str) or not set_name or set_name.startswith(".") or "/" in set_name:
        raise RecrepError(f"{module_path}: a set name must be a file name, such as 'train'; got {set_name!r}.")


def _check_set(set_name: object, tables: object, module_path: str) -> None:
    _check_set_name(set_name, module_path)
    if not (isinstance(tables, Mapping) and "utt2spk" in tables):
        raise RecrepError(f"{module_path}: the set {set_name!r} must be a dictionary of tables that includes utt2spk.")
    for table_name in ("utt2spk", "wav.scp", "text"):
        table = tables.get(table_name, {})
        requirement = f"{module_path}: {table_name} of the set {set_name!r} must be a dictionary from str to str"
        if not isinstance(table, Mapping):
            raise RecrepError(f"{requirement}; got {type(table).__name__}.")
        for key, value in table.items():
            if not (isinstance(key, str) and isinstance(value, str)):
                raise RecrepError(f"{requirement}; got {key!r}: {value!r}.")
