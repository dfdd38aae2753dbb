"""ELAN files. Their times are milliseconds from the TIME_ORIGIN of the linked media file."""

import codecs
import mimetypes
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from recrep.errors import RecrepError
from recrep.io.ctm import Segment, check_times
from recrep.io.text import decode_text, read_bytes
from recrep.io.tier import Tier

_LINGUISTIC_TYPE = "default-lt"
_SLOT_REFERENCES = ("TIME_SLOT_REF1", "TIME_SLOT_REF2")
_MAX_DEPTH = 100  # Of the tier hierarchy. In a damaged file, references may form a cycle.
_INVALID_IN_XML = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_UNKNOWN_PARTICIPANTS = ("", "unknown", "unspecified")  # ELAN's importers write these for a missing participant.


class ElanDocument:
    """An ELAN file in memory, with times converted to seconds in one recording. It is an `AnnotationDocument`."""

    def __init__(self, path: Path | None = None, audio_name: str = "") -> None:
        """Read `path`, or start an empty document. `audio_name` is the file name of the recording."""
        self._path = path
        self._root = _create_root() if path is None else _parse_root(path)
        self._medium = _choose_medium(list(self._root.iter("MEDIA_DESCRIPTOR")), audio_name)
        origin = "0" if self._medium is None else self._medium.get("TIME_ORIGIN", "0")
        try:
            self._offset = int(float(origin))  # Milliseconds.
        except (ValueError, OverflowError):
            raise RecrepError(f"{path}: damaged: TIME_ORIGIN is {origin!r}; expected milliseconds.") from None

    def list_tiers(self, include_empty: bool = False) -> list[Tier]:
        """Return the tiers. A dependent tier inherits the times and the participant of its parent."""
        try:
            elements = {tier.attrib["TIER_ID"]: tier for tier in self._root.iter("TIER")}
            slot_times = self._get_slot_times()
            annotations = {item.attrib["ANNOTATION_ID"]: item for item in self._root.iterfind("TIER/ANNOTATION/*")}
            tiers = []
            for name, element in elements.items():
                segments = self._read_segments(element, annotations, slot_times)
                segments = sorted(segment for segment in segments if segment.label or include_empty)
                check_times(segments, self._path or name)
                tiers.append(Tier(name, _get_participant(element, elements), segments, element.get("PARENT_REF", "")))
        except (KeyError, ValueError):
            raise RecrepError(f"{self._path}: damaged, or has an annotation without times.") from None
        return tiers

    def update_tier(
        self, name: str, added: Sequence[Segment], removed: Collection[Segment] = (), participant: str = ""
    ) -> None:
        """Remove and add annotations in the independent tier `name`, which is created if it does not exist."""
        tier = next((tier for tier in self._root.iter("TIER") if tier.get("TIER_ID") == name), None)
        if tier is None:
            tier = self._create_tier(name, participant)
        slot_times = self._get_slot_times()
        removed_times = {(segment.start, segment.end) for segment in removed}
        kept = []
        for wrapper in tier:
            times = [slot_times.get(wrapper[0].get(reference, "")) for reference in _SLOT_REFERENCES]
            if tuple(times) not in removed_times:
                kept.append((times[0] or 0.0, wrapper))
        kept += self._create_annotations(added)
        tier[:] = [wrapper for _, wrapper in sorted(kept, key=lambda pair: pair[0])]

    def link_media(self, audio: Path | None, directory: Path) -> None:
        """Make the media links valid for a copy of this document in `directory`, and link `audio` if none finds it."""
        for medium in self._root.iter("MEDIA_DESCRIPTOR"):
            candidates = _list_media_paths(medium, self._path.parent) if self._path else []
            target = next(filter(os.path.isfile, candidates), None)
            if target is None and medium is self._medium:
                target = audio
            if target is not None:
                _set_media_path(medium, target, directory)
        if self._medium is None and audio is not None:
            self._medium = Element("MEDIA_DESCRIPTOR")
            self._get_section("HEADER").insert(0, self._medium)
            _set_media_path(self._medium, audio, directory)

    def write(self, path: Path) -> None:
        """Write the document to `path`, in UTF-8."""
        self._tidy_time_slots()
        ElementTree.indent(self._root)
        ElementTree.ElementTree(self._root).write(path, "UTF-8", xml_declaration=True)

    def _get_section(self, tag: str) -> Element:
        section = self._root.find(tag)
        if section is None:
            raise RecrepError(f"{self._path}: damaged: the element {tag} is missing.")
        return section

    def _get_slot_times(self) -> dict[str, float | None]:
        """Map each time slot's id to seconds in the recording, or to None if the slot is unaligned."""
        values = {slot.attrib["TIME_SLOT_ID"]: slot.get("TIME_VALUE") for slot in self._root.iter("TIME_SLOT")}
        return {key: None if value is None else (float(value) + self._offset) / 1000 for key, value in values.items()}

    def _read_segments(
        self, tier: Element, annotations: Mapping[str, Element], slot_times: Mapping[str, float | None]
    ) -> list[Segment]:
        """Join the subdivisions of one annotation, and words without times of their own, into one segment."""
        values_by_times: dict[tuple[float, float], list[str]] = defaultdict(list)
        pending_values: list[str] = []
        start = None
        for annotation in tier.iterfind("ANNOTATION/*"):
            aligned = _get_aligned_ancestor(annotation, annotations)
            first_time, last_time = (slot_times[aligned.attrib[reference]] for reference in _SLOT_REFERENCES)
            if first_time is not None:
                start = first_time
            pending_values.append(annotation.findtext("ANNOTATION_VALUE") or "")
            if last_time is not None:
                if start is None:
                    raise ValueError
                values_by_times[start, last_time] += pending_values
                pending_values = []
        return [Segment(*times, " ".join(" ".join(values).split())) for times, values in values_by_times.items()]

    def _create_tier(self, name: str, participant: str) -> Element:
        # The schema fixes the order of sections: time slots, tiers, linguistic types, and then all others.
        preceding = [self._get_section("TIME_ORDER"), *self._root.findall("TIER")][-1]
        index = list(self._root).index(preceding) + 1
        tier = Element("TIER", TIER_ID=name, LINGUISTIC_TYPE_REF=self._ensure_linguistic_type(index))
        if participant:
            tier.set("PARTICIPANT", participant)
        self._root.insert(index, tier)
        return tier

    def _ensure_linguistic_type(self, index: int) -> str:
        """Return the id of a type without constraints or a vocabulary. A new one is inserted at `index`."""
        types = {element.get("LINGUISTIC_TYPE_ID"): element for element in self._root.iter("LINGUISTIC_TYPE")}
        type_id = _LINGUISTIC_TYPE
        while type_id in types:
            attributes = types[type_id].attrib
            is_restricted = "CONSTRAINTS" in attributes or "CONTROLLED_VOCABULARY_REF" in attributes
            if not is_restricted and attributes.get("TIME_ALIGNABLE") != "false":
                return type_id
            type_id += "-recrep"
        self._root.insert(index, Element("LINGUISTIC_TYPE", LINGUISTIC_TYPE_ID=type_id, TIME_ALIGNABLE="true"))
        return type_id

    def _create_annotations(self, segments: Sequence[Segment]) -> list[tuple[float, Element]]:
        """Return the start time and a new ANNOTATION element for each segment that ends after the media offset."""
        time_order = self._get_section("TIME_ORDER")
        slot_numbers = _count_after([slot.get("TIME_SLOT_ID", "") for slot in time_order])
        annotation_ids = [item.get("ANNOTATION_ID", "") for item in self._root.iterfind("TIER/ANNOTATION/*")]
        # ELAN numbers its next annotation from this property.
        id_counters = self._root.findall("HEADER/PROPERTY[@NAME='lastUsedAnnotationId']")
        annotation_numbers = _count_after(annotation_ids + [counter.text or "" for counter in id_counters])
        wrappers = []
        for segment in segments:
            times = [max(round(1000 * time) - self._offset, 0) for time in (segment.start, segment.end)]
            if times[1] == 0:
                continue
            annotation_number = next(annotation_numbers)
            wrapper = Element("ANNOTATION")
            annotation = SubElement(wrapper, "ALIGNABLE_ANNOTATION", ANNOTATION_ID=f"a{annotation_number}")
            for reference, time in zip(_SLOT_REFERENCES, times, strict=True):
                slot_id = f"ts{next(slot_numbers)}"
                SubElement(time_order, "TIME_SLOT", TIME_SLOT_ID=slot_id, TIME_VALUE=str(time))
                annotation.set(reference, slot_id)
            SubElement(annotation, "ANNOTATION_VALUE").text = segment.label
            wrappers.append((segment.start, wrapper))
            for counter in id_counters:
                counter.text = str(annotation_number)
        return wrappers

    def _tidy_time_slots(self) -> None:
        """Drop unused slots and sort the others. An unaligned slot stays after the slot that precedes it."""
        annotations = self._root.iter("ALIGNABLE_ANNOTATION")
        used_ids = {annotation.get(reference) for annotation in annotations for reference in _SLOT_REFERENCES}
        time_order = self._get_section("TIME_ORDER")
        keyed_slots = []
        time = 0.0
        for slot in time_order:
            time = float(slot.get("TIME_VALUE", time))
            if slot.get("TIME_SLOT_ID") in used_ids:
                keyed_slots.append((time, slot))
        time_order[:] = [slot for _, slot in sorted(keyed_slots, key=lambda pair: pair[0])]


def read_elan(path: Path, audio_name: str) -> list[Tier]:
    """Return the tiers of `path`, with times in the recording whose file name is `audio_name`."""
    return ElanDocument(path, audio_name).list_tiers()


def list_linked_media(path: Path) -> list[list[Path]]:
    """Return, for each media file that `path` links to, the paths where it may be, the most specific first."""
    return [_list_media_paths(medium, path.parent) for medium in _parse_root(path).iter("MEDIA_DESCRIPTOR")]


def _create_root() -> Element:
    schema = {
        "xmlns:xsi": "http://www.w3.org/2001/XMLSchema-instance",
        "xsi:noNamespaceSchemaLocation": "http://www.mpi.nl/tools/elan/EAFv3.0.xsd",
    }
    # The date is required. A fixed one lets a rerun write the same file.
    attributes = {"AUTHOR": "recrep", "DATE": "2000-01-01T00:00:00Z", "FORMAT": "3.0", "VERSION": "3.0"}
    root = Element("ANNOTATION_DOCUMENT", schema | attributes)
    SubElement(root, "HEADER", TIME_UNITS="milliseconds")
    SubElement(root, "TIME_ORDER")
    return root


def _parse_root(path: Path) -> Element:
    content = read_bytes(path)
    # A few nested entities can expand to gigabytes. Removing the zero bytes makes the check cover UTF-16.
    if b"<!ENTITY" in content.replace(b"\0", b""):
        raise RecrepError(f"{path}: not an ELAN file: it declares XML entities.")
    # An editor that saves as UTF-16 leaves the declaration of UTF-8 in place.
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        root = ElementTree.fromstring(decode_text(content, path) if is_utf16 else content)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise RecrepError(f"{path}: not an ELAN file ({error}).") from None
    if root.tag != "ANNOTATION_DOCUMENT":
        raise RecrepError(f"{path}: not an ELAN file: its root element is {root.tag}.")
    return root


def _count_after(identifiers: Sequence[str]) -> Iterator[int]:
    """Count from one above the highest number that ends any of `identifiers`."""
    matches = (re.search(r"[0-9]{1,15}$", identifier.strip()) for identifier in identifiers)
    return count(max((int(match[0]) for match in matches if match), default=0) + 1)


def _get_aligned_ancestor(annotation: Element, annotations: Mapping[str, Element]) -> Element:
    for _ in range(_MAX_DEPTH):
        if annotation.tag != "REF_ANNOTATION":
            break
        annotation = annotations[annotation.attrib["ANNOTATION_REF"]]
    return annotation


def _get_participant(tier: Element, tiers: Mapping[str, Element]) -> str:
    for _ in range(_MAX_DEPTH):
        participant = tier.get("PARTICIPANT", "").strip()
        if participant.lower() not in _UNKNOWN_PARTICIPANTS:
            return participant
        if tier.get("PARENT_REF") not in tiers:
            break
        tier = tiers[tier.attrib["PARENT_REF"]]
    return ""


def _list_media_paths(medium: Element, directory: Path) -> list[Path]:
    """Return the paths where the file of `medium` may be, for an ELAN file in `directory`.

    ELAN does not percent-encode its URLs, but other programs do, so both readings are listed.
    """
    urls = [medium.get(attribute, "").replace("\\", "/") for attribute in ("RELATIVE_MEDIA_URL", "MEDIA_URL")]
    relative, absolute = (url.removeprefix("file:") for url in urls)
    locations = [relative.lstrip("/"), PurePosixPath(absolute).name, re.sub("^/+", "/", absolute)]
    readings = [reading for location in locations if location for reading in (location, unquote(location))]
    return list(dict.fromkeys(Path(os.path.normpath(directory / reading)) for reading in readings))


def _choose_medium(media: list[Element], audio_name: str) -> Element | None:
    """Return the descriptor whose offset applies to `audio_name`, which may have been renamed or converted since."""

    def fold_case(name: str) -> PurePosixPath:
        return PurePosixPath(unicodedata.normalize("NFC", name).casefold())

    def guess_media_type(name: str) -> str:
        return (mimetypes.guess_type(name)[0] or "audio").partition("/")[0]

    audio = fold_case(audio_name)

    def compute_similarity(medium: Element) -> tuple[bool, ...]:
        names = [fold_case(path.name) for path in _list_media_paths(medium, Path())]
        has_same_type = any(guess_media_type(name.name) == guess_media_type(audio.name) for name in names)
        has_same_stem = any(name.stem == audio.stem for name in names)
        has_same_suffix = any(name.suffix == audio.suffix for name in names)
        return audio in names, has_same_stem, has_same_type, has_same_suffix

    return max(media, key=compute_similarity, default=None)


def _set_media_path(medium: Element, target: Path, directory: Path) -> None:
    """Write the URLs as ELAN does, without percent-encoding, except for characters that XML cannot hold."""

    def escape_invalid_characters(text: str) -> str:
        return _INVALID_IN_XML.sub(lambda match: quote(os.fsencode(match[0])), text)

    relative = os.path.relpath(target, directory)
    if "MIME_TYPE" not in medium.attrib or PurePosixPath(medium.get("MEDIA_URL", "")).suffix != target.suffix:
        is_wav = target.suffix.lower() == ".wav"
        medium.set("MIME_TYPE", "audio/x-wav" if is_wav else mimetypes.guess_type(target.name)[0] or "audio/*")
    medium.set("MEDIA_URL", escape_invalid_characters(f"file://{os.path.abspath(target)}"))
    medium.set(
        "RELATIVE_MEDIA_URL", escape_invalid_characters(relative if relative.startswith("../") else f"./{relative}")
    )
