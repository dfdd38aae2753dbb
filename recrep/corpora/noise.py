"""Writes a noisy copy of a data directory, aligned with the clean one sample by sample."""

import hashlib
import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from recrep.audio.reader import encode_wav
from recrep.datadir.directory import FEATURE_TABLES, TABLE_FILES, TABLE_KEY_TYPES, DataDir, write_tables
from recrep.datadir.recordings import AudioDiagnostics, Recording, list_recordings, read_clips, split_into_shards
from recrep.errors import RecrepError
from recrep.io.atomic_output import ArtifactType, check_distinct_paths, stage_output
from recrep.runtime.process_pool import map_in_processes
from recrep.types import FloatArray, StrPath

log = logging.getLogger(__name__)

_BANDS = 6  # Each frequency band has its own amplitude envelope.
_MODULATION_HERTZ = 4  # The syllable rate, so that spectral subtraction cannot remove the noise.


def add_noise(data: StrPath, out: StrPath, snr: float = 5.0, nj: int | None = 1) -> None:
    """Copy the data directory `data` to `out`, adding modulated coloured noise `snr` dB below each utterance.

    The utterance id seeds the noise. `nj` is the number of processes.
    """
    source = DataDir(data, FEATURE_TABLES)
    output_directory = Path(out)
    check_distinct_paths(source.path, out)
    if not -100 <= snr <= 100:
        raise RecrepError(f"the signal-to-noise ratio is {snr}, but must be from -100 to 100 dB.")
    with stage_output(output_directory, ArtifactType.NOISY_AUDIO, (*TABLE_FILES, "audio")) as staging_directory:
        (staging_directory / "audio").mkdir()
        shards = list(enumerate(split_into_shards(list_recordings(source))))
        results = list(map_in_processes(partial(_mix_shard, snr, staging_directory / "audio"), shards, nj))
        audio_directory = output_directory.resolve() / "audio"
        audio_paths = {
            key: str(audio_directory / name) for file_names, _ in results for key, name in file_names.items()
        }
        diagnostics = AudioDiagnostics(shard_diagnostics for _, shard_diagnostics in results)
        diagnostics.errors.raise_if_any()
        tables = {
            name: table
            for name, table in source.subset_tables(audio_paths).items()
            if TABLE_KEY_TYPES[name] != "recording"
        }
        tables.pop("segments", None)
        write_tables(staging_directory, tables | {"wav.scp": audio_paths})
    diagnostics.log_notes()
    log.info("%s: %d utterances at %g dB", out, len(audio_paths), snr)


def _mix_shard(
    snr: float, audio_directory: Path, shard: tuple[int, Sequence[Recording]]
) -> tuple[dict[str, str], AudioDiagnostics]:
    """Write the noisy audio of one shard. Return the file name of each utterance, and the diagnostics."""
    shard_index, recordings = shard
    file_names: dict[str, str] = {}
    diagnostics = AudioDiagnostics()
    for clip in read_clips(recordings, diagnostics):
        rng = np.random.default_rng(list(hashlib.sha256(clip.utterance_id.encode()).digest()))
        mixed = clip.samples.astype(np.float64)
        if len(mixed) > 1:
            mixed += _generate_noise(len(mixed), clip.rate, rng) * mixed.std() * 10 ** (-snr / 20)
        mixed /= max(np.abs(mixed).max(initial=0) + 1, 2**15)
        file_name = file_names[clip.utterance_id] = f"{shard_index}.{len(file_names)}.wav"
        (audio_directory / file_name).write_bytes(encode_wav(mixed, clip.rate))
    return file_names, diagnostics


def _generate_noise(length: int, rate: int, rng: np.random.Generator) -> FloatArray:
    """Return `length` samples of noise with variance 1."""
    fft_size = 1 << (length - 1).bit_length()
    spectrum = np.fft.rfft(rng.standard_normal(fft_size))
    noise = np.zeros(length)
    band_position = np.sqrt(np.linspace(0, 1, len(spectrum))) * (_BANDS - 1)
    for band in range(_BANDS):
        levels = rng.normal(-0.5 * band, 0.5) + rng.normal(0, 0.7, 2 + _MODULATION_HERTZ * length // rate)
        envelope = np.exp(np.interp(np.linspace(0, len(levels) - 1, length), np.arange(len(levels)), levels))
        noise += envelope * np.fft.irfft(spectrum * np.maximum(1 - np.abs(band_position - band), 0))[:length]
    return noise / noise.std()
