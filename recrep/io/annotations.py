"""Writes a recording's labels for Praat and ELAN, together with the tiers of the user's own annotation file."""

import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from recrep.errors import RecrepError
from recrep.io.atomic_output import STAGING_DIRECTORY
from recrep.io.ctm import Segment
from recrep.io.drafts import (
    BASELINE_SUFFIX,
    DRAFT_TIER,
    OWN_SUFFIX,
    WORDS_TIER,
    classify_tiers,
    find_draft_words_tier,
    review_drafts,
)
from recrep.io.elan import ElanDocument
from recrep.io.textgrid import TextGridDocument
from recrep.io.tier import AnnotationDocument, SegmentIndex, Tier

log = logging.getLogger(__name__)

ANNOTATIONS_DIRECTORY = "annotations"
_ELAN_SUFFIX = ".eaf"
_TEXTGRID_SUFFIX = ".TextGrid"


def write_annotations(
    directory: Path,
    recording_id: str,
    tiers: Mapping[str, Iterable[Segment]],
    duration: float | None = None,
    audio: Path | None = None,
    elan: bool = True,
    *,
    original: Path | None = None,
) -> None:
    """Write `<recording_id>.TextGrid` into `directory`, and with `elan` also `<recording_id>.eaf`.

    `tiers` maps names to segments, which are clipped to `duration` seconds. The tier named `draft` gets a baseline
    (see `recrep.io.drafts`). Each file also has all tiers of the user's annotation file, which is `original` or lies
    beside the recording `audio`. If that file cannot be read, no file that could replace it is written.
    """
    clipped = {name: _clip_segments(segments, duration) for name, segments in tiers.items()}
    last_end = max((segment.end for segments in clipped.values() for segment in segments), default=1)
    end = round(duration or 0, 3) or last_end
    stem = get_annotation_stem(recording_id)
    documents = _open_documents(stem, original, audio, end)
    directory.mkdir(exist_ok=True)
    for suffix, document in documents.items():
        if isinstance(document, ElanDocument):
            if not elan:
                continue
            published_directory = Path(*(part for part in directory.resolve().parts if part != STAGING_DIRECTORY))
            document.link_media(audio, published_directory)
        _add_generated_tiers(document, clipped)
        document.write(directory / f"{stem}{suffix}")


def get_annotation_stem(recording_id: str) -> str:
    """Return the file name, without a suffix, of a recording's annotations. It is neither a path nor a hidden file."""
    return re.sub(r"^\.|[/%]", lambda match: f"%{ord(match[0]):02X}", recording_id)


def _find_original(stem: str, suffix: str, original: Path | None, audio: Path | None) -> Path | None:
    """Return the user's file in the format of `suffix`: `original`, or a namesake of it, of `audio` or of `stem`."""
    bases = []  # Paths without the suffix.
    if audio is not None and not (original and original.stem == stem):
        # An earlier output that the user moved beside the recording is the file that this one will replace.
        bases.append(audio.parent / stem)
    if original is not None:
        bases.append(original.with_suffix(""))
    if audio is not None:
        bases += [audio.parent / stem, audio.with_suffix(""), audio]
    spellings = [suffix, suffix.lower(), suffix.upper()]
    if original is not None and original.suffix.lower() == suffix.lower():
        spellings.insert(0, original.suffix)
    candidates = (Path(f"{base}{spelling}") for base in bases for spelling in spellings)
    return next(filter(os.path.isfile, candidates), None)


def _open_documents(
    stem: str, original: Path | None, audio: Path | None, duration: float
) -> dict[str, AnnotationDocument]:
    """Return a document for each suffix. One that has no original gets the tiers of the other format's original."""
    documents: dict[str, AnnotationDocument] = {}
    original_tiers: list[Tier] = []
    new_suffixes = []
    for suffix in (_TEXTGRID_SUFFIX, _ELAN_SUFFIX):
        path = _find_original(stem, suffix, original, audio)
        try:
            if suffix == _ELAN_SUFFIX:
                document: AnnotationDocument = ElanDocument(path, audio.name if audio else "")
            else:
                document = TextGridDocument(path, duration=duration)
            original_tiers += document.list_tiers()
        except RecrepError as error:
            log.warning("%s No %s file is written for this recording, as it would lack your tiers.", error, suffix)
            continue
        documents[suffix] = document
        if path is None:
            new_suffixes.append(suffix)
    for suffix in new_suffixes:
        for tier in original_tiers:
            segments = [segment for segment in tier.segments if segment.start < segment.end]
            for name, layer in _split_into_layers(tier.name, segments).items():
                existing_names = {existing.name for existing in documents[suffix].list_tiers()}
                documents[suffix].update_tier(_make_unique(name, existing_names), layer, participant=tier.participant)
    return documents


def _add_generated_tiers(document: AnnotationDocument, tiers: Mapping[str, list[Segment]]) -> None:
    existing = document.list_tiers(include_empty=True)
    contents = classify_tiers(existing)
    remaining = dict(tiers)
    previous_drafts = [tier for tier in existing if contents.get(tier.name) == "draft"]
    if DRAFT_TIER in tiers and previous_drafts:
        words_tier = find_draft_words_tier(existing)
        words = remaining.pop(WORDS_TIER, []) if words_tier else []
        accepted, replaced = _update_drafts(document, existing, previous_drafts, remaining.pop(DRAFT_TIER))
        if words_tier:
            _update_words(document, existing, words_tier, words, accepted, replaced)

    names = {tier.name for tier in existing}
    for tier_name, segments in remaining.items():
        for name, layer in _split_into_layers(tier_name, segments).items():
            is_user_name = name in names and name not in contents
            unique_name = _make_unique(name + OWN_SUFFIX if is_user_name else name, names)
            names.add(unique_name)
            document.update_tier(unique_name, layer)
            if tier_name == DRAFT_TIER:
                document.update_tier(unique_name + BASELINE_SUFFIX, layer)


def _index_dependents(tier: Tier, tiers: Sequence[Tier]) -> SegmentIndex:
    return SegmentIndex(segment for other in tiers if other.parent == tier.name for segment in other.segments)


def _update_drafts(
    document: AnnotationDocument, tiers: list[Tier], draft_tiers: list[Tier], new_drafts: list[Segment]
) -> tuple[list[Segment], list[Segment]]:
    """Put `new_drafts` in place of the drafts that the user has not touched. Return those added and those removed."""
    baselines = {tier.name: tier.segments for tier in tiers if tier.name.endswith(BASELINE_SUFFIX)}
    unchecked = {tier.name: review_drafts(tier, tiers).unchecked for tier in draft_tiers}
    protected = []
    for tier in draft_tiers:
        untouched = set(unchecked[tier.name])
        untouched &= set(baselines.get(tier.name + BASELINE_SUFFIX, untouched))
        dependents = _index_dependents(tier, tiers)
        for segment in tier.segments:
            if segment not in untouched or dependents.find_overlapping(segment.start, segment.end):
                protected.append(segment)
    protected_index = SegmentIndex(protected)
    accepted = [draft for draft in new_drafts if not protected_index.find_overlapping(draft.start, draft.end)]
    accepted_index = SegmentIndex(accepted)

    layers = _split_into_layers(draft_tiers[0].name, accepted)
    replaced: list[Segment] = []
    for name in dict.fromkeys([*unchecked, *layers]):
        previous = unchecked.get(name, [])
        removed = {draft for draft in previous if accepted_index.find_overlapping(draft.start, draft.end)}
        added = layers.get(name, [])
        document.update_tier(name, added, removed)
        # The new baseline is exactly the unchecked drafts, so whatever the user has checked remains checked.
        baseline = [draft for draft in previous if draft not in removed] + added
        document.update_tier(name + BASELINE_SUFFIX, baseline, baselines.get(name + BASELINE_SUFFIX, []))
        replaced += removed
    return accepted, replaced


def _update_words(
    document: AnnotationDocument,
    tiers: list[Tier],
    words_tier: Tier,
    new_words: list[Segment],
    accepted: list[Segment],
    replaced: list[Segment],
) -> None:
    """Replace the word times of the `replaced` drafts by those of the `accepted` ones."""
    old_index = SegmentIndex(words_tier.segments)
    dependents = _index_dependents(words_tier, tiers)
    stale = (word for draft in [*replaced, *accepted] for word in old_index.find_centered(draft.start, draft.end))
    removed = {word for word in stale if not dependents.find_overlapping(word.start, word.end)}
    kept_index = SegmentIndex(word for word in words_tier.segments if word not in removed)
    new_index = SegmentIndex(new_words)
    candidates = {word for draft in accepted for word in new_index.find_centered(draft.start, draft.end)}
    added = [word for word in candidates if not kept_index.find_overlapping(word.start, word.end)]
    document.update_tier(words_tier.name, _split_into_layers(WORDS_TIER, added)[WORDS_TIER], removed)


def _make_unique(name: str, existing_names: set[str]) -> str:
    unique_name = name
    version = 1
    while unique_name in existing_names:
        version += 1
        unique_name = f"{name} ({version})"
    return unique_name


def _clip_segments(segments: Iterable[Segment], duration: float | None) -> list[Segment]:
    """Round times to ELAN's milliseconds, clip them to `duration`, and drop the segments that have no length left."""
    clipped = (Segment(round(start, 3), round(min(end, duration or end), 3), label) for start, end, label in segments)
    return [segment for segment in clipped if segment.start < segment.end]


def _split_into_layers(name: str, segments: Iterable[Segment]) -> dict[str, list[Segment]]:
    """Move segments that overlap, as when two people speak at once, to further tiers: `name 2`, `name 3` and so on."""
    layers: list[list[Segment]] = [[]]
    for segment in sorted(segments):
        free_layer = next((layer for layer in layers if not layer or layer[-1].end <= segment.start), None)
        if free_layer is None:
            layers.append([segment])
        else:
            free_layer.append(segment)
    return {name if number == 1 else f"{name} {number}": layer for number, layer in enumerate(layers, 1)}
