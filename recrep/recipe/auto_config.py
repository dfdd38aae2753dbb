"""Writes the sets of a user's own corpus, and the settings that suit their size."""

import logging
import shutil
from collections import Counter
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from recrep.config.layers import format_yaml
from recrep.corpora.corpus import Corpus
from recrep.corpora.prepare import write_corpus
from recrep.datadir.directory import DataDir
from recrep.datadir.overlap import TrainingRecord
from recrep.datadir.transcript_lines import LINES_FILE, read_transcript_lines
from recrep.errors import RecrepError
from recrep.io.atomic_output import list_user_files, read_manifest
from recrep.io.records import save_record
from recrep.io.text import split_words
from recrep.io.text_normalization import NORMALIZER_FILE
from recrep.recipe.combine import FRAME_SHIFT_FILE
from recrep.recipe.held_out import HELD_OUT_FILE, HELD_OUT_SETS, is_user_supplied, read_existing_set
from recrep.recipe.recogniser_type import HYBRID_CONFIG_FILE
from recrep.recipe.splitting import MIN_UTTERANCES, CorpusSplit, split_corpus
from recrep.recipe.training_record import read_training_record
from recrep.recipe.work_directory import ALIGNER_CONFIG_FILE, AUTO_CONFIG_FILE

log = logging.getLogger(__name__)

# If this file is beside the sets, egs/own aligns the long transcripts with its final model.
SKIP_ALIGNER_FILE = "skip_aligner"
# A separate aligner doubles the training time, so it must add at least this fraction to the training audio.
_MIN_UNTIMED_FRACTION = 0.25
# Tokens are whole words if the vocabulary is this small, and this fraction of new speech is out of vocabulary.
_MAX_WORD_VOCABULARY = 300
_MAX_OOV_RATE = 0.01
_HYBRID_EPOCHS = 34
_REFERENCE_MINUTES = 35  # The amount of speech for which the base numbers of epochs were chosen.


def make_sets(source: Path, output_directory: Path, initial_model: Path | None = None) -> None:
    """Split the imported corpus `source` into sets in `output_directory`, and write settings for them there.

    If dev and test have not been chosen yet, they avoid the audio that `initial_model` was trained on.
    """
    data = DataDir(source)
    _check_corpus_size(data, output_directory)
    lines = read_transcript_lines(source) if (source / LINES_FILE).exists() else {}
    initial_record = None if initial_model is None else read_training_record(initial_model) or TrainingRecord()
    split = split_corpus(data, lines, output_directory, initial_record)
    pretrain_epochs = _scale_epochs(3, split.seconds["heard"] / 60, min_epochs=1)
    settings: dict[str, Any] = {"sets": {"train": ""}, "pretrain": {"epochs": pretrain_epochs}}
    files = {}
    if "train" in split.sets:
        trains_aligner = split.untimed_seconds >= _MIN_UNTIMED_FRACTION * split.seconds["train"]
        settings |= _choose_recogniser_settings(data, split, trains_aligner)
        files[HYBRID_CONFIG_FILE] = format_yaml(_choose_hybrid_settings(split, trains_aligner, settings))
        if lines:
            aligner_settings = _choose_schedule(split.seconds["train"] / 60) | {"pseudo": {"rounds": 0}}
            files[ALIGNER_CONFIG_FILE] = format_yaml(aligner_settings)
        if lines and not trains_aligner:
            files[SKIP_ALIGNER_FILE] = "There is too little untimed audio to train a separate aligner for.\n"
    elif lines or any(data.tables.get("text", {"": ""}).values()):
        _warn_of_few_transcripts(len(lines))
    files[AUTO_CONFIG_FILE] = format_yaml(settings)

    output_directory.mkdir(parents=True, exist_ok=True)
    save_record(output_directory / HELD_OUT_FILE, split.held_out)
    write_corpus(Corpus(split.sets), source, output_directory, files)
    _copy_side_files(source, output_directory, split)
    for set_name in {"untranscribed", "unlabelled"} - split.sets.keys():
        _remove_obsolete_set(output_directory / set_name)


def _check_corpus_size(data: DataDir, sets_directory: Path) -> None:
    """Raise RecrepError if `data` has under half the recordings of the existing sets, as after a truncated listing."""
    previous_ids = set()
    for set_name in ("heard", *HELD_OUT_SETS):
        previous = read_existing_set(sets_directory / set_name)
        if previous is not None and not is_user_supplied(previous.path):
            previous_ids |= {span.recording for span in previous.spans.values()}
    recording_count = len({span.recording for span in data.spans.values()})
    if 2 * recording_count < len(previous_ids):
        raise RecrepError(
            f"{data.path}: the corpus has shrunk from {len(previous_ids)} to {recording_count} recordings. "
            "Restore them, or choose another directory with --work."
        )


def _warn_of_few_transcripts(long_transcript_count: int) -> None:
    message = (
        f"no recogniser will be trained: that takes at least {MIN_UTTERANCES} different utterances with a "
        "transcript, from short recordings or with times, including some that no model has been trained on."
    )
    if long_transcript_count:
        message += (
            f" The {long_transcript_count} long transcripts cannot be aligned, as there is nothing to train an "
            "aligner on."
        )
    log.warning("%s", message)


def _copy_side_files(source: Path, sets_directory: Path, split: CorpusSplit) -> None:
    """Give each set the files of the import that are not tables."""
    for set_name, tables in split.sets.items():
        if is_user_supplied(sets_directory / set_name):
            continue
        for file_name in (FRAME_SHIFT_FILE, NORMALIZER_FILE) if "text" in tables else (FRAME_SHIFT_FILE,):
            destination = sets_directory / set_name / file_name
            destination.unlink(missing_ok=True)
            if (source / file_name).is_file():
                shutil.copyfile(source / file_name, destination)


def _remove_obsolete_set(directory: Path) -> None:
    if read_manifest(directory) is not None and set(list_user_files(directory)) <= {FRAME_SHIFT_FILE}:
        shutil.rmtree(directory)


def _scale_epochs(base_epochs: int, minutes: float, min_epochs: int) -> int:
    """Return the epochs for `minutes` of speech. Less speech needs more epochs, and still takes less time."""
    epochs = round(base_epochs * (_REFERENCE_MINUTES / minutes) ** 0.7)
    return min(max(epochs, min_epochs), 6 * base_epochs)


def _choose_schedule(minutes: float) -> dict[str, Any]:
    epochs = _scale_epochs(34, minutes, min_epochs=10)
    return {
        "asr": {"epochs": epochs, "average": 2 + epochs // 10},
        "recrep": {"prior_update_epochs": 1 + 2 * epochs // 5},
    }


def _choose_recogniser_settings(data: DataDir, split: CorpusSplit, trains_aligner: bool) -> dict[str, Any]:
    transcripts = {key: split_words(line) for key, line in split.sets["train"]["text"].items()}
    minutes = split.seconds["train"] / 60
    word_counts = Counter(word for words in transcripts.values() for word in words)
    if trains_aligner:
        minutes += split.untimed_seconds / 60
        word_counts.update(word for line in split.untimed_lines for word in line.words)
    # The fraction of words that occur once estimates the out-of-vocabulary rate (Good-Turing).
    singleton_count = sum(count == 1 for count in word_counts.values())
    uses_words = len(word_counts) <= _MAX_WORD_VOCABULARY and singleton_count <= _MAX_OOV_RATE * word_counts.total()
    token_type = "word" if uses_words else "char"
    token_rates = [
        len(words if uses_words else " ".join(words)) / data.get_utterance_duration(utterance_id)
        for utterance_id, words in transcripts.items()
    ]

    settings = _choose_schedule(minutes)
    settings["sets"] = {"train": "train", "unlabelled": split.unlabelled_set}
    settings["tokens"] = {"unit": token_type}
    settings["encoder"] = {
        "strides": _choose_strides(token_rates, uses_words),
        "hidden_dim": 128 if minutes < 300 else 256,
    }
    settings["asr"]["dev_unit"] = token_type
    if not uses_words:  # On Mboshi's characters, two GRU layers learn sooner, and splicing hurts.
        settings["encoder"]["cell"] = "gru"
        settings["augment"] = {"splice": 0}
    unlabelled_ratio = split.seconds.get(split.unlabelled_set, 0) / 60 / minutes
    if unlabelled_ratio > 0.5:
        pseudo_epochs = settings["asr"]["epochs"] // 3
        settings["pseudo"] = {"rounds": 1, "epochs": pseudo_epochs, "ratio": round(min(unlabelled_ratio, 2), 2)}
        settings["semi"] = {"ratio": 0}
    else:
        settings["semi"] = {"ratio": round(max(unlabelled_ratio, 0.05), 2)}
    return settings


def _choose_hybrid_settings(split: CorpusSplit, trains_aligner: bool, ctc_settings: dict[str, Any]) -> dict[str, Any]:
    """Return what differs from the variant `hybrid` for this corpus. The tokens are those of `ctc_settings`."""
    minutes = (split.seconds["train"] + (split.untimed_seconds if trains_aligner else 0)) / 60
    epochs = _scale_epochs(_HYBRID_EPOCHS, minutes, min_epochs=8)
    uses_words = ctc_settings["tokens"]["unit"] == "word"
    first_stride = 3 if uses_words else ctc_settings["encoder"]["strides"][0]
    settings: dict[str, Any] = {
        "hybrid": {"enabled": True},
        "encoder": {"strides": [first_stride, 1, 1], "hidden_dim": 128 if minutes < 180 else 192},
        "asr": {"epochs": epochs, "batch_frames": _choose_batch_frames(minutes)},
    }
    unlabelled_ratio = split.seconds.get(split.unlabelled_set, 0) / 60 / minutes
    if unlabelled_ratio > 0.5:
        settings["pseudo"] = {"rounds": 1, "epochs": epochs // 2, "ratio": round(min(unlabelled_ratio, 3), 2)}
    return settings


def _choose_batch_frames(minutes: float) -> int:
    """Return a batch size that gives an epoch at least 40 updates, within the range that is efficient on a CPU."""
    return int(min(max(round(minutes * 6000 / 40, -2), 1200), 4800))


def _choose_strides(token_rates: list[float], uses_words: bool) -> list[int]:
    """Return the largest strides that leave room for blanks in fast speech, also when that is sped up.

    `token_rates` has the tokens per second of each utterance.
    """
    min_steps_per_second = 1.4 * np.quantile(token_rates, 0.95)
    for strides in [[2, 2, 2], [2, 2, 1], [2, 1, 1]] if uses_words else [[3, 1], [2, 1]]:
        if 100 / prod(strides) >= min_steps_per_second:
            return strides
    return [1, 1]
