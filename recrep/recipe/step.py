"""A recipe step: one command, which runs only if its output's stamp differs from the command and its inputs."""

import shutil
from collections.abc import Collection, Iterable, Mapping, Sequence
from enum import StrEnum
from pathlib import Path

from recrep.errors import RecrepError, format_truncated_list
from recrep.io.atomic_output import (
    MANIFEST_FILE,
    ArtifactType,
    is_finished,
    list_user_files,
    read_manifest,
    stage_output,
)
from recrep.io.records import save_record
from recrep.recipe.fingerprint import Fingerprints, compute_lines_digest

Stamp = dict[str, str]


class StampKey(StrEnum):
    """The keys of a stamp that are not paths. The values are stored, so changing one reruns users' steps."""

    COMMAND = "the command"
    CORPUS = "the corpus"
    CORPUS_MODULE = "the corpus module"
    LINKED_FILES = "the files that the corpus names"
    EMBEDDINGS = "the word vectors"
    LANGUAGE_MODEL = "the language model"
    LANGUAGE_MODEL_TEXT = "the text for the language model"
    ALIGNMENTS = "the alignments"
    LEXICON = "the lexicon"
    GRAPHEMES = "the graphemes"
    INITIAL_MODEL = "the initial model"


# An input outside the work directory may move, so its key is its role and not its path.
_OPTION_KEYS = {
    "--embeddings": StampKey.EMBEDDINGS,
    "--lm": StampKey.LANGUAGE_MODEL,
    "--lm-text": StampKey.LANGUAGE_MODEL_TEXT,
    "--alignments": StampKey.ALIGNMENTS,
    "--lexicon": StampKey.LEXICON,
    "--graphemes": StampKey.GRAPHEMES,
    "--init": StampKey.INITIAL_MODEL,
}
# Options with a value that never make a finished output stale.
_UNSTAMPED_OPTIONS = ("--nj", "--ngpu", "--unseen-by")


class RecipeStep:
    """The last argument of `command` is its output, and any other that contains a slash is an input.

    Files of input directories that are named in `ignored_files` do not count. `implicit_inputs` are inputs that
    the command does not name, and `linked_files` are those that its corpus refers to.
    """

    def __init__(
        self,
        command: Sequence[str],
        ignored_files: Collection[str] = (),
        implicit_inputs: Iterable[Path] = (),
        linked_files: Sequence[Path] = (),
    ) -> None:
        self.output = Path(command[-1])
        self._arguments = [*_remove_unstamped_options(command[:-1]), *map(str, implicit_inputs)]
        self.inputs = [Path(argument) for argument in self._arguments if _is_path(argument)]
        self._ignored_files = ignored_files
        self._linked_files = linked_files

    def compute_stamp(self) -> Stamp:
        """Return the command without its paths, and the digests of its inputs."""
        fingerprints = Fingerprints()
        stamp: Stamp = {StampKey.COMMAND.value: " ".join(word for word in self._arguments if not _is_path(word))}
        for option, argument in zip(["", *self._arguments], self._arguments, strict=False):
            if not _is_path(argument):
                continue
            digests = fingerprints.compute_digests(Path(argument), self._ignored_files)
            if Path(argument).is_absolute():
                key = StampKey.CORPUS_MODULE if argument.endswith(".py") else _OPTION_KEYS.get(option, StampKey.CORPUS)
                stamp[key.value] = " ".join(digests.values())
            else:
                stamp |= digests
        if self._linked_files:
            linked_digests = map(fingerprints.get_file_digest, self._linked_files)
            stamp[StampKey.LINKED_FILES.value] = compute_lines_digest(linked_digests)
        fingerprints.save_cache()
        return stamp

    def read_stamp(self) -> Stamp | None:
        """Return the stamp of the output, or None if no recipe has made it."""
        manifest = read_manifest(self.output)
        return manifest.made_from if manifest else None

    def describe_changes(self, stamp: Mapping[str, str]) -> str | None:
        """Return why the output does not match `stamp`, or None if it is up to date."""
        previous = self.read_stamp()
        if previous is None:
            return "it has not been made"
        keys = stamp.keys() | previous.keys()
        if StampKey.LINKED_FILES not in previous:  # Release 0.3.0 did not store it; `record_stamp` adds it.
            keys.discard(StampKey.LINKED_FILES)
        if changed := sorted(key for key in keys if stamp.get(key) != previous.get(key)):
            return f"{format_truncated_list(changed, 3)} changed"
        return None if is_finished(self.output) else "files are missing from it"

    def record_stamp(self, stamp: Stamp) -> None:
        """Store `stamp` in the manifest of the output."""
        manifest = read_manifest(self.output)
        if manifest is None:
            raise RecrepError(f"{self.output}: the job ended without writing it.")
        if manifest.made_from != stamp:
            manifest.made_from = stamp
            save_record(self.output / MANIFEST_FILE, manifest)

    def find_stale_input(self, stale_outputs: Mapping[str, str]) -> str | None:
        """Return the message of the first of `stale_outputs`, a map from path to message, that this step reads."""
        for output, message in stale_outputs.items():
            if any(path.is_relative_to(output) for path in self.inputs):
                return message
        return None

    def copy_equivalent_model(self, stamp: Stamp) -> Path | None:
        """If another run has this step's model with the same `stamp`, copy that and return its directory."""
        if len(self.output.parts) < 3 or self.output.parts[0] != "exp":
            return None
        _, tag, *subdirectories = self.output.parts
        for run_directory in sorted(Path("exp").iterdir()):
            candidate = run_directory.joinpath(*subdirectories)
            manifest = read_manifest(candidate)
            expected = {key.replace(f"exp/{tag}/", f"{run_directory}/"): digest for key, digest in stamp.items()}
            if manifest is None or manifest.made_from != expected or candidate == self.output:
                continue
            if is_finished(candidate) and manifest.files.keys().isdisjoint(list_user_files(candidate)):
                with stage_output(self.output, ArtifactType.MODEL, tuple(manifest.files)) as staging_directory:
                    for name in manifest.files:
                        copy = shutil.copytree if (candidate / name).is_dir() else shutil.copyfile
                        copy(candidate / name, staging_directory / name)
                return candidate
        return None


def _is_path(argument: str) -> bool:
    return "/" in argument and not argument.startswith("--")


def _remove_unstamped_options(arguments: Sequence[str]) -> list[str]:
    kept = []
    remaining = iter(arguments)
    for argument in remaining:
        if argument in _UNSTAMPED_OPTIONS:
            next(remaining, None)
        elif argument != "--force":
            kept.append(argument)
    return kept
