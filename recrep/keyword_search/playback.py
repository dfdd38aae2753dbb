"""Finds or makes, for each recording, a file in which a browser seeks accurately."""

import logging
from contextlib import suppress
from pathlib import Path

import soundfile

from recrep.audio.reader import AudioReader
from recrep.datadir.directory import DataDir
from recrep.errors import RecrepError
from recrep.features.extractor import resample_signal
from recrep.keyword_search.index import AUDIO_DIRECTORY

log = logging.getLogger(__name__)

_PLAYABLE_SUFFIXES = (".wav", ".flac")
_PLAYABLE_FORMATS = ("WAV", "WAVEX", "FLAC")
_PLAYABLE_SUBTYPES = ("PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT")
_COPY_RATE = 16000
_BLOCK_SECONDS = 10
_INT16_SCALE = 32768


def prepare_playback(data: DataDir, index_directory: Path) -> dict[str, str]:
    """Return the path of a playable file for each recording of `data` whose audio can be read.

    It is the absolute path of the original if that is plain WAV or FLAC. Any other recording is copied as Ogg Vorbis,
    and its path is relative to `index_directory`.
    """
    if "wav.scp" not in data.tables:
        return {}
    channels = {span.recording: span.channel for span in data.spans.values()}
    audio_paths = {}
    errors = []
    for number, (recording_id, channel) in enumerate(channels.items()):
        original_path = data.get_original_path(recording_id)
        if original_path and _is_playable(original_path):
            audio_paths[recording_id] = str(original_path)
            continue
        copy_path = f"{AUDIO_DIRECTORY}/{number}.ogg"
        try:
            _write_copy(data.tables["wav.scp"][recording_id], channel, index_directory / copy_path)
            audio_paths[recording_id] = copy_path
        except RecrepError as error:  # Features may outlast their audio.
            errors.append(error)
    if errors:
        log.warning("the hits in %d recordings cannot be played: %s", len(errors), errors[0])
    return audio_paths


def _is_playable(path: Path) -> bool:
    if path.suffix.lower() in _PLAYABLE_SUFFIXES:
        with suppress(soundfile.LibsndfileError):
            info = soundfile.info(path)
            return info.format in _PLAYABLE_FORMATS and info.subtype in _PLAYABLE_SUBTYPES
    return False


def _write_copy(source: str, channel: int | None, path: Path) -> None:
    with AudioReader(source) as audio:
        audio.get_sample_range(0, None, channel or 0)  # Checks that the channel exists.
        path.parent.mkdir(exist_ok=True)
        block_samples = _BLOCK_SECONDS * audio.rate
        with soundfile.SoundFile(path, "w", _COPY_RATE, 1, "VORBIS", format="OGG") as copy:
            for start in range(0, audio.num_samples, block_samples):
                samples = audio.read(start, min(start + block_samples, audio.num_samples), channel)
                copy.write(resample_signal(samples, audio.rate, _COPY_RATE) / _INT16_SCALE)
