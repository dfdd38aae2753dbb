"""Graphemes: the letters of an orthography, which may consist of several code points."""

import re
import unicodedata
from collections.abc import Iterable

from recrep.errors import RecrepError
from recrep.io.text import read_lines
from recrep.types import StrPath

_TAG = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")
# Diacritics of any script, and the nukta. The dependent vowels of abugidas are sounds of their own, and stay apart.
_DIACRITICS = "\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe20-\ufe2f\u093c\u09bc\u0a3c\u0abc\u0b3c\u0cbc"
_TIE_BARS = "\u035c\u0361"
_CLUSTER = re.compile(f".(?:[{_TIE_BARS}][{_DIACRITICS}]*.|[{_DIACRITICS}])*", re.DOTALL)


class GraphemeSplitter:
    """Splits words into graphemes. A letter with its diacritics, or two letters under a tie bar, are one."""

    def __init__(self, graphemes: Iterable[str] = (), *, is_complete: bool = False) -> None:
        """Take the `graphemes` that also count as one, such as "ng". The longest that matches wins.

        With `is_complete`, they are a model's whole inventory, and a letter with diacritics that is not among them
        is split into its code points, of which the model may know some.
        """
        self._graphemes = frozenset(graphemes)
        self._max_length = max(map(len, self._graphemes), default=1)
        self._is_complete = is_complete

    def split_word(self, word: str) -> list[str]:
        """Return the graphemes of `word`, which is in NFC."""
        if is_tag(word):
            return [word]
        clusters = _CLUSTER.findall(word)
        graphemes: list[str] = []
        start = 0
        while start < len(clusters):
            end = self._find_end(clusters, start)
            grapheme = "".join(clusters[start:end])
            if self._is_complete and grapheme not in self._graphemes:
                graphemes.extend(grapheme)
            else:
                graphemes.append(grapheme)
            start = end
        return graphemes

    def _find_end(self, clusters: list[str], start: int) -> int:
        """Return the index after the longest listed grapheme at `start`, or else after one cluster."""
        for end in range(min(start + self._max_length, len(clusters)), start + 1, -1):
            if "".join(clusters[start:end]) in self._graphemes:
                return end
        return start + 1


def is_tag(word: str) -> bool:
    """Return whether `word` is a tag such as <noise> or [laugh], which is one symbol and is never spelled out."""
    return _TAG.fullmatch(word) is not None


def read_graphemes(path: StrPath) -> list[str]:
    """Return the graphemes that the file lists, one on each line, in NFC and sorted."""
    graphemes = set()
    for line_number, line in read_lines(path):
        if len(line.split()) > 1:
            raise RecrepError(f"{path}:{line_number}: expected one grapheme on each line, got {line!r}.")
        graphemes.add(unicodedata.normalize("NFC", line))
    if not graphemes:
        raise RecrepError(f"{path}: is empty; expected one grapheme, such as ng, on each line.")
    return sorted(graphemes)
