"""Entry point: turns errors into short messages and exit statuses."""

import io
import logging
import os
import sys
from collections.abc import Sequence
from functools import cache

import recrep
from recrep.cli.corpus_commands import add_corpus_commands
from recrep.cli.feature_commands import add_feature_commands
from recrep.cli.find_commands import add_find_commands
from recrep.cli.import_commands import add_import_commands
from recrep.cli.inference_commands import add_inference_commands
from recrep.cli.parser import Parser
from recrep.cli.recipe_commands import add_recipe_commands
from recrep.cli.report_commands import add_report_commands
from recrep.cli.score_commands import add_score_commands
from recrep.cli.train_commands import add_train_commands
from recrep.errors import RecrepError

_MAX_ERROR_LINES = 40


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


@cache
def build_parser() -> Parser:
    """Build the parser of all commands. A handler imports what it calls only when it runs, so this is fast."""
    parser = Parser(prog="recrep", description=recrep.__doc__)
    parser.add_argument("--version", action="version", version=f"recrep {recrep.__version__}")
    add_corpus_commands(parser)
    add_import_commands(parser)
    add_feature_commands(parser)
    add_train_commands(parser)
    add_inference_commands(parser)
    add_find_commands(parser)
    add_score_commands(parser)
    add_report_commands(parser)
    add_recipe_commands(parser)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Set up logging, run the command `argv` (default: the process's arguments), and return the exit status."""
    # Jobs are processes. Starting numpy's own threads as well would only cost time.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal may lack a corpus's characters.
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("recrep")
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        return run_command(sys.argv[1:] if argv is None else argv)
    except KeyboardInterrupt:
        _print_errors(["interrupted. Run the same command again to resume."])
        return 130
    finally:
        log.removeHandler(handler)


def run_command(argv: Sequence[str]) -> int:
    """Run the command `argv`, print any error to standard error, and return the exit status."""
    try:
        args = build_parser().parse_command(argv)
    except SystemExit as system_exit:
        return int(system_exit.code or 0)
    try:
        status: int = args.run(args) or 0
        sys.stdout.flush()
        return status
    except RecrepError as error:
        _print_errors(str(error).splitlines(), truncate=args.command != "validate")
    except BrokenPipeError:  # The reader, such as `head`, has closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    except OSError as error:
        _print_errors([f"{error.filename}: {error.strerror}." if error.filename and error.strerror else str(error)])
    return 1


def _print_errors(lines: list[str], truncate: bool = False) -> None:
    if truncate and len(lines) > _MAX_ERROR_LINES:
        lines = [
            *lines[:_MAX_ERROR_LINES],
            f"and {len(lines) - _MAX_ERROR_LINES} more. `recrep validate DATA` lists every error of a data directory.",
        ]
    print(*(f"error: {line}" for line in lines), sep="\n", file=sys.stderr)
