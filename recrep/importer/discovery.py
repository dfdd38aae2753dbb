"""Finds the recordings of a corpus and reads their transcripts."""

import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from recrep.errors import ErrorCollector, RecrepError, format_truncated_list
from recrep.importer.identifiers import fold_name, list_directory_names, sanitize_name
from recrep.importer.listing import LISTING_SUFFIXES, is_listing, read_listing
from recrep.importer.media_files import AUDIO_SUFFIXES, is_recording, list_corpus_files
from recrep.importer.options import DEFAULT_OPTIONS, DataArgument, ImportOptions, check_data_argument, list_data_paths
from recrep.importer.pairing import SIDECAR_SUFFIXES, pair_files
from recrep.importer.sidecars import read_text_sidecar
from recrep.importer.subtitles import SUBTITLE_SUFFIXES, read_subtitles
from recrep.importer.tiers import ANNOTATION_SUFFIXES, TierSelector
from recrep.importer.transcript_entry import SpeakerSource, TranscriptEntry
from recrep.io.ctm import Segment
from recrep.io.tier import SegmentIndex


@dataclass
class SourceRecording:
    """A user's recording, and what the corpus says about it."""

    entries: list[TranscriptEntry] = field(default_factory=list)
    sidecars: list[Path] = field(default_factory=list)  # Its transcript files, in order of precedence.
    speaker: str = ""  # Of the speech for which no entry names one. Empty if it is unknown.
    speaker_source: SpeakerSource = SpeakerSource.GUESSED

    def get_annotation_path(self) -> Path | None:
        """Return its ELAN file or TextGrid, if it has one."""
        return next((file for file in self.sidecars if file.suffix.lower() in ANNOTATION_SUFFIXES), None)


@dataclass
class CorpusFiles:
    """The files of a corpus, by their roles."""

    root_directory: Path
    recordings: dict[Path, SourceRecording] = field(default_factory=dict)
    listings: list[Path] = field(default_factory=list)
    unused: dict[Path, str] = field(default_factory=dict)  # Other files, each with the reason.
    notes: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # Remarks, with their subjects.


def find_corpus(
    data: DataArgument, options: ImportOptions, errors: ErrorCollector, for_inference: bool = False
) -> CorpusFiles:
    """Read `data`: directories, listings or audio files. Errors in single files are added to `errors`.

    With `for_inference`, the transcripts in a directory are read only if `options` names a tier, and the files that
    lie directly in a directory are one speaker.
    """
    check_data_argument(data)
    sources = list_data_paths(data)
    reads_transcripts = not for_inference or bool(options.tier_patterns)
    corpus = _locate_files(sources, options, errors, reads_transcripts)
    if not corpus.recordings and not errors.messages:
        raise RecrepError(
            f"{format_truncated_list(sources)}: holds no audio ({', '.join(sorted(AUDIO_SUFFIXES))}), "
            "and no utt2spk as a data directory would."
        )
    if reads_transcripts:
        selector = TierSelector(options.tier_patterns, options.encoding)
        for audio, recording in corpus.recordings.items():
            with errors.catch_error():
                _read_sidecars(audio, recording, corpus, selector, options.encoding)
        selector.check_patterns(sources[0], errors)
        for recording in corpus.recordings.values():
            recording.entries = [
                entry._replace(speaker=entry.speaker or selector.get_tier_speaker(entry.tier_name))
                for entry in recording.entries
            ]

    is_one_speaker = for_inference and corpus.root_directory in {path.resolve() for path in sources}
    for audio, recording in corpus.recordings.items():
        directory_names = list_directory_names(audio, corpus.root_directory)
        if directory_names and not recording.speaker:
            recording.speaker = "/".join(directory_names)
            recording.speaker_source = SpeakerSource.DIRECTORY
        elif is_one_speaker and not recording.speaker:
            recording.speaker = corpus.root_directory.name
    return corpus


def list_source_files(source: DataArgument, options: ImportOptions = DEFAULT_OPTIONS) -> list[Path]:
    """Return the existing files that an import of `source` reads, sorted. Invalid contents raise no error."""
    sources = [path for path in list_data_paths(source) if path.exists()]
    files: list[Path] = []
    with suppress(RecrepError):
        if len(sources) == 1 and (sources[0] / "utt2spk").exists():
            from recrep.importer.kaldi_directory import list_data_directory_files  # Imports the audio libraries.

            files = list_data_directory_files(sources[0])
        elif sources:
            corpus = _locate_files(sources, options, ErrorCollector(), reads_transcripts=True)
            sidecars = [file for recording in corpus.recordings.values() for file in recording.sidecars]
            files = [*corpus.listings, *corpus.recordings, *sidecars]
    return sorted(filter(os.path.isfile, set(files)))


def _locate_files(
    sources: Sequence[Path], options: ImportOptions, errors: ErrorCollector, reads_transcripts: bool
) -> CorpusFiles:
    """Read the listings and pair the files. Without `reads_transcripts`, only a listing among `sources` is read."""
    directories = [path.resolve() for path in sources if path.is_dir()]
    named_files = [path.absolute().parent.resolve() / path.name for path in sources if not path.is_dir()]
    corpus = CorpusFiles(Path(os.path.commonpath([*directories, *(file.parent for file in named_files)])))
    files = [file for directory in directories for file in list_corpus_files(directory)]

    named_recordings = []
    for file in named_files:
        # A file with an unusual suffix is a listing when it is imported, and audio when it is decoded.
        if file.suffix.lower() in LISTING_SUFFIXES or (reads_transcripts and not is_recording(file)):
            corpus.listings.append(file)
        else:
            named_recordings.append(file)
    if reads_transcripts:
        for file in files:
            with errors.catch_error():
                if is_listing(file, options.encoding):
                    corpus.listings.append(file)
    _read_listings(corpus, options.encoding, errors)

    listings = set(corpus.listings)
    files = [file for file in files if file not in listings]
    namesakes = _list_namesake_sidecars(named_recordings)
    pairing = pair_files(
        dict.fromkeys([*files, *filter(is_recording, named_recordings), *namesakes]),
        {*corpus.recordings, *named_recordings},
        corpus.root_directory,
        errors if reads_transcripts else ErrorCollector(),
    )
    for audio in [*pairing.sidecars, *named_recordings]:
        corpus.recordings.setdefault(audio, SourceRecording()).sidecars = pairing.sidecars.get(audio, [])
    if reads_transcripts:
        corpus.unused = pairing.unused
    return corpus


def _list_namesake_sidecars(recordings: list[Path]) -> list[Path]:
    """Return the transcript files that lie beside `recordings` and have their names."""
    keys = set()
    for file in recordings:
        keys |= {fold_name(file.parent / name) for name in (file.name, file.stem, sanitize_name(file.stem))}
    neighbors = (file for directory in sorted({file.parent for file in recordings}) for file in directory.iterdir())
    return sorted(
        file
        for file in neighbors
        if file.suffix.lower() in SIDECAR_SUFFIXES and fold_name(file.with_suffix("")) in keys
    )


def _read_listings(corpus: CorpusFiles, encoding: str, errors: ErrorCollector) -> None:
    listing_paths: dict[Path, Path] = {}
    for path in corpus.listings:
        with errors.catch_error():
            listing = read_listing(path, encoding, errors)
            if listing.unused_columns:
                corpus.notes[f"columns of {path.name} that are not used"] += listing.unused_columns
            for audio, entries in listing.recordings.items():
                if listing_paths.setdefault(audio, path) != path:
                    raise RecrepError(
                        f"{listing_paths[audio]} and {path} both list {audio.name}. Name the listing to import."
                    )
                speakers = {entry.speaker for entry in entries}
                speaker = speakers.pop() if len(speakers) == 1 else ""
                source = SpeakerSource.LISTING if speaker else SpeakerSource.GUESSED
                corpus.recordings[audio] = SourceRecording(entries, speaker=speaker, speaker_source=source)


def _read_sidecars(
    audio: Path, recording: SourceRecording, corpus: CorpusFiles, selector: TierSelector, encoding: str
) -> None:
    """Take the transcript from the first file that has one, and the drafts from every annotation file."""
    transcript_source = "the listing" if any(entry.text for entry in recording.entries) else ""
    drafts: list[TranscriptEntry] = []
    alignment_error = ""
    for file in recording.sidecars:
        entries: list[TranscriptEntry] = []
        file_drafts: list[TranscriptEntry] = []
        if file.suffix.lower() in ANNOTATION_SUFFIXES:
            try:
                entries, file_drafts, speaker, unused_tiers = selector.read_file(file, audio)
            except RecrepError as error:
                if not transcript_source:
                    raise
                corpus.unused[file] = f"is passed over for {transcript_source}, and cannot be used: {error}"
                continue
            if speaker and not recording.speaker:
                recording.speaker = speaker
                recording.speaker_source = SpeakerSource.ANNOTATION
            if unused_tiers:
                choices = ", ".join(map(repr, unused_tiers))
                alignment_error = (
                    f"{file}: has only word or phone times. To use them, choose with --tier from {choices}."
                )
        elif not transcript_source and file.suffix.lower() in SUBTITLE_SUFFIXES:
            entries = read_subtitles(file, encoding)
        elif not transcript_source:
            entries = read_text_sidecar(file, audio, encoding)
        drafts += file_drafts
        if entries and not transcript_source:
            transcript_source = file.name
            recording.entries = entries
        elif not file_drafts:
            reason = f"is passed over for {transcript_source}" if transcript_source else "holds no transcript"
            corpus.unused[file] = reason
    if alignment_error and not (transcript_source or drafts):
        raise RecrepError(alignment_error)
    if drafts:
        _merge_drafts(audio, recording, drafts, corpus.notes)


def _merge_drafts(
    audio: Path, recording: SourceRecording, drafts: list[TranscriptEntry], notes: dict[str, list[str]]
) -> None:
    """Add the `drafts` for speech that has no transcript yet: first the checked ones, then the others."""
    transcript = [entry for entry in recording.entries if entry.text]
    by_tier = defaultdict(list)
    for draft in drafts:
        by_tier[not draft.text, draft.location].append(draft)
    merged = list(transcript)
    has_untimed_transcript = any(entry.times is None for entry in transcript)
    conflict_count = 0
    for key in sorted(by_tier, key=lambda key: key[0]):
        covered = SegmentIndex(Segment(*entry.times, entry.text) for entry in merged if entry.times)
        for draft in by_tier[key]:
            start, end = draft.times or (0, 0)
            overlapping = covered.find_overlapping(start, end)
            overlap = sum(min(end, other.end) - max(start, other.start) for other in overlapping)
            max_overlap = (end - start) / 2 if draft.text else 0
            if not has_untimed_transcript and overlap <= max_overlap:
                merged.append(draft)
            elif draft.text and all(other.label != draft.text for other in overlapping):
                conflict_count += 1
    if conflict_count:
        notes["have checked drafts of speech that is transcribed already; those are not used"].append(audio.name)
    if any(not entry.text for entry in merged):
        notes["have drafts that were neither changed nor marked with +; those stay untranscribed"].append(audio.name)
    if any(entry.text for entry in merged):
        recording.entries = merged
