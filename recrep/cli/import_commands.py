"""The commands that import and validate a user's data, and the import options that other commands share."""

from argparse import Namespace
from typing import Any

import recrep
from recrep.cli.parser import DATA_HELP, Parser
from recrep.importer.options import check_data_argument


def add_import_commands(parser: Parser) -> None:
    """Register the commands of this module as subcommands of `parser`."""
    import_parser = parser.add_command(
        "import",
        "Turn your own recordings and transcripts into a data directory.",
        _run_import,
        src="a directory, or a CSV or TSV listing",
        out="a new data directory",
    )
    add_import_options(import_parser).add_jobs_option()

    validate = parser.add_command("validate", "List every problem of a data directory.", _run_validate, data=DATA_HELP)
    validate.add_option("tables-only", "open no audio and no archive").add_jobs_option()


def add_import_options(parser: Parser) -> Parser:
    """Add the options that `ImportOptions` holds to `parser`, and return `parser`."""
    tier_help = "the ELAN or TextGrid tier with the transcript: a name, or a pattern such as 'orth@*'; may be repeated"
    parser.add_option("tier", tier_help, "NAME", action="append", default=[])
    parser.add_option("channel", "the audio channel to import, from 0 (default: mix them)", "N", type=int)
    parser.add_option("encoding", "of text files without a byte-order mark (default: utf-8)", "NAME", default="utf-8")
    parser.add_option("keep-text", "import transcripts with their punctuation and capitals")
    return parser


def get_import_keywords(args: Namespace) -> dict[str, Any]:
    """Return the options of `add_import_options` as keyword arguments for the functions of the Python API."""
    return {"tier": args.tier, "channel": args.channel, "encoding": args.encoding, "normalize": not args.keep_text}


def _run_import(args: Namespace) -> None:
    check_data_argument(args.src)
    print(recrep.import_corpus(args.src, args.out, nj=args.nj, **get_import_keywords(args)))


def _run_validate(args: Namespace) -> None:
    print(recrep.validate(args.data, args.nj, args.tables_only))
