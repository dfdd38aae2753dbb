"""A synthetic language of two tones, and access to the models under test/stored that were trained on it."""

import shutil
from pathlib import Path

import numpy as np
from helpers import ROOT, read_scp_matrices, write_audio_directory, write_files

import recrep

STORED_DIRECTORY = ROOT / "test/stored"
TONE_FREQUENCIES = {"lo": 400, "hi": 2000}  # Hz.
TONE_SECONDS, PAUSE_SECONDS = 0.2, 0.15  # Durations of a word and of a pause, in seconds.
WORDS = ["hi", "lo", "lo", "hi", "lo"]
SENTENCE, TAGS = "Ann Lee saw Rome .", "B-PER I-PER O B-LOC O"
PLAIN_SETTINGS = ["augment={speeds: [1], freq_masks: 0, time_masks_per_second: 0}", "tokens.unit=word"]


def copy_stored_example(name, parent_directory):
    """Copy the oldest stored example called `name` into `parent_directory`, and return its path."""
    return shutil.copytree(STORED_DIRECTORY / "0.2" / name, parent_directory / name)


def generate_tones(words, rate=8000, seed=0):
    """Return 16-bit samples of a pause, followed by each word's tone and a pause."""
    num_samples = round(rate * (PAUSE_SECONDS + len(words) * (TONE_SECONDS + PAUSE_SECONDS)))
    signal = np.random.RandomState(seed).normal(0, 30, num_samples)
    time = np.arange(round(rate * TONE_SECONDS)) / rate
    for index, word in enumerate(words):
        start = round(rate * (PAUSE_SECONDS + index * (TONE_SECONDS + PAUSE_SECONDS)))
        signal[start : start + len(time)] += 8000 * np.sin(2 * np.pi * TONE_FREQUENCIES[word] * time)
    return signal.astype(np.int16)


def write_tone_directory(directory, transcripts, rate=8000):
    """Write a data directory with audio for `transcripts`, which maps utterance ids to lists of words."""
    signals = {key: generate_tones(words, rate, seed) for seed, (key, words) in enumerate(transcripts.items())}
    text = "".join(f"{key} {' '.join(words)}\n" for key, words in transcripts.items())
    return write_audio_directory(directory, signals, rate, text=text)


def compute_model_outputs(model_directory, work_directory):
    """Return a model's labels for WORDS or SENTENCE, and the mean and standard deviation of each exported feature."""
    name = model_directory.name
    output_directory = work_directory / f"{name}_out"
    if name.startswith("tagger"):
        text = write_files(work_directory, words=SENTENCE.replace(" ", "\n")) / "words"
        tags = recrep.decode_data(model_directory, text, output_directory, ngpu=0, nj=1)["1"]
        return {"labels": tags, "features": []}
    data = write_tone_directory(work_directory / "new", {"a": WORDS})
    labels = ""
    if not name.startswith("pretrained"):
        labels = recrep.decode_data(model_directory, data, output_directory, ngpu=0, nj=1)["a"]
    recrep.extract_features(model_directory, data, output_directory / "export", ngpu=0, nj=1)
    features = read_scp_matrices(output_directory / "export/feats.scp")["a"].astype(float)
    return {"labels": labels, "features": np.r_[features.mean(0), features.std(0)].round(5).tolist()}


def resume_stored_training(output_directory="unfinished"):
    """Run the training that wrote the stored checkpoint. Only its initial weights are random."""
    encoder = "encoder={hidden_dim: 2, strides: [2], latent_layer: 1, dropout: 0}"
    return _train_on_stored_features(output_directory, encoder, "recrep.enabled=false")


def resume_stored_prior_training(output_directory="unfinished_prior"):
    """Run the training that wrote the stored checkpoint with a +P prior, which is updated every second epoch."""
    encoder = "encoder={hidden_dim: 2, strides: [2], latent_layer: 1, dropout: 0}"
    latents = "recrep={z_dim: 2, y_dim: 2, decoder_dim: 0, prior_update_epochs: 2, alpha: 0.5, beta: 1}"
    return _train_on_stored_features(output_directory, encoder, latents)


def _train_on_stored_features(output_directory, *settings):
    overrides = [*PLAIN_SETTINGS, *settings, "asr={epochs: 4, learning_rate: 0.05}", "search.lm=none"]
    return recrep.train_model(recrep.load_config(overrides=overrides), Path("features"), output_directory, ngpu=0, nj=1)
