"""The argument parser that all commands share."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

Handler = Callable[[argparse.Namespace], int | None]

DATA_HELP = "a Kaldi data directory"
MODEL_HELP = "a model directory"


class Parser(argparse.ArgumentParser):
    """An `ArgumentParser` with one-line errors, no abbreviations, and shorthands for subcommands and options."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(allow_abbrev=False, **kwargs)
        self._subparsers_action: Any = None

    def error(self, message: str) -> NoReturn:
        """Print `message` on one line, without the usage text, and exit with status 2."""
        self.exit(2, f"error: {message}. See `{self.prog} --help`.\n")

    def parse_command(self, argv: Sequence[str]) -> argparse.Namespace:
        """Parse `argv`, and keep a copy of it in the attribute `given`.

        Unknown options are an error, unless the command sets the default `extra`, which then receives them.
        """
        args, unknown_arguments = self.parse_known_args(argv)
        if unknown_arguments and not hasattr(args, "extra"):
            self.error(f"unrecognized arguments: {' '.join(unknown_arguments)}")
        args.extra = unknown_arguments
        args.given = list(argv)
        return args

    def add_command(self, name: str, summary: str, handler: Handler | None = None, **positionals: str) -> "Parser":
        """Add the subcommand `name` and return its parser.

        `positionals` maps each positional argument to its help text. `handler` is stored in the attribute `run`.
        """
        if self._subparsers_action is None:
            dest = "command" if self.prog == "recrep" else "subcommand"
            self._subparsers_action = self.add_subparsers(dest=dest, required=True, metavar="COMMAND")
        parser: Parser = self._subparsers_action.add_parser(name, help=summary, description=summary)
        for argument, help_text in positionals.items():
            parser.add_argument(argument, metavar=argument.upper(), help=help_text)
        if handler is not None:
            parser.set_defaults(run=handler)
        return parser

    def add_option(self, name: str, help_text: str, metavar: str | None = None, **kwargs: Any) -> "Parser":
        """Add `--name`, which takes a value if `metavar` is given and is a flag otherwise, and return this parser.

        As in Kaldi's scripts, the option is also accepted with `_` in place of `-`.
        """
        kwargs |= {"metavar": metavar} if metavar else {"action": "store_true"}
        action = self.add_argument(f"--{name}", help=help_text, **kwargs)
        if "-" in name:
            self.add_argument(f"--{name.replace('-', '_')}", dest=action.dest, help=argparse.SUPPRESS, **kwargs)
        return self

    def add_jobs_option(self) -> "Parser":
        """Add `--nj`, and return this parser."""
        return self.add_option("nj", "cores to use (default: all)", "N", type=parse_positive_int)

    def add_device_options(self) -> "Parser":
        """Add `--nj` and `--ngpu`, and return this parser."""
        self.add_jobs_option()
        return self.add_option("ngpu", "GPUs to use; 0 for the CPU (default: one if there is one)", "N", type=int)

    def add_launcher_option(self) -> "Parser":
        """Add `--cmd`, and return this parser."""
        return self.add_option("cmd", "a Kaldi-style launcher, such as run.pl", "CMD")


def parse_positive_int(text: str) -> int:
    """Convert the option value `text` to an integer of at least 1."""
    if not (text.isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"expected a whole number from 1, got {text!r}")
    return int(text)
