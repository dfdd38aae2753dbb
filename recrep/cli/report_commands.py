"""The commands that write reports and copy recipes."""

from argparse import Namespace

import recrep
from recrep.cli.parser import DATA_HELP, Parser


def add_report_commands(parser: Parser) -> None:
    """Register the commands of this module as subcommands of `parser`."""
    summary = "Draw frames of any features by t-SNE, coloured by phone."
    tsne = parser.add_command(
        "tsne", summary, _run_tsne, ref="a CTM file of phones", data=f"{DATA_HELP} with features", out="gets tsne.png"
    )
    tsne.add_option("phones", "the phones to draw (default: the 10 most frequent)", "A,B", default="")

    summary = "Write a run's report, as one HTML page."
    parser.add_command("report", summary, _run_report, exp="a run's directory, such as exp/default")

    summary = "Copy a recipe into a directory of your own."
    parser.add_command("new", summary, _run_new, recipe="such as demo or own", dir="gets run.sh")


def _run_tsne(args: Namespace) -> None:
    recrep.draw_tsne(args.ref, args.data, args.out, args.phones.replace(",", " ").split())


def _run_report(args: Namespace) -> None:
    recrep.write_report(args.exp)


def _run_new(args: Namespace) -> None:
    recrep.new_recipe(args.recipe, args.dir)
