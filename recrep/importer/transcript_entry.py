"""The entry that every reader of transcripts returns."""

from enum import StrEnum
from typing import NamedTuple


class SpeakerSource(StrEnum):
    """How a speaker was determined. The values are those of the table `spk2source`."""

    LISTING = "listing"
    ANNOTATION = "annotation"
    DIRECTORY = "directory"
    GUESSED = "guessed"


class TranscriptEntry(NamedTuple):
    """One row of a listing, annotation of a tier, subtitle, or line of a text file."""

    text: str  # Empty for speech without a transcript.
    location: str  # File and line, for messages.
    speaker: str = ""  # Empty if the file names none.
    times: tuple[float, float] | None = None  # Start and end in seconds. The end may be infinite.
    speaker_source: SpeakerSource = SpeakerSource.ANNOTATION
    tier_name: str = ""
    is_draft: bool = False
