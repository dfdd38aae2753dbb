"""Chooses the tiers of ELAN files and TextGrids that hold transcripts, and finds their speakers."""

import re
import unicodedata
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from recrep.errors import ErrorCollector, RecrepError, format_truncated_list
from recrep.importer.transcript_entry import TranscriptEntry
from recrep.io.drafts import classify_tiers, find_draft_words_tier, review_drafts
from recrep.io.elan import read_elan
from recrep.io.textgrid import TextGridDocument
from recrep.io.tier import Tier

ANNOTATION_SUFFIXES = (".eaf", ".textgrid")

# Toolbox's and ELAN's `tx@Ann`, the Montreal Forced Aligner's `Ann - words`, and FLEx's `Ann_phrase-txt-xyz`.
_SPEAKER_IN_NAME = re.compile(r".+@(?!unknown$)(.+)|(.+) - (?:words|phones|lines)|(.+)_(?:phrase|word)-txt-.+")
_CONTENT_WORD = re.compile(
    r"(?:transcri|translat|ortho|phon|utt|sentence|phrase|segment|annotat|correct)\w*"
    r"|(?:text|word|line|draft|note|comment|tier)s?|txt?|orth|trs|ft|ref|ipa|gloss|default|speech|main|final|[0-9]+",
    re.IGNORECASE,
)


class TierContents(NamedTuple):
    """What one annotation file contributes to the transcript of its recording."""

    entries: list[TranscriptEntry]  # The user's own annotations.
    drafts: list[TranscriptEntry]  # Those that the user has not checked have no text.
    speaker: str  # The file's only participant, if it has exactly one.
    unused_tiers: list[str]  # Tiers of word or phone times, if the file has nothing else.


class TierSelector:
    """Applies the `--tier` patterns to the files of one corpus, and remembers what they matched."""

    def __init__(self, patterns: Sequence[str], encoding: str) -> None:
        self._patterns = [unicodedata.normalize("NFC", pattern) for pattern in patterns]
        self._encoding = encoding
        self._matched_patterns: set[str] = set()
        self._tier_names: dict[str, None] = {}
        self._speakers_by_tier: dict[str, str] = {}
        self._draft_dependents: set[tuple[Path, str]] = set()  # Recording and tier name.

    def read_file(self, path: Path, audio: Path) -> TierContents:
        """Read the annotation file `path` of the recording `audio`."""
        if path.suffix.lower() == ".eaf":
            tiers = read_elan(path, audio.name)
        else:
            tiers = TextGridDocument(path, self._encoding).list_tiers()
        self._tier_names |= dict.fromkeys(tier.name for tier in tiers)
        contents = classify_tiers(tiers)
        draft_tiers = [tier for tier in tiers if contents.get(tier.name) == "draft"]
        selected = self._select_tiers(path, audio, tiers, contents)
        self._register_speaker_tiers(selected, audio)

        entries = []
        drafts = []
        for tier in [*selected, *draft_tiers]:
            is_draft = contents.get(tier.name) == "draft"
            template = TranscriptEntry("", f"{path}, tier {tier.name!r}", _get_speaker(tier), is_draft=is_draft)
            review = review_drafts(tier, tiers)
            checked = [template._replace(text=text, times=(start, end)) for start, end, text in review.checked]
            drafts += [template._replace(times=(start, end), is_draft=True) for start, end, _ in review.unchecked]
            if is_draft:
                drafts += checked
            else:
                entries += [entry._replace(tier_name=tier.name) for entry in checked]
        participants = {_get_speaker(tier) for tier in selected or tiers} - {""}
        speaker = participants.pop() if len(participants) == 1 else ""
        unused_tiers = [tier.name for tier in tiers if tier.segments and contents.get(tier.name) in ("words", "phones")]
        return TierContents(entries, drafts, speaker, [] if selected or draft_tiers else unused_tiers)

    def get_tier_speaker(self, tier_name: str) -> str:
        """Return the speaker that `tier_name` names, or an empty string. Call this after all files have been read."""
        return self._speakers_by_tier.get(tier_name, "")

    def check_patterns(self, source: Path, errors: ErrorCollector) -> None:
        """Add an error for each pattern that matched no tier in any file of the corpus `source`."""
        names = format_truncated_list(map(repr, self._tier_names), 20)
        hint = f"The tiers are {names}." if names else "No ELAN file or TextGrid with tiers belongs to a recording."
        for pattern in self._patterns:
            if pattern not in self._matched_patterns:
                errors.add_message(f"{source}: --tier {pattern!r} matches no tier. {hint}")

    def _select_tiers(self, path: Path, audio: Path, tiers: list[Tier], contents: dict[str, str]) -> list[Tier]:
        """Return the tiers with the user's transcript. Drafts are always read, and are never among them."""
        draft_names = {name for name, content in contents.items() if content in ("draft", "baseline")}
        words_tier = find_draft_words_tier(tiers)
        if draft_names and words_tier:
            draft_names.add(words_tier.name)
        # A tier that depends on the drafts, such as their translation, is no transcript unless it is chosen.
        # Nor is its copy in the recording's TextGrid, which records no dependencies.
        self._draft_dependents |= {(audio, tier.name) for tier in tiers if tier.parent in draft_names}
        own_tiers = [tier for tier in tiers if tier.name not in contents and tier.segments]
        filled = [tier for tier in own_tiers if (audio, tier.name) not in self._draft_dependents]
        aligned_lines = [tier for tier in tiers if contents.get(tier.name) == "lines"]
        choices = ", ".join(repr(tier.name) for tier in filled)
        if not self._patterns:
            if len(filled) > 1:
                raise RecrepError(f"{path}: has text on several tiers. Choose with --tier from {choices}.")
            return filled or [tier for tier in aligned_lines if not tier.name.endswith(")")]

        selected_names = set()
        for pattern in self._patterns:
            names = _match_pattern(pattern, [tier.name for tier in tiers])
            if names:
                self._matched_patterns.add(pattern)
            selected_names |= {name for name in names if name not in contents} or names - draft_names
        if filled and not selected_names:
            requested = " or ".join(map(repr, self._patterns))
            raise RecrepError(f"{path}: has no tier {requested}. Choose with --tier from {choices}.")
        return [tier for tier in tiers if tier.name in selected_names]

    def _register_speaker_tiers(self, selected: list[Tier], audio: Path) -> None:
        """A tier is named for a speaker if it is chosen beside another such tier, or if the recording's path agrees."""
        speakers = {tier.name: speaker for tier in selected if (speaker := _remove_content_words(tier.name))}
        if len(set(speakers.values())) > 1:
            self._speakers_by_tier |= speakers
        elif len(self._patterns) > 1:
            path_words = {audio.parent.name.casefold(), *re.split(r"[\W_]+", audio.stem.casefold())}
            self._speakers_by_tier |= {name: who for name, who in speakers.items() if who.casefold() in path_words}


def _match_pattern(pattern: str, names: list[str]) -> set[str]:
    """Return the `names` that equal `pattern`, or else those that match it as a shell-style pattern."""
    composed = {name: unicodedata.normalize("NFC", name) for name in names}
    exact = {name for name in names if composed[name] == pattern}
    return exact or {name for name in names if fnmatchcase(composed[name], pattern)}


def _get_speaker(tier: Tier) -> str:
    if tier.participant:
        return tier.participant
    match = _SPEAKER_IN_NAME.fullmatch(tier.name)
    return "".join(match.groups("")).strip() if match else ""


def _remove_content_words(tier_name: str) -> str:
    """Return what remains of `tier_name` without the words that describe a tier's content, such as "transcription"."""
    words = re.split(r"[\s_-]+", tier_name.strip())
    if all(_CONTENT_WORD.fullmatch(word) for word in words):
        return ""
    remaining = [word for word in words if word.isdecimal() or not _CONTENT_WORD.fullmatch(word)]
    return tier_name if remaining == words else " ".join(remaining)
