"""The commands that score hypotheses against references."""

import json
from argparse import Namespace
from typing import Any

import recrep
from recrep.cli.parser import Parser


def add_score_commands(parser: Parser) -> None:
    """Register the commands of this module as subcommands of `parser`."""
    score = parser.add_command("score", "Score against a reference.")

    summary = "Word, character or phone error rate."
    wer = score.add_command("wer", summary, _run_score_wer, ref="a Kaldi text file", hyp="a Kaldi text file")
    wer.add_option("unit", "word (default), char or phone", "UNIT", choices=("word", "char", "phone"), default="word")
    wer.add_option("spaces", "count spaces as characters")
    _add_text_options(wer)
    wer.add_option("lexicon", "turns the words of REF into phones", "FILE")
    wer.add_option("utt2spk", "speakers (default: the utt2spk beside REF)", "FILE")
    wer.add_option("train", "the training set: refuses shared audio, counts shared speakers and sentences", "DATA")
    wer.add_option("details", "gets aligned errors by utterance and totals by speaker", "DIR")
    wer.add_jobs_option()

    summary = "Error rates with bootstrap intervals, and the change from each system to the next."
    compare = score.add_command("compare", summary, _run_score_compare, ref="a Kaldi text file")
    hypothesis_help = "a Kaldi text file; or those of several runs of a system, joined by commas"
    compare.add_argument("hyp", nargs="+", metavar="HYP", help=hypothesis_help)
    compare.add_option("unit", "word (default) or char", "UNIT", choices=("word", "char"), default="word")
    _add_text_options(compare)

    summary = "Compare discovered units with phones."
    units = score.add_command("units", summary, _run_score_units, ref="a CTM file of phones", hyp="a CTM file of units")
    units.add_option("details", "gets the scores and a plot of units by phones", "DIR")

    summary = "Precision, recall and F1 of chunks or entities."
    hypothesis_help = "a CoNLL file with the same words"
    spans = score.add_command("spans", summary, _run_score_spans, ref="a CoNLL file", hyp=hypothesis_help)
    spans.add_option("details", "gets the scores", "DIR")

    summary = "How well features discriminate phones, within and across speakers."
    data_help = "a data directory with features"
    abx = score.add_command("abx", summary, _run_score_abx, ref="a CTM file of phones", hyp=data_help)

    for command in (wer, compare, units, spans, abx):
        command.add_option("json", "print JSON")


def _add_text_options(parser: Parser) -> None:
    parser.add_option("graphemes", "with --unit char: letters of several code points, one on each line", "FILE")
    parser.add_option("keep-text", "count the punctuation and capitals of REF, even if HYP has none")


def _run_score_wer(args: Namespace) -> None:
    from recrep.scoring.details import write_details

    score = recrep.score_wer(
        args.ref,
        args.hyp,
        args.unit,
        args.lexicon,
        args.utt2spk,
        args.train,
        args.spaces,
        args.nj,
        graphemes=args.graphemes,
        normalize=not args.keep_text,
    )
    if args.details:
        write_details(score, args.details)
    _print_score(score, args)


def _run_score_compare(args: Namespace) -> None:
    systems = [runs.split(",") for runs in args.hyp]
    comparison = recrep.compare_systems(
        args.ref, systems, args.unit, graphemes=args.graphemes, normalize=not args.keep_text
    )
    _print_score(comparison, args)


def _run_score_units(args: Namespace) -> None:
    score = recrep.score_units(args.ref, args.hyp)
    if args.details:
        from recrep.scoring.unit_details import write_unit_details

        write_unit_details(score, args.details)
    _print_score(score, args)


def _run_score_spans(args: Namespace) -> None:
    from recrep.scoring.details import write_span_details

    score = recrep.score_spans(args.ref, args.hyp)
    if args.details:
        write_span_details(score, args.details)
    _print_score(score, args)


def _run_score_abx(args: Namespace) -> None:
    _print_score(recrep.score_abx(args.ref, args.hyp), args)


def _print_score(score: Any, args: Namespace) -> None:
    print(json.dumps(score.as_dict(), indent=2) if args.json else score)
