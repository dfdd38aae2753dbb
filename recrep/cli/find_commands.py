"""The command that finds words in audio."""

from argparse import Namespace

import recrep
from recrep.cli.import_commands import add_import_options, get_import_keywords
from recrep.cli.parser import DATA_HELP, MODEL_HELP, Parser, parse_positive_int


def add_find_commands(parent: Parser) -> None:
    """Register the commands of this module as subcommands of `parent`."""
    parser = parent.add_command("find", "Find a written or spoken word in audio.", _run_find, model=MODEL_HELP)
    data_help = f"{DATA_HELP}, or whatever `recrep import` takes; or several audio files"
    parser.add_argument("data", nargs="+", metavar="DATA", help=data_help)
    parser.add_argument("out", metavar="OUT", help="gets hits.tsv, hits.html, and an index for further queries")
    parser.add_option("query", "a written word or phrase; may be repeated", "WORD", action="append", default=[])
    parser.add_option("queries", "a text file with a word or phrase on each line", "FILE")
    parser.add_option("example", "a recording of the word; may be repeated", "AUDIO", action="append", default=[])
    max_hits_help = "at most N hits for each query (default: all confident ones, and 200 more)"
    parser.add_option("max-hits", max_hits_help, "N", type=parse_positive_int)
    parser.add_option("from-audio", "compute the model's features, even if DATA has others")
    add_import_options(parser)
    parser.add_device_options()


def _run_find(args: Namespace) -> None:
    names = "query", "queries", "example", "max_hits", "from_audio", "ngpu", "nj"
    keywords = {name: getattr(args, name) for name in names} | get_import_keywords(args)
    recrep.find_keywords(args.model, args.data, args.out, **keywords)
