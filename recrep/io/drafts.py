"""Tells the tiers that recrep generated from the user's, and the drafts that the user checked from the rest.

Beside each tier of drafts, a baseline tier holds a copy of the model's text. Both are ordinary tiers, so ELAN and Praat
preserve them. A draft counts as checked if its words differ from the baseline, or if it has the check mark. Drafts of
recrep 0.3.0 have no baseline tier, and are compared with the tier of word times.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from recrep.io.ctm import Segment
from recrep.io.text import split_words
from recrep.io.tier import SegmentIndex, Tier

DRAFT_TIER = "draft"
WORDS_TIER = "words"
BASELINE_SUFFIX = " (model)"
OWN_SUFFIX = " (recrep)"  # Of a generated tier whose usual name the user has taken.
CHECK_MARK = "+"

_GENERATED_NAME = re.compile(
    r"(?P<base>(?:.+ - )?(?P<content>draft|words|phones|lines|units)(?: [0-9]+)?)"
    r"(?P<own> \(recrep\))?(?P<version> \([0-9]+\))?"
)
_MAX_SHIFT = 5.0  # Seconds by which a draft without a baseline tier may have been moved away from its words.


class DraftReview(NamedTuple):
    """The annotations of one tier of drafts."""

    checked: list[Segment]  # Without the check mark.
    unchecked: list[Segment]


def classify_tiers(tiers: Sequence[Tier]) -> dict[str, str]:
    """Map the name of each generated tier to its content: draft, baseline, words, phones, lines or units.

    The user's tiers are left out. A usual name alone is no evidence, since users have tiers named `words` too.
    """
    names = {tier.name for tier in tiers}
    contents = {}
    for name in names:
        if name.endswith(BASELINE_SUFFIX) and name.startswith(DRAFT_TIER):
            contents[name] = "baseline"
            if name.removesuffix(BASELINE_SUFFIX) in names:
                contents[name.removesuffix(BASELINE_SUFFIX)] = "draft"
    has_baseline = bool(contents)
    matches = [match for name in names - contents.keys() if (match := _GENERATED_NAME.fullmatch(name))]
    user_names = {match["base"] for match in matches if match["own"]}
    user_names |= {name.removesuffix(OWN_SUFFIX) for name in contents if name.endswith(OWN_SUFFIX)}
    matches = [match for match in matches if match[0] not in user_names]
    present = {match["content"] for match in matches}
    has_evidence = has_baseline or ("words" in present and len(present - {"units"}) > 1)
    for match in matches:
        if match["own"] or has_evidence or match["content"] == "units":
            contents[match[0]] = match["content"]
    return contents


def find_draft_words_tier(tiers: Sequence[Tier]) -> Tier | None:
    """Return the tier with the word times of the drafts. That of an alignment has a tier of phones beside it."""
    contents = classify_tiers(tiers)
    for tier in reversed(tiers):
        is_plain = tier.name.partition(" (")[0] == WORDS_TIER
        if is_plain and tier.name in contents and tier.name.replace(WORDS_TIER, "phones") not in contents:
            return tier
    return None


def find_baseline(tier: Tier, tiers: Sequence[Tier]) -> Tier | None:
    """Return the baseline of `tier`. If a tier of drafts was renamed, its baseline applies to any tier."""
    names = {other.name for other in tiers}
    baselines = [other for other in tiers if other.name.endswith(BASELINE_SUFFIX) and other.name.startswith(DRAFT_TIER)]
    own = [other for other in baselines if other.name == tier.name + BASELINE_SUFFIX]
    orphaned = [other for other in baselines if other.name.removesuffix(BASELINE_SUFFIX) not in names]
    return next(iter(own + orphaned), None)


def review_drafts(tier: Tier, tiers: Sequence[Tier]) -> DraftReview:
    """Divide the annotations of `tier`, which is one of `tiers`. All those of a user's own tier count as checked."""
    segments = [segment for segment in tier.segments if segment.label]
    contents = classify_tiers(tiers)
    baseline = find_baseline(tier, tiers)
    if baseline is not None:
        model_segments = baseline.segments
        unchanged = _find_unchanged(segments, model_segments)
    elif contents.get(tier.name) == "draft":
        model_segments = [word for other in tiers if contents.get(other.name) == "words" for word in other.segments]
        unchanged = _find_unchanged_by_words(segments, model_segments)
    elif tier.name == DRAFT_TIER:
        model_segments, unchanged = [], set()
    else:
        return DraftReview(segments, [])
    model_words = {word for segment in model_segments for word in split_words(segment.label)}
    review = DraftReview([], [])
    for segment in segments:
        if segment in unchanged:
            review.unchecked.append(segment)
        elif label := _remove_check_mark(segment.label, model_words):
            review.checked.append(segment._replace(label=label))
    return review


def _remove_check_mark(label: str, model_words: set[str]) -> str:
    """Remove the mark from either end. Some orthographies have it as a letter, so it must not be part of a word."""
    words = split_words(label)
    for index in (0, -1):
        stem = words[index].strip(CHECK_MARK)
        if words[index] not in model_words and (not stem or stem in model_words):
            words[index] = stem
    return " ".join(word for word in words if word)


def _list_words(segments: Sequence[Segment]) -> list[str]:
    return [word for segment in segments for word in split_words(segment.label)]


def _find_runs(words: list[str], sequence: list[str]) -> list[int]:
    """Return each index at which `sequence` contains `words` contiguously."""
    return [index for index in range(len(sequence)) if sequence[index : index + len(words)] == words]


def _find_unchanged(segments: list[Segment], baseline: list[Segment]) -> set[Segment]:
    """Return the `segments` that only repeat `baseline`, although they may have been moved, split or merged."""
    baseline_index = SegmentIndex(baseline)
    segment_index = SegmentIndex(segments)
    displaced_texts = set()  # Of drafts that are no longer where the model put them.
    for draft in baseline:
        overlapping = segment_index.find_overlapping(draft.start, draft.end)
        if all(split_words(segment.label) != split_words(draft.label) for segment in overlapping):
            displaced_texts.add(tuple(split_words(draft.label)))
    return {
        segment
        for segment in segments
        if tuple(split_words(segment.label)) in displaced_texts
        or _is_excerpt(segment, baseline_index.find_overlapping(segment.start, segment.end), segment_index)
    }


def _is_excerpt(segment: Segment, drafts: list[Segment], segment_index: SegmentIndex) -> bool:
    """Return whether `segment` is a run of the words of `drafts`, from which no word was deleted at either end.

    Words that are missing at one end were split off, and not deleted, if another annotation lies there.
    """
    words = split_words(segment.label)
    owners = [draft for draft in drafts for _ in split_words(draft.label)]
    for first in _find_runs(words, _list_words(drafts)):
        last = first + len(words) - 1
        starts_draft = first == 0 or owners[first - 1] is not owners[first]
        ends_draft = last == len(owners) - 1 or owners[last + 1] is not owners[last]
        has_previous = owners[first].start < segment.start and bool(
            segment_index.find_overlapping(owners[first].start, segment.start)
        )
        has_next = segment.end < owners[last].end and bool(
            segment_index.find_overlapping(segment.end, owners[last].end)
        )
        if (starts_draft or has_previous) and (ends_draft or has_next):
            return True
    return False


def _find_unchanged_by_words(segments: list[Segment], model_words: list[Segment]) -> set[Segment]:
    """Return the `segments` that only repeat `model_words`, each of which is one word with its times."""
    word_index = SegmentIndex(model_words)
    boundaries = {segment.start for segment in segments} & {segment.end for segment in segments}
    unchanged = set()
    for segment in segments:
        words = split_words(segment.label)
        covered = _list_words(word_index.find_centered(segment.start, segment.end))
        nearby = _list_words(word_index.find_overlapping(segment.start - _MAX_SHIFT, segment.end + _MAX_SHIFT))
        may_be_split = segment.start in boundaries or segment.end in boundaries
        has_deletion = len(words) < len(covered) and bool(_find_runs(words, covered)) and not may_be_split
        if _find_runs(words, nearby) and not has_deletion:
            unchanged.add(segment)
    return unchanged
