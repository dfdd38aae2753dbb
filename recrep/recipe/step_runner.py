"""Checks or runs one step of a recipe, and keeps its log."""

import logging
import shlex
from argparse import Namespace
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from io import StringIO
from pathlib import Path

from recrep.datadir.directory import TEXT_TABLES
from recrep.errors import RecrepError
from recrep.io.pipe import get_source_path
from recrep.io.table import read_table
from recrep.recipe.step import RecipeStep, Stamp
from recrep.runtime.launcher import get_log_stem, launch_command

log = logging.getLogger(__name__)


class StepRunner:
    """Runs `argv`, a recrep command whose parsed form is `command`, unless its output is up to date.

    `ignored_files` are files of the input directories that the command never reads. `stale_outputs` maps each
    outdated output of an earlier stage to its error message.
    """

    def __init__(
        self, argv: Sequence[str], command: Namespace, ignored_files: Collection[str], stale_outputs: Mapping[str, str]
    ) -> None:
        self._argv = argv
        self._command = command
        if "text" in ignored_files:
            ignored_files = {*ignored_files, *TEXT_TABLES}
        self._step = RecipeStep(argv, ignored_files, _list_implicit_inputs(command), _list_linked_files(command))
        self.output = self._step.output
        self._stale_input_message = self._step.find_stale_input(stale_outputs)

    def describe_staleness(self, stage: str) -> str | None:
        """Return the error for a later step that reads the output; None if that is up to date or was never made."""
        if self._step.read_stamp() is None:
            return None
        if self._stale_input_message:
            return self._stale_input_message
        if changes := self._describe_changes(self._step.compute_stamp()):
            return f"stage {stage} is out of date ({self.output}: {changes}). Run it too, with --stage {stage}."
        self._record_training_data(overwrite=False)
        return None

    def run_step(self, force: bool, launcher: str | None) -> None:
        """Run the command, through `launcher` if given, if its output is outdated or `force` is set."""
        if self._stale_input_message:
            raise RecrepError(self._stale_input_message)
        stamp = self._step.compute_stamp()
        changes = self._describe_changes(stamp)
        is_up_to_date = changes is None and not force
        if is_up_to_date:
            log.info("%s: up to date", self.output)
        else:
            if changes and self._step.read_stamp() is not None:
                log.info("%s: redoing, because %s", self.output, changes)
            self._make_output(stamp, force, launcher)
        self._record_training_data(overwrite=not is_up_to_date)
        self._step.record_stamp(stamp)

    def _describe_changes(self, stamp: Stamp) -> str | None:
        changes = self._step.describe_changes(stamp)
        if changes is None and self._command.command == "import" and _has_missing_audio(self.output):
            return "its recordings have moved"
        return changes

    def _make_output(self, stamp: Stamp, force: bool, launcher: str | None) -> None:
        if self._command.command == "train":
            from recrep.report.rounds import archive_round

            archive_round(self.output)
            if not force and (source := self._step.copy_equivalent_model(stamp)):
                log.info("%s: copied from %s, which has the same settings and inputs", self.output, source)
                return
        if launcher and "cmd" not in self._command:
            launch_command(launcher, self._command, self.output)
            return
        self._command.cmd = launcher
        with _copy_messages_to(Path(f"{get_log_stem(self.output)}.log"), self._argv):
            self._command.run(self._command)

    def _record_training_data(self, overwrite: bool) -> None:
        """Without `overwrite`, this only adds the record to an up-to-date model that lacks one."""
        if self._command.command != "train":
            return
        from recrep.recipe.training_record import read_training_record, save_training_record

        if overwrite or read_training_record(self.output) is None:
            save_training_record(self.output, self._command.train, self._command.unlabelled, self._command.init)


def _list_implicit_inputs(command: Namespace) -> list[Path]:
    if command.command != "report":
        return []
    from recrep.report.inputs import list_report_inputs

    return list(list_report_inputs(Path(command.exp)))


def _list_linked_files(command: Namespace) -> list[Path]:
    """Return the files that an import reads. A listing or an ELAN file may name audio outside its source."""
    if command.command != "import" or not Path(command.src).exists():
        return []
    from recrep.importer.discovery import list_source_files
    from recrep.importer.options import ImportOptions

    return list_source_files(Path(command.src), ImportOptions(tier=command.tier, encoding=command.encoding))


def _has_missing_audio(data_directory: Path) -> bool:
    paths = map(get_source_path, read_table(data_directory / "wav.scp").values())
    return any(path is not None and not path.exists() for path in paths)


@contextmanager
def _copy_messages_to(log_path: Path, argv: Sequence[str]) -> Iterator[None]:
    """Append the block's log messages and standard output to `log_path`, as a launcher would."""
    stdout = StringIO()
    log_path.parent.mkdir(exist_ok=True)
    with log_path.open("a", encoding="utf-8") as log_file:
        print("#", shlex.join(argv), file=log_file, flush=True)
        handler = logging.StreamHandler(log_file)
        logging.getLogger("recrep").addHandler(handler)
        try:
            with redirect_stdout(stdout):
                yield
        except RecrepError as error:
            print(f"error: {error}", file=log_file)
            raise
        finally:
            logging.getLogger("recrep").removeHandler(handler)
        print(stdout.getvalue(), end="", file=log_file)
        print(stdout.getvalue(), end="")
