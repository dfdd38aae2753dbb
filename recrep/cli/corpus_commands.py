"""The commands that fetch, generate and prepare corpora."""

from argparse import Namespace

import recrep
from recrep.cli.parser import DATA_HELP, Parser, parse_positive_int


def add_corpus_commands(parser: Parser) -> None:
    """Register the commands of this module as subcommands of `parser`."""
    summary = "Fetch, unpack or link a corpus."
    parser.add_command("unpack", summary, _run_unpack, src="a directory, an archive or a URL", out="gets corpus/")

    summary = "Generate the demo's speech-like corpus."
    synthesise = parser.add_command("synthesise", summary, _run_synthesise, out="gets corpus/")
    synthesise.add_option("utterances", "for each speaker (default: 40)", "N", type=parse_positive_int, default=40)
    synthesise.add_jobs_option()

    summary = "Generate the pinwheel's points."
    parser.add_command("pinwheel", summary, _run_pinwheel, out="a new data directory, with arms.ctm")

    summary = "Turn a corpus into data directories."
    corpus_help = "a recipe's corpus, such as an4, iban or timit; or a corpus module's path, such as local/corpus.py"
    prepare = parser.add_command(
        "prepare", summary, _run_prepare, corpus=corpus_help, src="its directory", out="gets each set"
    )
    prepare.add_option("alignments", "write the corpus's phone times instead, as OUT/<set>.ctm")

    summary = "Make a noisy copy of a set."
    add_noise = parser.add_command("add-noise", summary, _run_add_noise, data=DATA_HELP, out="a new data directory")
    add_noise.add_option("snr", "the signal-to-noise ratio (default: 5)", "DB", type=float, default=5.0)
    add_noise.add_jobs_option()

    summary = "Make word vectors from a language model's static token vectors."
    model_help = "a name on the Hugging Face hub, or a directory"
    vectors = parser.add_command("vectors", summary, _run_vectors, model=model_help, out="gets vectors.txt")
    words_help = "a CoNLL file whose words need vectors; repeatable"
    vectors.add_option("words", words_help, "FILE", action="append", default=[])
    vectors.add_option("dim", "the maximum dimension (default: 256)", "N", type=parse_positive_int, default=256)


def _run_unpack(args: Namespace) -> None:
    recrep.unpack(args.src, args.out)


def _run_synthesise(args: Namespace) -> None:
    recrep.synthesise(args.out, args.utterances, args.nj)


def _run_pinwheel(args: Namespace) -> None:
    recrep.make_pinwheel(args.out)


def _run_prepare(args: Namespace) -> None:
    (recrep.prepare_alignments if args.alignments else recrep.prepare)(args.corpus, args.src, args.out)


def _run_add_noise(args: Namespace) -> None:
    recrep.add_noise(args.data, args.out, args.snr, args.nj)


def _run_vectors(args: Namespace) -> None:
    recrep.make_vectors(args.model, args.words, args.out, args.dim)
