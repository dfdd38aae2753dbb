"""Splits an imported corpus into the sets of egs/own."""

import logging
from collections import defaultdict
from collections.abc import Mapping
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from recrep.datadir.directory import TEXT_TABLES, DataDir, Tables
from recrep.datadir.overlap import TrainingRecord, find_repeated_audio, find_shared_audio, overlaps_any
from recrep.datadir.transcript_lines import TranscriptLine
from recrep.errors import RecrepError, format_truncated_list
from recrep.recipe.held_out import (
    HELD_OUT_SETS,
    HeldOutRecord,
    draw_held_out,
    is_user_supplied,
    load_held_out,
    read_existing_set,
)

log = logging.getLogger(__name__)

MIN_UTTERANCES = 20  # With a transcript, to train a recogniser.
_MIN_ADAPTATION_UTTERANCES = 5  # The same, to adapt one.


class CorpusSplit(NamedTuple):
    """The sets of a corpus. With too few transcripts, `heard` is the only one.

    `heard` is the audio to pretrain on, and `untranscribed` the audio to draft. `unlabelled` is the part of that
    which may be trained on, and is present only if it is a proper part.
    """

    sets: dict[str, Tables]
    seconds: dict[str, float]  # Of each set.
    held_out: HeldOutRecord
    unlabelled_set: str = ""  # The name of the untranscribed set to train on, if there is one.
    untimed_seconds: float = 0.0  # Of the recordings that can be trained on once their lines are aligned.
    untimed_lines: tuple[TranscriptLine, ...] = ()


def split_corpus(
    data: DataDir,
    lines: Mapping[str, list[TranscriptLine]],
    sets_directory: Path,
    initial_record: TrainingRecord | None = None,
) -> CorpusSplit:
    """Split `data`, keeping the dev and test audio that `sets_directory` has from an earlier run.

    `lines` holds the untimed transcripts, by recording id. `initial_record` describes the model that will be
    adapted, if any; its audio is not drawn for dev or test.
    """
    text: Mapping[str, str] = data.tables.get("text", {})
    held_out = load_held_out(sets_directory)
    copies = held_out.follow_recordings(data)
    transcribed_ids = [key for key in data.utterances if text.get(key)]
    untimed_ids = [key for key in data.utterances if not text.get(key) and data.spans[key].recording in lines]
    _draw_missing_sets(held_out, data, transcribed_ids, untimed_ids, sets_directory, initial_record)
    if not all(map(held_out.has_set, HELD_OUT_SETS)):
        return _build_split(data, {"heard": data.utterances}, HeldOutRecord())

    sets = {name: held_out.select_utterances(name, data, transcribed_ids) for name in HELD_OUT_SETS}
    _check_held_out_sets(sets, held_out, sets_directory)
    held_out_recordings = held_out.recordings | copies
    held_out_ids = {*sets["dev"], *sets["test"]}
    held_out_speakers = {data.utt2spk[key] for key in held_out_ids}
    held_out_speakers -= _list_training_speakers(data, set(transcribed_ids) - held_out_ids, sets_directory)

    def is_trainable(utterance_id: str) -> bool:
        span = data.spans[utterance_id]
        recording = held_out_recordings.get(span.recording)
        has_held_out_audio = recording is not None and overlaps_any(span, chain(*recording.spans.values()))
        return not (
            has_held_out_audio or data.utt2spk[utterance_id] in held_out_speakers or utterance_id in held_out_ids
        )

    untranscribed_ids = [key for key in data.utterances if not text.get(key) and data.spans[key].recording not in lines]
    sets["train"] = list(filter(is_trainable, transcribed_ids))
    sets["heard"] = list(filter(is_trainable, data.utterances))
    sets["untranscribed"] = untranscribed_ids
    unlabelled_ids = list(filter(is_trainable, untranscribed_ids))
    unlabelled_set = "untranscribed" if unlabelled_ids == untranscribed_ids else "unlabelled"
    sets[unlabelled_set] = unlabelled_ids
    if not sets["train"]:
        raise RecrepError(f"{data.path}: no transcribed utterance is left to train on, beside dev and test.")

    unused_ids = [key for key in [*transcribed_ids, *untimed_ids] if not (is_trainable(key) or key in held_out_ids)]
    if unused_ids:
        log.warning(
            "%.1f minutes with transcripts are not trained on, because dev or test has their speaker or part of their "
            "audio: %s. A new --work directory chooses dev and test anew.",
            sum(map(data.get_utterance_duration, unused_ids)) / 60,
            format_truncated_list(unused_ids),
        )
    ids_to_align = list(filter(is_trainable, untimed_ids))
    recordings_to_align = dict.fromkeys(data.spans[key].recording for key in ids_to_align)
    return _build_split(data, sets, held_out)._replace(
        unlabelled_set=unlabelled_set if unlabelled_ids else "",
        untimed_seconds=sum(map(data.get_utterance_duration, ids_to_align)),
        untimed_lines=tuple(line for recording_id in recordings_to_align for line in lines[recording_id]),
    )


def _draw_missing_sets(
    held_out: HeldOutRecord,
    data: DataDir,
    transcribed_ids: list[str],
    untimed_ids: list[str],
    sets_directory: Path,
    initial_record: TrainingRecord | None,
) -> None:
    """Add the sets that `held_out` lacks, from audio that no recogniser has been trained on."""
    missing_sets = [name for name in HELD_OUT_SETS if not held_out.has_set(name)]
    min_utterances = MIN_UTTERANCES if initial_record is None else _MIN_ADAPTATION_UTTERANCES
    if not missing_sets or len(transcribed_ids) < min_utterances:
        return
    excluded_ids = find_repeated_audio(data)
    for set_name in ("train", *HELD_OUT_SETS):
        if (existing := read_existing_set(sets_directory / set_name)) is not None:
            excluded_ids.update(find_shared_audio(existing, data))
    if initial_record is not None:
        excluded_ids.update(initial_record.find_trained_utterances(data))
    untimed_seconds: dict[str, float] = defaultdict(float)
    for utterance_id in untimed_ids:
        untimed_seconds[data.utt2spk[utterance_id]] += data.get_utterance_duration(utterance_id)
    drawn_sets = draw_held_out(data, transcribed_ids, excluded_ids, untimed_seconds)
    if all(drawn_sets):
        for set_name, utterance_ids in zip(missing_sets, drawn_sets, strict=False):
            held_out.define_set(set_name, data, utterance_ids)


def _check_held_out_sets(sets: Mapping[str, list[str]], held_out: HeldOutRecord, sets_directory: Path) -> None:
    """Raise RecrepError if dev or test has vanished from the corpus, and warn if a part of it has."""
    for set_name, utterance_ids in sets.items():
        if is_user_supplied(sets_directory / set_name):
            continue
        if not utterance_ids:
            recording_ids = [key for key, recording in held_out.recordings.items() if set_name in recording.spans]
            raise RecrepError(
                f"{sets_directory / set_name}: the corpus has no transcript for any of this set's audio, in "
                f"{format_truncated_list(recording_ids)}. Restore it, or choose another directory with --work."
            )
        previous = read_existing_set(sets_directory / set_name)
        if previous is not None and len(utterance_ids) != len(previous.utterances):
            log.warning(
                "%s: has %d utterances, not %d as before, because its annotations or recordings have changed",
                previous.path,
                len(utterance_ids),
                len(previous.utterances),
            )


def _list_training_speakers(data: DataDir, other_ids: set[str], sets_directory: Path) -> set[str]:
    """Return the speakers who are not held out as a whole. `other_ids` are the transcribed ids outside dev and test.

    They are those of the audio that was trained on before, under their present names. If there is no earlier
    training set, dev and test have just been drawn, and they are the speakers of `other_ids`.
    """
    previous = read_existing_set(sets_directory / "train")
    if previous is None:
        return {data.utt2spk[key] for key in other_ids}
    trained_spans = defaultdict(list)
    for span in previous.spans.values():
        trained_spans[span.recording].append(span)
    trained_ids = [key for key in other_ids if overlaps_any(data.spans[key], trained_spans[data.spans[key].recording])]
    return {*previous.utt2spk.values(), *(data.utt2spk[key] for key in trained_ids)}


def _build_split(data: DataDir, sets: Mapping[str, list[str]], held_out: HeldOutRecord) -> CorpusSplit:
    """Return the tables and durations of the non-empty `sets`."""
    split = CorpusSplit({}, {}, held_out)
    for set_name, utterance_ids in sets.items():
        if utterance_ids:
            has_text = set_name in ("train", *HELD_OUT_SETS)
            split.sets[set_name] = data.subset_tables(utterance_ids, without=() if has_text else TEXT_TABLES)
            split.seconds[set_name] = sum(map(data.get_utterance_duration, utterance_ids))
    return split
