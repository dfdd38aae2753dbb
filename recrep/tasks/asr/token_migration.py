"""Keeps the tokens of a run that began under model format 2, so that it resumes, or is found to be finished."""

from collections.abc import Callable

from msgspec.structs import replace

from recrep.data.tokens import Tokenizer, build_tokenizer
from recrep.io.graphemes import is_tag
from recrep.tasks.asr.text_resources import TextResources
from recrep.training.phases import TrainingContext


def restore_format_2_tokens(
    context: TrainingContext, text: TextResources, compute_key: Callable[[TextResources], str]
) -> TextResources:
    """Return `text` with the tokens of format 2 if the output directory holds a run with them, or else `text`."""
    stored_keys = context.read_stored_keys()
    if not stored_keys or compute_key(text) in stored_keys:
        return text
    candidate = text._replace(tokenizer=_build_format_2_tokenizer(context, text))
    return candidate if compute_key(candidate) in stored_keys else text


def _build_format_2_tokenizer(context: TrainingContext, text: TextResources) -> Tokenizer:
    """Format 2 inherited no tokens through --init, and its characters were code points."""
    config = context.config.tokens
    sentences = [words for _, words in sorted(text.transcripts["train"].items())]
    if config.unit != "char":
        return build_tokenizer(config, sentences, text.tokenizer.lexicon)
    symbols = [symbol for words in sentences for word in words for symbol in ([word] if is_tag(word) else word)]
    if any(len(words) > 1 for words in sentences):
        symbols.append(" ")
    return replace(build_tokenizer(replace(config, unit="word"), [symbols], {}), unit="char")
