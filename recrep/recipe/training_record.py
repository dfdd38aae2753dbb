"""Saves, beside each model that a recipe trains, a record of all the data that went into it."""

from pathlib import Path

from recrep.datadir.directory import TEXT_TABLES, DataDir
from recrep.datadir.overlap import TRAINING_RECORD_FILE, TrainingRecord, check_untrained_audio
from recrep.io.atomic_output import compute_file_digest
from recrep.io.records import load_record, save_record
from recrep.models.metadata import WEIGHTS_FILE, read_metadata
from recrep.recipe.fingerprint import Fingerprints
from recrep.tasks.registry import get_task


def read_training_record(model_directory: Path) -> TrainingRecord | None:
    """Return the record of a model, or None if it has none or was retrained outside a recipe since."""
    record_path = model_directory / TRAINING_RECORD_FILE
    if not (record_path.is_file() and (model_directory / WEIGHTS_FILE).is_file()):
        return None
    record = load_record(record_path, TrainingRecord)
    return record if record.weights_digest == compute_file_digest(model_directory / WEIGHTS_FILE) else None


def save_training_record(model_directory: Path, train: str, unlabelled: str | None, init: str | None) -> None:
    """Record the data directories `train` and `unlabelled`, and the data of the model `init`."""
    task = get_task(read_metadata(model_directory).config.task)
    if not task.is_speech_model:
        return
    fingerprints = Fingerprints()
    record = TrainingRecord(compute_file_digest(model_directory / WEIGHTS_FILE), initial_model=init or "")
    training_data = DataDir(train, () if task.reads_transcripts else TEXT_TABLES)
    record.add_data(training_data, fingerprints.get_file_digest)
    record.transcribed_utterances = sum(map(bool, training_data.tables.get("text", {}).values()))
    if unlabelled:
        record.add_data(DataDir(unlabelled, TEXT_TABLES), fingerprints.get_file_digest)
    if init:
        record.add_record(read_training_record(Path(init)) or TrainingRecord(is_complete=False))
    save_record(model_directory / TRAINING_RECORD_FILE, record)


def check_unseen_by_model(model_directory: Path, held_out_directories: list[Path]) -> None:
    """Raise RecrepError if the record of `model_directory` has audio of one of `held_out_directories`."""
    record = read_training_record(model_directory)
    if record is not None:
        for directory in held_out_directories:
            check_untrained_audio(record, model_directory, DataDir(directory))
