"""The audio, speakers and sentences that a held-out set shares with training data."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import cache
from math import inf
from pathlib import Path

from recrep.datadir.directory import DataDir, Span
from recrep.errors import ErrorCollector, RecrepError
from recrep.io.atomic_output import compute_file_digest
from recrep.io.records import Record, load_record
from recrep.io.text import split_words

OVERLAP_TOLERANCE = 0.1  # Seconds. Adjacent segments often overlap by a little padding.
TRAINING_RECORD_FILE = ".recrep-training-data.json"
UNKNOWN_COUNT = "unknown"


class TrainingRecord(Record):
    """All the data that a model was trained on, including that of the model that it started from."""

    weights_digest: str = ""  # Of the model that this record describes.
    spans: dict[str, list[Span]] = {}  # By the digest of the audio file; by its location if it is not a file.
    speakers: list[str] = []
    sentence_digests: list[str] = []
    has_guessed_speakers: bool = False
    is_complete: bool = True  # False if an initial model had no record.
    transcribed_utterances: int = 0  # Of the model's own training set.
    initial_model: str = ""  # The path given to --init.

    def add_data(self, data: DataDir, get_file_digest: Callable[[Path], str] = compute_file_digest) -> None:
        """Add the utterances of `data`. `get_file_digest` may be a cached equivalent of `compute_file_digest`."""
        for utterance_id, audio_key in compute_audio_keys(data, get_file_digest).items():
            self.spans.setdefault(audio_key, []).append(data.spans[utterance_id])
        self.speakers = sorted({*self.speakers, *data.utt2spk.values()})
        self.sentence_digests = sorted({*self.sentence_digests, *_list_sentence_digests(data)})
        self.has_guessed_speakers |= has_guessed_speakers(data)

    def add_record(self, other: "TrainingRecord") -> None:
        """Add the data of `other`, the record of an initial model."""
        for audio_key, spans in other.spans.items():
            self.spans[audio_key] = list(dict.fromkeys([*self.spans.get(audio_key, ()), *spans]))
        self.speakers = sorted({*self.speakers, *other.speakers})
        self.sentence_digests = sorted({*self.sentence_digests, *other.sentence_digests})
        self.has_guessed_speakers |= other.has_guessed_speakers
        self.is_complete &= other.is_complete

    def find_trained_utterances(self, data: DataDir) -> list[str]:
        """Return the ids of the utterances of `data` that overlap the recorded audio."""
        return [
            utterance_id
            for utterance_id, audio_key in compute_audio_keys(data).items()
            if overlaps_any(data.spans[utterance_id], self.spans.get(audio_key, ()))
        ]


def compare_with_training(train: Path, held_out_directory: Path) -> dict[str, int | str]:
    """Return the counts of `count_shared`, and raise RecrepError if the held-out audio was trained on.

    `train` is a data directory, or a model directory in which a recipe has saved a TrainingRecord.
    """
    held_out = DataDir(held_out_directory)
    record_path = Path(train, TRAINING_RECORD_FILE)
    if not record_path.is_file():
        training_data = DataDir(train)
        check_disjoint_audio(training_data, held_out)
        return count_shared(training_data, held_out)
    record = load_record(record_path, TrainingRecord)
    check_untrained_audio(record, train, held_out)
    return _count_shared_with_record(record, held_out)


def check_untrained_audio(record: TrainingRecord, model_directory: Path, held_out: DataDir) -> None:
    """Raise RecrepError if `held_out` has audio that is in `record`, the record of `model_directory`."""
    if trained := record.find_trained_utterances(held_out):
        raise RecrepError(
            f"{held_out.utt2spk.get_location(trained[0])}: {model_directory} was trained on the audio of "
            f"{trained[0]!r} ({len(trained)} of {len(held_out.utterances)} held-out utterances). "
            "A score on it would be invalid; hold out other audio, or start from another model."
        )


def check_disjoint_audio(train: DataDir, held_out: DataDir) -> None:
    """Raise RecrepError if the two sets share a span of audio, even in a copy of a file under another name."""
    errors = ErrorCollector()
    for utterance_id, training_id in find_shared_audio(train, held_out).items():
        errors.add_message(
            f"{held_out.utt2spk.get_location(utterance_id)}: {utterance_id!r} is the same audio as {training_id!r} "
            f"in {train.path}. A score on it would be invalid; remove it from one set."
        )
    errors.raise_if_any()


def find_shared_audio(reference: DataDir, data: DataDir) -> dict[str, str]:
    """Map each utterance of `data` that shares audio with `reference` to one utterance that it overlaps there."""
    reference_sources = _get_audio_sources(reference)
    sources = _get_audio_sources(data)
    get_identity = _create_identity_function({*reference_sources.values(), *sources.values()})
    reference_ids = defaultdict(list)
    for utterance_id, source in reference_sources.items():
        reference_ids[get_identity(source)].append(utterance_id)
    shared = {}
    for utterance_id, source in sources.items():
        for reference_id in reference_ids.get(get_identity(source), ()):
            if _spans_overlap(data.spans[utterance_id], reference.spans[reference_id]):
                shared[utterance_id] = reference_id
                break
    return shared


def find_repeated_audio(data: DataDir) -> set[str]:
    """Return the utterances that share audio with another one, as in overlapping speech or a copied file."""
    sources = _get_audio_sources(data)
    get_identity = _create_identity_function(set(sources.values()))
    repeated = set[str]()
    open_utterances: dict[str, list[str]] = defaultdict(list)  # By audio identity: those that have not ended yet.
    for utterance_id in sorted(sources, key=lambda key: data.spans[key].start):
        span = data.spans[utterance_id]
        earlier_ids = open_utterances[get_identity(sources[utterance_id])]
        earlier_ids[:] = [key for key in earlier_ids if (data.spans[key].end or inf) > span.start]
        for earlier_id in earlier_ids:
            if _spans_overlap(span, data.spans[earlier_id]):
                repeated.update((utterance_id, earlier_id))
        earlier_ids.append(utterance_id)
    return repeated


def count_shared(train: DataDir, held_out: DataDir) -> dict[str, int | str]:
    """Count the held-out speakers, and the held-out utterances' sentences, that `train` has too.

    The count of speakers is UNKNOWN_COUNT if the import had to guess a speaker of either set.
    """
    record = TrainingRecord(
        speakers=list(train.utt2spk.values()),
        sentence_digests=_list_sentence_digests(train),
        has_guessed_speakers=has_guessed_speakers(train),
    )
    return _count_shared_with_record(record, held_out)


def has_guessed_speakers(data: DataDir) -> bool:
    """Return whether nothing in the imported corpus named one of the speakers of `data`."""
    return "guessed" in data.tables.get("spk2source", {}).values()


def compute_audio_keys(data: DataDir, get_file_digest: Callable[[Path], str] = compute_file_digest) -> dict[str, str]:
    """Map each utterance to the digest of its audio file, or to its scp entry if that is not a file."""
    sources = _get_audio_sources(data)
    keys = {source: get_file_digest(Path(source)) for source in set(sources.values()) if os.path.isfile(source)}
    return {utterance_id: keys.get(source, source) for utterance_id, source in sources.items()}


def compute_overlap_seconds(first: Span, second: Span) -> float:
    """Return the duration that two spans of one recording share; infinite if both run to its end."""
    if (first.channel or 0) != (second.channel or 0):
        return 0.0
    return max(min(first.end or inf, second.end or inf) - max(first.start, second.start), 0.0)


def overlaps_any(span: Span, others: Iterable[Span]) -> bool:
    """Return whether `span` overlaps one of `others`, which lie in the same audio, by more than the tolerance."""
    return any(_spans_overlap(span, other) for other in others)


def _spans_overlap(first: Span, second: Span) -> bool:
    seconds = compute_overlap_seconds(first, second)
    is_identical = (first.start, first.end) == (second.start, second.end)
    return seconds > OVERLAP_TOLERANCE or (seconds > 0 and is_identical)


def _count_shared_with_record(record: TrainingRecord, held_out: DataDir) -> dict[str, int | str]:
    if not record.is_complete:
        return {"speakers": UNKNOWN_COUNT, "sentences": UNKNOWN_COUNT}
    sentence_digests = set(record.sentence_digests)
    sentence_count = sum(digest in sentence_digests for digest in _list_sentence_digests(held_out))
    if record.has_guessed_speakers or has_guessed_speakers(held_out):
        return {"speakers": UNKNOWN_COUNT, "sentences": sentence_count}
    return {"speakers": len(set(held_out.utt2spk.values()) & set(record.speakers)), "sentences": sentence_count}


def _list_sentence_digests(data: DataDir) -> list[str]:
    """Return a digest of each non-empty transcript, so that a model directory need not hold the text."""
    sentences = (" ".join(split_words(line)) for line in data.tables.get("text", {}).values())
    return [hashlib.sha256(sentence.encode()).hexdigest()[:16] for sentence in sentences if sentence]


def _get_audio_sources(data: DataDir) -> dict[str, str]:
    """Map each utterance to its entry in wav.scp, or in feats.scp if there is no audio."""
    if "wav.scp" not in data.tables:
        return data.tables.get("feats.scp", {})
    return {utterance_id: data.tables["wav.scp"][span.recording] for utterance_id, span in data.spans.items()}


def _create_identity_function(sources: Collection[str]) -> Callable[[str], str]:
    """Return a function that gives copies of a file the same value. It reads only files of equal size."""
    sizes = {source: os.path.getsize(source) for source in sources if os.path.isfile(source)}
    size_counts = Counter(sizes.values())

    @cache
    def get_identity(source: str) -> str:
        may_be_copy = source in sizes and size_counts[sizes[source]] > 1
        return compute_file_digest(Path(source)) if may_be_copy else source

    return get_identity
