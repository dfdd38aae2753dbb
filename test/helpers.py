"""Settings and functions that several test modules share."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

import recrep
from recrep.io.ctm import read_ctm

ROOT = Path(__file__).resolve().parents[1]
TINY_SETTINGS = [
    "encoder.hidden_dim=12",
    "recrep.z_dim=6",
    "recrep.y_dim=4",
    "recrep.decoder_dim=8",
    "recrep.prior_update_epochs=1",
    "tokens.unit=word",
    "asr.epochs=2",
    "asr.batch_frames=1500",
    "pretrain.epochs=1",
]
SMALL_UNIT_SETTINGS = [
    "task=units",
    "units.count=30",
    "units.epochs=2",
    "units.min_updates=20",
    "matched.hidden_dims=[64]",
    "matched.epochs=1",
    "matched.min_updates=60",
    "vae.hidden_dims=[32]",
    "vae.latent_dim=8",
    "vae.learning_rate=0.01",
]


def make_unit_config(*overrides):
    """Return the config of a small unit model, with `overrides` applied."""
    return recrep.load_config(overrides=[*SMALL_UNIT_SETTINGS, *overrides])


def make_tiny_config(*overrides):
    """Return the config of a tiny recogniser, with `overrides` applied."""
    return recrep.load_config(overrides=[*TINY_SETTINGS, *overrides])


def skip_unless(is_available, requirement):
    """Skip the test unless `is_available`. If RECREP_TEST_ALL is set, as in CI, fail it instead."""
    if not is_available:
        (pytest.fail if os.environ.get("RECREP_TEST_ALL") else pytest.skip)(f"needs {requirement}")


def get_shared_path(name):
    """Return the path of `name` under RECREP_SHARED, or skip the test if it does not exist."""
    path = Path(os.environ.get("RECREP_SHARED", ROOT.parent / "shared"), name)
    skip_unless(path.exists(), path)
    return path


def run_kaldi(program, *args):
    """Run Kaldi's `program` and return its standard output, or skip the test if it is not on PATH."""
    skip_unless(shutil.which(program), f"Kaldi's {program} on PATH")
    result = subprocess.run([program, *map(str, args)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def read_table_dict(path):
    """Return the Kaldi table at `path` as a dictionary, without using recrep's own parser."""
    return dict(line.partition(" ")[::2] for line in Path(path).read_text(encoding="utf-8").splitlines())


def read_scp_matrices(scp):
    """Return the matrices that the file `scp` lists, by key."""
    return {key: recrep.read_matrix(location) for key, location in read_table_dict(scp).items()}


def generate_noise(seconds=0.5, seed=0, rate=16000):
    """Return 16-bit samples of white noise."""
    return np.random.default_rng(seed).normal(0, 3000, round(seconds * rate)).astype(np.int16)


def write_files(directory, **files):
    """Write each of `files`, as text or bytes, and return `directory`. The keyword `wav_scp` names wav.scp."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (directory / name.replace("_scp", ".scp")).write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
    return directory


def write_audio_directory(directory, signals, rate=16000, **files):
    """Write a data directory with a WAV file for each of `signals`. An id's prefix before "-" is its speaker."""
    directory.mkdir(parents=True, exist_ok=True)
    for name, signal in signals.items():
        soundfile.write(directory / f"{name}.wav", signal, rate)
    tables = {
        "wav_scp": "".join(f"{name} {directory / name}.wav\n" for name in signals),
        "utt2spk": "".join(f"{name} {name.partition('-')[0]}\n" for name in signals),
    }
    return write_files(directory, **tables | files)


def copy_with_edits(source, directory, **changes):
    """Copy the tables of `source`, and replace the entries that `changes` gives, as in text={"id": "words"}."""
    shutil.copytree(source, directory, ignore=shutil.ignore_patterns(".*", "*.ark"))
    for name, lines in changes.items():
        path = directory / name.replace("_scp", ".scp")
        path.write_text("".join(f"{key} {value}\n" for key, value in (read_table_dict(path) | lines).items()))
    return directory


SMALL_RECOGNISER_SETTINGS = [
    "tokens.unit=phone",
    "search.phones_to_words=true",
    "labels={align: true, weight: 0.5, dim: 16}",
    "augment={speeds: [1], freq_masks: 0, time_masks_per_second: 0, splice: 0.2}",
    "encoder={hidden_dim: 32, strides: [4, 1], latent_layer: 1, dropout: 0}",
    "recrep={y_dim: 24, update_prior: false}",
    "asr={epochs: 25, learning_rate: 0.01, batch_frames: 600, average: 3}",
]


def train_small_recogniser(data, directory, *settings, **options):
    """Train a small recogniser with frame labels, splicing and beam search, which overfits its training set."""
    options = {"dev": data / "dev_fbank", "lexicon": data / "lexicon.txt", "ngpu": 0, "nj": 1} | options
    return recrep.train_model(
        make_tiny_config(*SMALL_RECOGNISER_SETTINGS, *settings), data / "train_fbank", directory, **options
    )


def write_joined_recording(data, path, utterance_ids, seed=0):
    """Concatenate training utterances with pauses into `path`. Return the start and end (N, 2) of each one's speech."""
    audio_paths = read_table_dict(data / "train/wav.scp")
    alignments = read_ctm(data.parent / "downloads/corpus/train/phones.ctm")
    rng = np.random.default_rng(seed)
    chunks, times = [], []
    for utterance_id in utterance_ids:
        chunks.append(rng.normal(0, 10, int(16000 * rng.uniform(0.5, 1.2))).astype(np.int16))
        offset = sum(map(len, chunks)) / 16000
        phones = [phone for phone in alignments[utterance_id] if phone.label != "sil"]
        times.append((offset + phones[0].start, offset + phones[-1].end))
        chunks.append(soundfile.read(audio_paths[utterance_id], dtype="int16")[0])
    soundfile.write(path, np.concatenate(chunks), 16000)
    return np.array(times)
