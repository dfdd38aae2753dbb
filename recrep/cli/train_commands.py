"""The commands that train models."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import recrep
from recrep.cli.import_commands import add_import_options, get_import_keywords
from recrep.cli.parser import MODEL_HELP, Parser, parse_positive_int
from recrep.errors import RecrepError

if TYPE_CHECKING:
    from recrep.config.schema import Config

_TRAIN_HELP = "a Kaldi data directory, or whatever `recrep import` takes; for a tagger, a CoNLL file"
# The help text and the metavar of each field of TrainingInputs.
_INPUT_OPTIONS = {
    "dev": ("held-out data, which chooses the epoch to keep and the decoder's weights", "DATA"),
    "init": ("continue or adapt this model, whose settings are the defaults; for units, read its features", "MODEL"),
    "lexicon": ("pronunciations, for phone units and alignment; with other units, the only words to find", "FILE"),
    "graphemes": ("letters of several code points, such as ng, one on each line", "FILE"),
    "lm": ("an ARPA language model (default: estimated from TRAIN)", "FILE"),
    "lm_text": ("more text for the language model, a sentence on each line", "FILE"),
    "alignments": ("frame labels for TRAIN, from ali-to-phones --per-frame=true", "FILE"),
    "unlabelled": ("more audio for a recogniser, without transcripts", "DATA"),
    "view": ("a second view of the same utterances: a feats.scp, or its directory", "SCP"),
    "embeddings": ("a tagger's word vectors, as GloVe or word2vec text", "FILE"),
}


def add_train_commands(parser: Parser) -> None:
    """Register `train` and `search` as subcommands of `parser`."""
    summary = "Train a model, or resume its training."
    train = parser.add_command("train", summary, _run_train, train=_TRAIN_HELP, model=MODEL_HELP)
    _add_training_options(train)
    train.add_option("force", "train from the start, even if finished or interrupted")
    train.add_launcher_option()

    summary = "Search for the settings that do best on dev, or resume that search."
    output_help = "gets best.yaml, trials.tsv and each model"
    search = parser.add_command("search", summary, _run_search, train=_TRAIN_HELP, out=output_help)
    vary_help = "a setting and its values; default: the paper's grids"
    search.add_option("vary", vary_help, "NAME=[A,B]", action="append", default=[])
    search.add_option("trials", "the most models to train (default: 20)", "N", type=parse_positive_int, default=20)
    _add_training_options(search, requires_dev=True)
    search.add_option("pretrain", "each trial first pretrains on this", "DATA")


def _add_training_options(parser: Parser, requires_dev: bool = False) -> None:
    parser.add_option("config", "YAML settings; later files win", "FILE", action="append", default=[])
    parser.add_option("set", "one setting, such as asr.epochs=10", "NAME=VALUE", action="append", default=[])
    for name, (help_text, metavar) in _INPUT_OPTIONS.items():
        parser.add_option(name.replace("_", "-"), help_text, metavar, required=requires_dev and name == "dev")
    add_import_options(parser)
    parser.add_device_options()


def _run_train(args: Namespace) -> None:
    from recrep.runtime.launcher import launch_command, launch_ranks, requires_torchrun

    config = _load_config(args)
    if args.cmd:
        launch_command(args.cmd, args, Path(args.model))
    elif requires_torchrun(args.ngpu):
        from recrep.runtime.device import check_gpus

        check_gpus(args.ngpu)
        launch_ranks(args.given, args.ngpu, args.nj)
    else:
        recrep.train_model(config, args.train, args.model, force=args.force, **_get_training_keywords(args))


def _run_search(args: Namespace) -> None:
    from recrep.config.layers import flatten_settings
    from recrep.config.loading import load_config_layers

    grid = flatten_settings(load_config_layers([], args.vary).values)
    if not all(isinstance(values, list) for values in grid.values()):
        raise RecrepError("--vary takes a setting and a list, such as recrep.beta=[0.1,1].")
    keywords = _get_training_keywords(args)
    config = _load_config(args)
    recrep.search_settings(
        config, args.train, args.out, grid=grid, trials=args.trials, pretrain=args.pretrain, **keywords
    )


def _load_config(args: Namespace) -> "Config":
    """Return the settings of --config and --set, over those of the model of --init if the task inherits them."""
    from recrep.config.loading import load_task_name
    from recrep.tasks.registry import get_task, open_model_directory

    paths = args.config
    if args.init is not None and get_task(load_task_name(paths, args.set)).inherits_settings:
        open_model_directory(args.init)
        paths = [args.init, *paths]
    return recrep.load_config(*paths, overrides=args.set)


def _get_training_keywords(args: Namespace) -> dict[str, Any]:
    return {name: getattr(args, name) for name in (*_INPUT_OPTIONS, "ngpu", "nj")} | get_import_keywords(args)
