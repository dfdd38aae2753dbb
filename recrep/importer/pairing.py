"""Pairs the recordings of a corpus with their transcript files, by name and by ELAN's media links."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from recrep.errors import ErrorCollector
from recrep.importer.identifiers import fold_name, get_qualified_id, sanitize_name
from recrep.importer.media_files import get_format_rank, is_recording, is_video
from recrep.importer.sidecars import TEXT_SUFFIXES
from recrep.importer.subtitles import SUBTITLE_SUFFIXES
from recrep.importer.tiers import ANNOTATION_SUFFIXES
from recrep.io.annotations import get_annotation_stem
from recrep.io.elan import list_linked_media

# Of several transcripts of one recording, the one whose suffix comes first is used.
SIDECAR_SUFFIXES = (*ANNOTATION_SUFFIXES, *TEXT_SUFFIXES, *SUBTITLE_SUFFIXES)


class Pairing(NamedTuple):
    """The result of `pair_files`."""

    sidecars: dict[Path, list[Path]]  # Each recording's transcript files, in order of precedence.
    unused: dict[Path, str]  # The other files, each with the reason.


class _RecordingIndex:
    """Looks recordings up by the names under which transcript files refer to them."""

    def __init__(self, representatives: dict[Path, Path], root_directory: Path) -> None:
        """`representatives` maps each audio or video file to the file that is imported for it."""
        self._by_path: dict[Path, Path] = {}
        self._by_folded_path: dict[str, Path] = {}
        self._by_output_name: dict[str, Path] = {}
        self._by_stem: dict[str, set[Path]] = defaultdict(set)
        self._directories = {file.parent for file in representatives}
        for file, recording in representatives.items():
            for path in (file, file.with_suffix("")):
                self._by_path[path] = recording
                self._by_folded_path[fold_name(path)] = recording
            self._by_stem[fold_name(file.stem)].add(recording)
            for recording_id in (sanitize_name(file.stem), get_qualified_id(file, root_directory)):
                self._by_output_name[f"{file.parent}/{get_annotation_stem(recording_id)}"] = recording

    def find_by_path(self, path: Path) -> Path | None:
        """Return the recording at `path`, which may lack the suffix."""
        return self._by_path.get(path) or self._by_folded_path.get(fold_name(path))

    def find_by_output_name(self, sidecar: Path) -> Path | None:
        """Return the recording beside `sidecar` whose drafts or alignments would have its name."""
        return self._by_output_name.get(str(sidecar.with_suffix("")))

    def find_linked(self, elan_file: Path, errors: ErrorCollector) -> list[Path]:
        """Return the recordings that `elan_file` links to, with audio before video."""
        linked = []
        with errors.catch_error():
            for paths in list_linked_media(elan_file):
                # The recording may have been converted to another format since it was linked.
                variants = [*paths, *(path.parent / path.stem for path in paths)]
                recording = next(filter(None, map(self.find_by_path, variants)), None)
                linked += [recording] if recording else self._find_elsewhere(paths, elan_file)
        return sorted(dict.fromkeys(linked), key=is_video)

    def _find_elsewhere(self, paths: list[Path], elan_file: Path) -> list[Path]:
        """Follow a link that is outdated, or that leaves the corpus."""
        namesakes = {recording for path in paths for recording in self._by_stem.get(fold_name(path.stem), ())}
        existing = [path for path in paths if is_recording(path) and os.path.isfile(path)]
        if existing and existing[0] == paths[0]:
            return existing[:1]
        # Where ELAN files lie among recordings, a namesake in another directory is another speaker's.
        if len(namesakes) == 1 and elan_file.parent not in self._directories:
            return list(namesakes)
        return existing[:1]


def pair_files(
    files: Iterable[Path], listed: Collection[Path], root_directory: Path, errors: ErrorCollector
) -> Pairing:
    """Find the recordings among `files`, and their transcripts. Those in `listed` are named by a listing."""
    files = list(files)
    representatives = _choose_representatives([file for file in files if is_recording(file)], listed)
    sidecars: dict[Path, list[Path]] = {recording: [] for recording in representatives.values()}
    unused = {}
    for file in files:
        if file in representatives and file not in sidecars:
            unused[file] = f"is another format of {representatives[file].name}"
        elif file not in sidecars and file not in listed and file.suffix.lower() not in SIDECAR_SUFFIXES:
            unused[file] = "is neither audio nor a transcript"

    index = _RecordingIndex(representatives, root_directory)
    transcript_files = [file for file in files if file.suffix.lower() in SIDECAR_SUFFIXES]
    # A file that has the name of recrep's output holds the tiers of the original too, so it comes first.
    transcript_files.sort(key=lambda file: _get_precedence(file, index))
    companions: dict[Path, Path] = {}
    for file in transcript_files:
        recording = index.find_by_path(file.with_suffix("")) or index.find_by_output_name(file)
        linked = index.find_linked(file, errors if recording is None else ErrorCollector()) if _is_elan(file) else []
        if linked and (recording is None or (is_video(recording) and not is_video(linked[0]))):
            recording = linked[0]
        if recording is None:
            unused[file] = "has no audio of that name beside it"
            continue
        sidecars.setdefault(recording, []).append(file)
        companions |= {other: recording for other in linked if other != recording and is_video(other)}
    for video, recording in companions.items():
        if sidecars.get(video) == [] and video not in listed:
            del sidecars[video]
            unused[video] = f"is the video of {recording.name}"
    return Pairing(sidecars, unused)


def _is_elan(file: Path) -> bool:
    return file.suffix.lower() == ".eaf"


def _get_precedence(file: Path, index: _RecordingIndex) -> tuple[int, bool, bool]:
    has_own_name = index.find_by_path(file.with_suffix("")) is not None
    return SIDECAR_SUFFIXES.index(file.suffix.lower()), index.find_by_output_name(file) is None, has_own_name


def _choose_representatives(recordings: list[Path], listed: Collection[Path]) -> dict[Path, Path]:
    """Map each file to the best one of its name in its directory, such as `a.wav` for `a.mp3` and `a.mp4`."""
    groups = defaultdict(list)
    for file in recordings:
        groups[file.with_suffix("")].append(file)
    representatives: dict[Path, Path] = {}
    for group in groups.values():
        best = min(group, key=lambda file: (file not in listed, get_format_rank(file)))
        representatives |= {file: file if file in listed else best for file in group}
    return representatives
