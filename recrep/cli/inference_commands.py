"""The commands that apply a trained model."""

from argparse import Namespace
from typing import Any

import recrep
from recrep.cli.import_commands import add_import_options, get_import_keywords
from recrep.cli.parser import DATA_HELP, MODEL_HELP, Parser, parse_positive_int

_AUDIO_HELP = f"{DATA_HELP}, or whatever `recrep import` takes"


def add_inference_commands(parser: Parser) -> None:
    """Register the commands of this module as subcommands of `parser`."""
    _add_decode_command(parser)
    _add_extract_command(parser)
    _add_align_command(parser)
    summary = "Draw a unit model's observation and latent spaces."
    parser.add_command("draw", summary, _run_draw, model=MODEL_HELP, data=DATA_HELP, out="gets spaces.png")


def _add_decode_command(parent: Parser) -> None:
    summary = "Transcribe audio, label it with units, or tag text."
    parser = parent.add_command("decode", summary, _run_decode, model=MODEL_HELP)
    parser.add_argument("data", nargs="+", metavar="DATA", help=f"{_AUDIO_HELP}; or several audio files")
    parser.add_argument("out", metavar="OUT", help="gets text and words.ctm, units.ctm, or tags.conll")
    parser.add_option("lm", "an ARPA language model, instead of the model's own", "FILE")
    parser.add_option("lexicon", "the only words to recognise; for phone units, with their phones", "FILE")
    parser.add_option("lm-weight", "the weight of the language model", "X", type=float)
    parser.add_option("word-bonus", "the score added for each word", "X", type=float)
    parser.add_option("beam", "the number of prefixes that are kept", "N", type=parse_positive_int)
    parser.add_option("nbest", "also write the N best sentences", "N", type=parse_positive_int)
    parser.add_option("annotate", "also write TextGrid and ELAN files, as is always done for imported audio")
    parser.add_option("greedy", "no search: take the most probable token at each step")
    _add_shared_options(parser)


def _add_extract_command(parent: Parser) -> None:
    parser = parent.add_command(
        "extract",
        "Export learned features for Kaldi.",
        _run_extract,
        model=MODEL_HELP,
        data=f"{_AUDIO_HELP}; or an rspecifier of features, such as ark:- or scp:feats.scp",
        out="a new data directory, or a wspecifier such as ark:- or ark,scp:a.ark,a.scp",
    )
    layer_help = "a layer's number from 1, a latent (y or z), or labels (default: the best for a GMM)"
    parser.add_option("layer", layer_help, "L")
    parser.add_option("dim", "keep this many principal axes (default: all)", "N", type=parse_positive_int)
    parser.add_option("raw", "do not decorrelate")
    parser.add_option("paste", "put the input's columns first")
    utt2spk_help = "the speakers of an rspecifier's utterances, as ark:FILE (default: each utterance is a speaker)"
    parser.add_option("utt2spk", utt2spk_help, "RSPECIFIER")
    _add_shared_options(parser)


def _add_align_command(parent: Parser) -> None:
    parser = parent.add_command(
        "align",
        "Find the times of the words and phones of transcripts.",
        _run_align,
        model=MODEL_HELP,
        data=f"{_AUDIO_HELP}; or a directory with wav.scp and lines",
        out="gets annotations, words.ctm, phones.ctm and tables",
    )
    parser.add_option("lexicon", "pronunciations in addition to the model's", "FILE")
    parser.add_option("keep-going", "only warn of what cannot be aligned")
    add_import_options(parser)
    parser.add_device_options()


def _add_shared_options(parser: Parser) -> None:
    parser.add_option("from-audio", "compute the model's features, even if DATA has others")
    add_import_options(parser)
    parser.add_device_options()
    parser.add_launcher_option()


def _get_keywords(args: Namespace, *names: str) -> dict[str, Any]:
    """Return the options `names`, the device options and the import options as keyword arguments."""
    return {name: getattr(args, name) for name in (*names, "ngpu", "nj")} | get_import_keywords(args)


def _run_decode(args: Namespace) -> None:
    from recrep.tasks.requests import DecodingOptions

    keywords = _get_keywords(args, "annotate", "from_audio", "cmd", *DecodingOptions._fields)
    recrep.decode_data(args.model, args.data, args.out, **keywords)


def _run_extract(args: Namespace) -> None:
    keywords = _get_keywords(args, "layer", "dim", "paste", "utt2spk", "from_audio", "cmd")
    recrep.extract_features(args.model, args.data, args.out, decorrelate=not args.raw, **keywords)


def _run_align(args: Namespace) -> None:
    recrep.align_data(args.model, args.data, args.out, **_get_keywords(args, "lexicon", "keep_going"))


def _run_draw(args: Namespace) -> None:
    recrep.draw_spaces(args.model, args.data, args.out)
