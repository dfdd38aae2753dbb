"""Beam search with one beam and one word 3-gram, on one core, against pyctcdecode and flashlight-text.

The input is synthetic: noisy log-probabilities of letters.
"""

import logging
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import peers
from timing import Row, compare_times
from workloads import SMALL_UTTERANCE_COUNT, generate_sentences

from recrep.config.schema import TokensConfig
from recrep.data.tokens import BLANK, Tokenizer, build_tokenizer
from recrep.decoding.ctc_decoder import CtcDecoder
from recrep.decoding.ngram import estimate_ngram
from recrep.decoding.prefix_beam_search import ScoreWeights
from recrep.io.arpa import ArpaModel, write_arpa
from recrep.scoring.wer import compute_error_rate

BEAM, LM_WEIGHT, WORD_BONUS = 24, 0.8, 2.0  # In nats.
SIZES = {"small": SMALL_UTTERANCE_COUNT, "large": 500}

Decode = Callable[[np.ndarray], list[str]]


def run_benchmark(corpus: Path | None, work_directory: Path) -> Iterator[Row]:
    """Yield the timings, with temporary files in `work_directory`. `corpus` is not read."""
    peers.install_peers("pyctcdecode", "flashlight-text")
    text = generate_sentences(20_000, 10)
    lm, tokenizer = estimate_ngram(text, 3), build_tokenizer(TokensConfig(), text, {})
    write_arpa(path := work_directory / "lm.arpa", lm)
    decoders = {
        "recrep": _build_recrep_decoder(tokenizer, lm),
        "pyctcdecode": _build_pyctcdecode(tokenizer, lm, path),
        "flashlight-text": _build_flashlight_decoder(tokenizer, lm, path),
    }
    for size, count in SIZES.items():
        references, rng, hypotheses = generate_sentences(count, 10, seed=1), np.random.default_rng(0), {}
        log_probs = [_generate_log_probs(tokenizer.encode(words), len(tokenizer.symbols), rng) for words in references]

        def run_decoder(name: str, log_probs: list[np.ndarray] = log_probs, hypotheses: dict = hypotheses) -> None:
            hypotheses[name] = list(map(decoders[name], log_probs))

        recrep_workload, *others = (partial(run_decoder, name) for name in decoders)
        for row in compare_times("", size, recrep_workload, {other.args[0]: other for other in others}):
            rates = (
                compute_error_rate(zip(references, hypotheses[name], strict=True), False)
                for name in ("recrep", row.peer)
            )
            yield row._replace(case="beam {}, WER {:.2f} against {:.2f}".format(BEAM, *rates))


def _generate_log_probs(tokens: list[int], size: int, rng: np.random.Generator) -> np.ndarray:
    path = [step for token in tokens for step in (token, *[BLANK] * rng.integers(1, 3))]
    logits = rng.normal(0, 1.5, (len(path), size))
    logits[np.arange(len(path)), path] += rng.normal(11, 3.5, len(path))
    return (logits - np.logaddexp.reduce(logits, 1, keepdims=True)).astype(np.float32)


def _build_recrep_decoder(tokenizer: Tokenizer, lm: ArpaModel) -> Decode:
    decoder = CtcDecoder(tokenizer, lm, lexicon={word: [] for word in lm.words[3:]})
    return lambda log_probs: (
        next(decoder.iterate_hypotheses(log_probs, ScoreWeights(LM_WEIGHT, WORD_BONUS, 0), BEAM)).words
    )


def _build_pyctcdecode(tokenizer: Tokenizer, lm: ArpaModel, path: Path) -> Decode:
    from pyctcdecode import build_ctcdecoder

    logging.getLogger("pyctcdecode").setLevel(logging.ERROR)
    decoder = build_ctcdecoder(["", "?", *tokenizer.symbols[2:]], str(path), lm.words[3:], LM_WEIGHT, WORD_BONUS)
    return lambda log_probs: decoder.decode(log_probs, BEAM).split()


def _build_flashlight_decoder(tokenizer: Tokenizer, lm: ArpaModel, path: Path) -> Decode:
    from flashlight.lib.text import decoder as flashlight
    from flashlight.lib.text.decoder.kenlm import KenLM
    from flashlight.lib.text.dictionary import Dictionary

    words, (space,), size = Dictionary(lm.words), tokenizer.space_ids, len(tokenizer.symbols)
    model, trie = KenLM(str(path), words), flashlight.Trie(size, space)
    for word_id, word in enumerate(lm.words[3:], 3):
        trie.insert([*tokenizer.encode([word]), space], word_id, model.score(model.start(False), word_id)[1])
    trie.smear(flashlight.SmearingMode.MAX)
    options = flashlight.LexiconDecoderOptions(
        BEAM, size, 25.0, LM_WEIGHT * math.log(10), WORD_BONUS, -math.inf, 0.0, True, flashlight.CriterionType.CTC
    )
    decoder = flashlight.LexiconDecoder(options, trie, model, space, BLANK, 2, [], False)
    end = np.where(np.arange(size) == space, 0, -30).astype(np.float32)  # Its words end with a space.

    def decode_utterance(log_probs: np.ndarray) -> list[str]:
        log_probs = np.vstack([log_probs, end])
        return [
            lm.words[word] for word in decoder.decode(log_probs.ctypes.data, *log_probs.shape)[0].words if word >= 0
        ]

    return decode_utterance
