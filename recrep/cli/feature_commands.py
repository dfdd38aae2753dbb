"""The command that computes acoustic features."""

from argparse import Namespace

import recrep
from recrep.cli.parser import DATA_HELP, Parser
from recrep.errors import RecrepError


def add_feature_commands(parser: Parser) -> None:
    """Register the commands of this module as subcommands of `parser`."""
    features = parser.add_command(
        "features",
        "Compute features. Also takes Kaldi's options, as --name=value.",
        _run_features,
        kind="fbank, mfcc or pretrained",
        data=f"{DATA_HELP}, or an rspecifier of audio such as scp:wav.scp",
        out="a new data directory, or a wspecifier such as ark:-",
    )
    features.add_option("config", "a Kaldi conf file", "FILE")
    features.add_device_options()
    features.add_launcher_option()
    features.add_option("model", "for pretrained: a Whisper or wav2vec2-style model on the hub, or a directory", "NAME")
    features.add_option("layer", "for pretrained: the layer, from 0 (default: three quarters up)", "N")
    features.set_defaults(extra=[])


def _run_features(args: Namespace) -> None:
    overrides = {name: getattr(args, name) for name in ("model", "layer") if getattr(args, name) is not None}
    for option in args.extra:
        if not option.startswith("--"):
            raise RecrepError("too many arguments. Kaldi's options are written --name=value, with the equals sign.")
        name, equals_sign, value = option.removeprefix("--").partition("=")
        overrides[name] = value if equals_sign else "true"
    options = recrep.feature_options(args.kind, args.config, **overrides)
    recrep.compute_features(args.data, args.out, options, args.nj, args.ngpu, args.cmd)
