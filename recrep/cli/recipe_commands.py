"""The commands that utils/recipe.sh calls. Users' copies of that script rely on their names and arguments."""

import argparse
import shlex
from argparse import Namespace
from pathlib import Path

from recrep.cli.parser import Parser, parse_positive_int
from recrep.errors import RecrepError

_WORK_HELP = "the work directory"


def add_recipe_commands(parser: Parser) -> None:
    """Register `recipe` and its subcommands as a subcommand of `parser`."""
    recipe = parser.add_command("recipe", "Helpers for run.sh.")

    serve = recipe.add_command("serve", "Run a script, and in this process its steps.", _run_serve, work=_WORK_HELP)
    serve.add_argument("script", nargs=argparse.REMAINDER, metavar="bash run.sh ...")

    job = recipe.add_command("job", "Do a launcher's job.", _run_job, directory="made by a command with --cmd")
    job.add_argument("number", type=parse_positive_int, metavar="JOB")

    summary = "Resolve a run's settings and print them as shell variables."
    set_up = recipe.add_command("set-up", summary, _run_set_up, recipe="the recipe's directory", work=_WORK_HELP)
    set_up.add_option("variant", "a shipped config fragment", "NAME", action="append", default=[])
    set_up.add_option("config", "a YAML file of the user's", "FILE", action="append", default=[], type=Path)
    set_up.add_option("set", "one setting", "NAME=VALUE", action="append", default=[])
    set_up.add_option("init", "a model whose settings are the defaults", "MODEL", type=Path)
    set_up.add_option("tag", "the run's name", "NAME")
    set_up.add_option("seed", "the random seed", "N", type=int)

    step = recipe.add_command("step", "Run a recrep command unless its output is up to date.", _run_step)
    step.add_option("stage", "the stage that it belongs to", "N", required=True)
    step.add_option("check", "run nothing; if the output is stale, print an entry for --stale")
    step.add_option("stale", "an earlier output that must not be read", "ENTRY", action="append", default=[])
    step.add_option("ignore", "a file of the input directories that is not read", "NAME", action="append", default=[])
    step.add_option("force", "run it even if its output is up to date")
    step.add_launcher_option()
    step.add_argument("argv", nargs=argparse.REMAINDER, metavar="recrep ...")
    step.set_defaults(root_parser=parser)

    summary = "Tie a work directory to its corpus, and print how to import that. Also takes the options of import."
    claim = recipe.add_command("claim", summary, _run_claim, work=_WORK_HELP)
    claim.add_option("corpus", "default: the last run's", "X", default="")
    claim.set_defaults(extra=[])

    summary = "Hold out dev and test, and choose settings for the size of the corpus."
    split = recipe.add_command("split", summary, _run_split, data="an imported corpus", out="gets each set")
    split.add_option("unseen-by", "a model whose training audio is not chosen for dev or test", "MODEL", type=Path)

    summary = "Fail if a model was trained on the audio of a held-out set."
    check = recipe.add_command("check-unseen", summary, _run_check_unseen, model="a model that a recipe trained")
    check.add_argument("held_out", nargs="+", type=Path, metavar="DATA")

    combine = recipe.add_command("combine", "Join data directories.", _run_combine)
    combine.add_option("features", "keep their features; otherwise they need audio and transcripts")
    combine.add_option("held-out", "add no speaker or audio of it", "DATA", action="append", default=[], type=Path)
    combine.add_argument("inputs", nargs="+", type=Path, metavar="DATA")
    combine.add_argument("out", type=Path, metavar="OUT")

    summary = "Give a set the features of a larger one, or compute the same kind if that lacks an utterance."
    subset = recipe.add_command(
        "subset-features", summary, _run_subset_features, source="has features", data="a data directory", out="its copy"
    )
    subset.add_device_options()

    join = recipe.add_command("join", "Join the transcripts of several folds.", _run_join)
    join.add_argument("inputs", nargs="+", type=Path, metavar="DECODE")
    join.add_argument("out", type=Path, metavar="OUT")


def _run_serve(args: Namespace) -> int:
    from recrep.cli.main import run_command
    from recrep.cli.server import serve_script

    return serve_script(args.script, Path(args.work), run_command)


def _run_job(args: Namespace) -> None:
    from recrep.runtime.launcher import run_job

    run_job(Path(args.directory), args.number)


def _run_set_up(args: Namespace) -> None:
    from recrep.recipe.work_directory import RunOptions, prepare_work_directory

    options = RunOptions(args.variant, args.config, args.set, args.tag, args.seed, args.init)
    for name, value in prepare_work_directory(Path(args.recipe), Path(args.work), options).items():
        print(f"{name}={shlex.quote(value)}")


def _run_step(args: Namespace) -> None:
    from recrep.recipe.step_runner import StepRunner

    if args.argv[:1] != ["recrep"]:
        raise RecrepError(f"a step must be a recrep command with its output last, got {shlex.join(args.argv)!r}.")
    stale_outputs = dict(entry.split("\t", 1) for entry in args.stale)
    runner = StepRunner(args.argv, args.root_parser.parse_command(args.argv[1:]), args.ignore, stale_outputs)
    if not args.check:
        runner.run_step(args.force, args.cmd)
    elif message := runner.describe_staleness(args.stage):
        print(f"{runner.output}\t{message}")


def _run_claim(args: Namespace) -> None:
    from recrep.recipe.corpus_binding import bind_corpus

    binding = bind_corpus(Path(args.work), args.corpus, args.extra)
    print(f"corpus={shlex.quote(binding.corpus)} import_options=({shlex.join(binding.options)})")


def _run_split(args: Namespace) -> None:
    from recrep.recipe.auto_config import make_sets

    make_sets(Path(args.data), Path(args.out), args.unseen_by)


def _run_check_unseen(args: Namespace) -> None:
    from recrep.recipe.training_record import check_unseen_by_model

    check_unseen_by_model(Path(args.model), args.held_out)


def _run_combine(args: Namespace) -> None:
    from recrep.recipe.combine import combine_feature_sets, combine_transcribed_sets

    if args.features:
        combine_feature_sets(args.inputs, args.out)
    else:
        combine_transcribed_sets(args.inputs, args.out, args.held_out)


def _run_subset_features(args: Namespace) -> None:
    from recrep.recipe.feature_subset import subset_features

    subset_features(Path(args.source), Path(args.data), Path(args.out), args.nj, args.ngpu)


def _run_join(args: Namespace) -> None:
    from recrep.recipe.combine import join_transcripts

    join_transcripts(args.inputs, args.out)
