"""Checks a recogniser's decoding options, and combines them with the model's own settings. It does not load torch."""

from pathlib import Path

from msgspec.structs import replace

from recrep.datadir.skipped import SKIPPED_FILE
from recrep.decoding.settings import DecoderSettings, get_untuned_hybrid_settings
from recrep.errors import RecrepError
from recrep.io.annotations import ANNOTATIONS_DIRECTORY
from recrep.models.metadata import ModelMetadata
from recrep.tasks.requests import DecodingOptions

TEXT_FILE = "text"
WORDS_CTM_FILE = "words.ctm"
NBEST_FILE = "nbest.txt"
NBEST_SCORES_FILE = "nbest.scores"
OUTPUT_FILES = (TEXT_FILE, WORDS_CTM_FILE, NBEST_FILE, NBEST_SCORES_FILE, ANNOTATIONS_DIRECTORY, SKIPPED_FILE)
MAX_BEAM = 10_000


def resolve_decoder_settings(
    model_directory: Path, metadata: ModelMetadata, options: DecodingOptions
) -> DecoderSettings | None:
    """Return the settings of the beam search, or None for greedy decoding. Invalid `options` raise RecrepError."""
    requests_search = options._replace(greedy=False) != DecodingOptions()
    if options.greedy and requests_search:
        raise RecrepError("--greedy goes with no other option of the search.")
    if options.greedy or not (metadata.decoder_settings or requests_search):
        return None
    for option, path, expected in (
        ("--lm", options.lm, "an ARPA language model"),
        ("--lexicon", options.lexicon, "a lexicon or a word list"),
    ):
        if path and (not Path(path).exists() or Path(path).is_dir()):
            raise RecrepError(f"{path}: no such file. {option} expects {expected}.")
    overrides = {"weight": options.lm_weight, "bonus": options.word_bonus, "beam": options.beam}
    given_overrides = {name: value for name, value in overrides.items() if value is not None}
    settings = replace(_get_default_settings(metadata, options), **given_overrides)
    if not (0 <= settings.weight <= 100 and abs(settings.bonus) <= 100):
        raise RecrepError(
            "--lm-weight runs from 0 to 100, and --word-bonus from -100 to 100; "
            f"got {settings.weight:g} and {settings.bonus:g}."
        )
    num_best = options.nbest or 1
    if not (1 <= settings.beam <= MAX_BEAM and 1 <= num_best <= MAX_BEAM):
        raise RecrepError(f"--beam and --nbest run from 1 to {MAX_BEAM}; got {settings.beam} and {num_best}.")
    if options.lm_weight and not (options.lm or settings.has_lm):
        raise RecrepError(f"{model_directory}: has no language model for --lm-weight. Give one with --lm.")
    return settings


def _get_default_settings(metadata: ModelMetadata, options: DecodingOptions) -> DecoderSettings:
    """Return the model's tuned settings, or untuned ones if `options` change the type of n-gram."""
    assert metadata.tokenizer is not None
    without_lm = DecoderSettings(
        has_lm=False, over_tokens=False, has_lexicon=False, weight=0.0, bonus=0.0, beam=metadata.config.search.beam
    )
    settings = metadata.decoder_settings or without_lm
    writes_words = metadata.tokenizer.unit != "phone" or settings.has_lexicon or options.lexicon is not None
    if options.lm and (not settings.has_lm or (settings.over_tokens and writes_words)):
        if metadata.adapted_dim:
            untuned = get_untuned_hybrid_settings(has_lm=True, over_tokens=not writes_words)
            return replace(untuned, has_lexicon=settings.has_lexicon, beam=settings.beam)
        return DecoderSettings(
            has_lm=True,
            over_tokens=not writes_words,
            has_lexicon=settings.has_lexicon,
            frame_weight=settings.frame_weight,
            beam=settings.beam,
        )
    if options.lexicon and settings.over_tokens:
        return replace(without_lm, frame_weight=settings.frame_weight)
    return settings
