"""Converts a reference with ordinary punctuation and capitals to the form of the hypotheses.

The hypotheses are never changed. They show which case and which symbols the recogniser writes, and those still count.
"""

import logging
import string
import unicodedata
from collections.abc import Collection, Mapping
from pathlib import Path

from msgspec.structs import replace

from recrep.io.text import split_words
from recrep.io.text_normalization import Case, TextNormalizer, find_uniform_case, read_normalizer

log = logging.getLogger(__name__)

_PLAIN_BYTES = (string.ascii_lowercase + string.digits + " ").encode()


def normalize_reference(path: Path, references: Mapping[str, str], hypotheses: Collection[str]) -> Mapping[str, str]:
    """Return `references`, the transcripts of the file `path` by id, in the form of the transcripts `hypotheses`.

    A warning says what was changed. The rules are those that an import stored beside `path`, or else are estimated
    from `references`.
    """
    reference_text = " ".join(references.values())
    hypothesis_text = " ".join(hypotheses)
    if not (_has_capitals_or_punctuation(reference_text) or _has_capitals_or_punctuation(hypothesis_text)):
        return references
    reference_words = set(split_words(reference_text))
    hypothesis_words = set(split_words(hypothesis_text))
    rules = read_normalizer(path.parent) or TextNormalizer.fit(references.values())

    # A symbol that starts or ends a word of the hypotheses is a letter, such as the length mark in "ka:".
    edge_symbols = {symbol for word in hypothesis_words for symbol in (word[0], word[-1]) if not symbol.isalnum()}
    rules = replace(rules, letters=rules.letters + "".join(sorted(edge_symbols)))
    strip_punctuation = _has_punctuation(reference_words, rules) and not _has_punctuation(hypothesis_words, rules)
    case: Case = "keep" if rules.case == "keep" else find_uniform_case(hypothesis_words)
    if _is_unchanged(reference_words, TextNormalizer(case)):
        case = "keep"
    if case == "keep" and not strip_punctuation:
        return references

    rules = replace(rules, case=case, strip_punctuation=strip_punctuation)
    normalized = {utterance_id: rules.normalize(text) for utterance_id, text in references.items()}
    changed_ids = [key for key, text in references.items() if split_words(text) != normalized[key].split()]
    changes = []
    if strip_punctuation:
        changes.append("removed punctuation")
    if case != "keep":
        changes.append(f"converted to {case} case")
    if changed_ids:
        log.warning(
            "%s: %s to match the hypotheses, in %d of %d lines, such as %r. --keep-text scores the text as it is.",
            path,
            " and ".join(changes),
            len(changed_ids),
            len(references),
            changed_ids[0],
        )
    return normalized


def _has_capitals_or_punctuation(text: str) -> bool:
    # Deleting the plain bytes first is ten times faster than collecting the characters of a large text.
    characters = set(text.encode().translate(None, _PLAIN_BYTES).decode())
    return any(symbol != symbol.lower() or unicodedata.category(symbol).startswith("P") for symbol in characters)


def _is_unchanged(words: Collection[str], rules: TextNormalizer) -> bool:
    return all(rules.normalize(word) == word for word in words)


def _has_punctuation(words: Collection[str], rules: TextNormalizer) -> bool:
    """Return whether `rules` strip anything from `words`. A lone hyphen is no evidence, as it may be a token."""
    return not _is_unchanged([word for word in words if word.strip("-")], replace(rules, case="keep"))
