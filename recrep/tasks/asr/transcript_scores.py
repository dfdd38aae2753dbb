"""Runs a recogniser for the keyword index: posteriors of its phones or letters, and of the words of its N-best list."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from recrep.data.batches import Batch
from recrep.data.dataset import Dataset
from recrep.data.phones import PhoneSet
from recrep.data.tokens import BLANK, UNKNOWN, Tokenizer
from recrep.decoding.ctc_decoder import Hypothesis
from recrep.decoding.emissions import Emissions
from recrep.decoding.hybrid_decoder import create_hybrid_phone_set
from recrep.decoding.word_timing import compute_word_frames
from recrep.io.graphemes import GraphemeSplitter
from recrep.io.lexicon import Pronunciations, read_pronunciations
from recrep.keyword_search.phone_posteriors import compute_phone_membership
from recrep.keyword_search.transcript_scores import GAP, Alphabet, TranscriptScores, UtteranceScores, WordPosterior
from recrep.models.batch_inference import compute_batch_emissions, map_batches
from recrep.models.inference_session import InferenceSession
from recrep.models.metadata import LEXICON_FILE
from recrep.models.speech_model import SpeechModel
from recrep.tasks.asr.inference import Search, create_search
from recrep.tasks.requests import DecodingOptions
from recrep.types import FloatArray

NUM_HYPOTHESES = 40

# Returns the `posteriors` of `UtteranceScores`, given an utterance's emissions, words and number of frames.
_SymbolScorer = Callable[[Emissions, list[WordPosterior], int], FloatArray]


def compute_transcript_scores(session: InferenceSession[SpeechModel], dataset: Dataset) -> TranscriptScores:
    """Return the scores of the utterances of `dataset` that have frames."""
    alphabet, score_symbols = _create_symbol_scorer(session)
    search = create_search(session, DecodingOptions(nbest=NUM_HYPOTHESES))
    score_batch = partial(_score_batch, search, score_symbols)
    return TranscriptScores(alphabet, map_batches(score_batch, session.network, dataset, dataset.lengths))


def merge_hypotheses(
    hypotheses: Sequence[Hypothesis], log_probs: FloatArray, stride: int, num_frames: int
) -> list[WordPosterior]:
    """Return the words of `hypotheses`, which are best first. Instances of a word at the same time become one.

    A word's posterior is that of its lattice if there is one, and otherwise the total of the hypotheses that have it.
    `log_probs` (num_steps, num_tokens) are CTC's, with `stride` frames per step.
    """
    totals = np.array([hypothesis.scores[0] for hypothesis in hypotheses])
    weights = np.exp(totals - np.logaddexp.reduce(totals))
    instances: dict[str, list[WordPosterior]] = defaultdict(list)
    for rank, (hypothesis, weight) in enumerate(zip(hypotheses, weights.tolist(), strict=True)):
        for start, end, word, confidence in compute_word_frames(hypothesis, log_probs, stride, 0, num_frames):
            posterior = confidence if hypothesis.confidences else weight
            for index, instance in enumerate(instances[word]):
                if instance.start_frame <= (start + end) / 2 < instance.end_frame:
                    if not hypothesis.confidences:
                        instances[word][index] = instance._replace(posterior=instance.posterior + posterior)
                    break
            else:
                instances[word].append(WordPosterior(word, start, end, posterior, rank == 0))
    return [instance for word_instances in instances.values() for instance in word_instances]


def _create_symbol_scorer(session: InferenceSession[SpeechModel]) -> tuple[Alphabet, _SymbolScorer]:
    """Use a hybrid model's phones, CTC's tokens if they are letters or phones, or else the words' letters."""
    metadata = session.metadata
    tokenizer = metadata.tokenizer
    assert tokenizer is not None
    lexicon: Pronunciations = {word: [phones] for word, phones in tokenizer.lexicon.items()}
    if metadata.decoder_settings and metadata.decoder_settings.has_lexicon:
        lexicon |= read_pronunciations(session.model_directory / LEXICON_FILE, tokenizer.unit != "phone")
    words_are_phones = tokenizer.unit == "phone" and not any(lexicon.values())
    if metadata.adapted_dim:
        names_letters = create_hybrid_phone_set(metadata.phones, lexicon, tokenizer.unit).pronouncer.names_letters
        membership = np.pad(compute_phone_membership(session.get_gmm().model.tying), ((0, 0), (0, 1)))  # No blank.
        return Alphabet(metadata.phones, lexicon, words_are_phones, names_letters), partial(_sum_states, membership)
    tokens = tokenizer.symbols[UNKNOWN + 1 :]
    if tokenizer.unit in ("char", "phone"):
        symbols = [token for token in tokens if token != " "]
        alphabet = Alphabet(symbols, lexicon if tokenizer.unit == "phone" else {}, words_are_phones)
        membership = _compute_token_membership(tokenizer, alphabet.create_phone_set())
        return alphabet, partial(_repeat_tokens, membership, session.network.total_stride)
    splitter = GraphemeSplitter(metadata.graphemes)
    words = tokenizer.decode(range(UNKNOWN + 1, len(tokenizer.symbols)))
    alphabet = Alphabet(sorted({letter for word in words for letter in splitter.split_word(word)}))
    return alphabet, partial(_spread_letters, alphabet.create_phone_set())


def _compute_token_membership(tokenizer: Tokenizer, phone_set: PhoneSet) -> FloatArray:
    """Return the matrix (num_tokens, num_symbols + 2) that moves each token's probability to its column."""
    columns = phone_set.ids | {" ": GAP, tokenizer.symbols[BLANK]: len(phone_set)}
    membership = np.zeros((len(tokenizer.symbols), len(phone_set) + 1), np.float32)
    for token_id, token in enumerate(tokenizer.symbols):
        if token in columns:
            membership[token_id, columns[token]] = 1
    return membership


def _sum_states(
    membership: FloatArray, emissions: Emissions, words: list[WordPosterior], num_frames: int
) -> FloatArray:
    assert emissions.frames is not None
    posteriors: FloatArray = np.exp(emissions.frames) @ membership
    return posteriors


def _repeat_tokens(
    membership: FloatArray, stride: int, emissions: Emissions, words: list[WordPosterior], num_frames: int
) -> FloatArray:
    steps = np.minimum(np.arange(num_frames) // stride, len(emissions.tokens) - 1)
    posteriors: FloatArray = (np.exp(emissions.tokens) @ membership)[steps]
    return posteriors


def _spread_letters(
    phone_set: PhoneSet, emissions: Emissions, words: list[WordPosterior], num_frames: int
) -> FloatArray:
    """Give each letter of each word an equal part of its frames, so that matching is a weighted edit distance."""
    posteriors = np.zeros((num_frames, len(phone_set) + 1), np.float32)
    for word in words:
        frames = np.arange(word.start_frame, min(word.end_frame, num_frames))
        for letter_ids in phone_set.encode_word(word.word):
            positions = np.arange(len(frames)) * len(letter_ids) // max(len(frames), 1)
            posteriors[frames, np.array(letter_ids)[positions]] += word.posterior
    posteriors[:, GAP] = (1 - posteriors.sum(axis=1)).clip(min=0)
    return posteriors


def _score_batch(
    search: Search, score_symbols: _SymbolScorer, network: SpeechModel, batch: Batch
) -> list[UtteranceScores]:
    results = []
    batch_emissions = compute_batch_emissions(network, batch)
    for (utterance_id, emissions), num_frames in zip(batch_emissions, batch.host_lengths, strict=True):
        words = merge_hypotheses(search(emissions), emissions.tokens, network.total_stride, num_frames)
        results.append(UtteranceScores(utterance_id, score_symbols(emissions, words, num_frames), words))
    return results
