"""Make a set of examples: `PYTHONPATH=test python test/stored/make.py test/stored/RELEASE`.

Add a set when a stored format changes. The older sets stand for users' files, so an example that exists is never
made again: running this script on an existing set, with that set's release, only adds the missing examples.
"""

import contextlib
import json
import os
import random
import shlex
import shutil
import sys
from pathlib import Path
from unittest import mock

import torch
from helpers import write_files
from stored_model_fixtures import (
    PLAIN_SETTINGS,
    SENTENCE,
    TAGS,
    WORDS,
    compute_model_outputs,
    resume_stored_prior_training,
    resume_stored_training,
    write_tone_directory,
)

import recrep
from recrep.cli.main import main

STAGING_DIRECTORY = Path("scratch")
AUDIO, VIEW, TAGGED = STAGING_DIRECTORY / "audio", STAGING_DIRECTORY / "view", STAGING_DIRECTORY / "tagged"
FEATURES = "features={kind: fbank, sample_frequency: 8000, num_mel_bins: 4, dither: 0}"
LATENTS = "recrep={z_dim: 2, y_dim: 4, decoder_dim: 0, update_prior: false}"
SPEECH = [*PLAIN_SETTINGS, FEATURES, LATENTS, "encoder={hidden_dim: 4, strides: [3], latent_layer: 1, dropout: 0}"]
ASR = [*SPEECH, "asr={epochs: 12, learning_rate: 0.05, batch_frames: 300}", "search={lm: word, word_order: 2}"]
SHORT_ASR = [*ASR, "asr.epochs=4"]
PRETRAIN = [*SPEECH, "task=pretrain", "pretrain={epochs: 1, learning_rate: 0.02, batch_frames: 600}"]
UNITS = ["task=units", FEATURES, "units={count: 4, states: 2, delta_order: 0, epochs: 1, min_updates: 20}"]
TAGGER = [
    "task=tagger",
    LATENTS,
    "encoder={cell: gru, hidden_dim: 3, strides: [1], latent_layer: 1, dropout: 0}",
    "tagger={epochs: 3, batch_words: 20, learning_rate: 0.03, char_dim: 2, char_hidden_dim: 2, crf: true}",
]
# For each model: its training data, its settings and its other inputs. Together they have every weight key.
MODELS = {
    "recogniser": (AUDIO, ASR, {}),
    "units": (
        AUDIO,
        [*UNITS, "matched={hidden_dims: [8], context: 1, match_context: 1, epochs: 1, learning_rate: 0.02}"],
        {},
    ),
    "tagger": (TAGGED, TAGGER, {"embeddings": STAGING_DIRECTORY / "vectors"}),
    "pretrained": (AUDIO, [*PRETRAIN, "recrep={decoder_dim: 3, connections: forward}"], {}),
    "pretrained_window": (AUDIO, [*PRETRAIN, "encoder={window: 3, window_dims: [4, 3]}"], {}),
    "pretrained_view": (
        AUDIO,
        [*PRETRAIN, "recrep.connections=both", "view={enabled: true, hidden_dim: 2}"],
        {"view": VIEW},
    ),
    "recogniser_labels": (
        AUDIO,
        [
            *SHORT_ASR,
            "tokens.unit=phone",
            "search.phones_to_words=true",
            "labels={align: true, dim: 3}",
            "encoder={input_dim: 3, strides: [3, 1]}",
        ],
        {"lexicon": STAGING_DIRECTORY / "lexicon"},
    ),
    "recogniser_pieces": (AUDIO, [*SHORT_ASR, "tokens={unit: sentencepiece, vocab_size: 12}"], {}),
    "recogniser_hybrid": (AUDIO, [*ASR, "hybrid.enabled=true", "recrep.enabled=false", "labels.dim=3"], {}),
    "units_vae": (
        AUDIO,
        [*UNITS, "units={source: recrep, encoder: vae, covariance: full}", "vae={hidden_dims: [4], latent_dim: 2}"],
        {"init": "recogniser_labels"},
    ),
    "tagger_words": (
        TAGGED,
        [*TAGGER, "tagger={word_dim: 2, epochs: 1}", "recrep.decoder_dim=2", "encoder.strides=[1, 1]"],
        {"embeddings": STAGING_DIRECTORY / "vectors"},
    ),
}


def write_training_data():
    rng = random.Random(0)
    transcripts = {}
    for index in range(40):
        words = ["lo", "hi", *rng.choices(["lo", "hi"], k=index % 4)]
        transcripts[f"s{index}"] = rng.sample(words, len(words))
    write_tone_directory(AUDIO, transcripts)
    options = recrep.feature_options("fbank", sample_frequency=8000, num_mel_bins=3, dither=0)
    recrep.compute_features(AUDIO, VIEW, options, 1)
    rows = "".join(f"{word} {tag}\n" for word, tag in zip(SENTENCE.split(), TAGS.split(), strict=True))
    vectors = "".join(f"{word} {index % 2} {index % 3}\n" for index, word in enumerate(SENTENCE.split()))
    write_files(STAGING_DIRECTORY, tagged=f"{rows}\n" * 200, vectors=vectors, lexicon="lo L\nhi H\n")


def make_model(name):
    """Train the model called `name`, and return its outputs."""
    data, settings, inputs = MODELS[name]
    recrep.train_model(recrep.load_config(overrides=settings), data, name, ngpu=0, nj=1, **inputs)
    return compute_model_outputs(Path(name), STAGING_DIRECTORY)


def make_features():
    """Store the checkpoints' training features, since a checkpoint is tied to their exact bytes."""
    options = recrep.feature_options("fbank", sample_frequency=8000, num_mel_bins=3, frame_shift=50, dither=0)
    directory = STAGING_DIRECTORY / "fbank"
    recrep.compute_features(write_tone_directory(STAGING_DIRECTORY / "one", {"a": WORDS}), directory, options, 1)
    names = "feats.1.ark", "feats.scp", "features.json", "text", "utt2spk"
    files = {name: (directory / name).read_bytes().replace(bytes(directory.resolve()), b"features") for name in names}
    write_files(Path("features"), **files)


def make_checkpoint(run_training, num_epochs):
    """Interrupt `run_training` after `num_epochs` epochs of one step each. Return an uninterrupted run's history."""
    ctc_loss = torch.nn.functional.ctc_loss

    def compute_loss_or_interrupt(*args, **kwargs):
        if patched_loss.call_count > num_epochs:
            raise KeyboardInterrupt
        return ctc_loss(*args, **kwargs)

    patched_loss = mock.Mock(side_effect=compute_loss_or_interrupt)
    with mock.patch("torch.nn.functional.ctc_loss", patched_loss), contextlib.suppress(KeyboardInterrupt):
        run_training()
    return run_training(STAGING_DIRECTORY / f"uninterrupted{num_epochs}").training.history


def make_stamp():
    write_files(Path("said"), ref="a lo hi hi\n", hyp="a lo hi\n")
    main(shlex.split("recipe step --stage 1 recrep score wer said/ref said/hyp --details exp/score"))


def make_missing_examples():
    """Add the examples that the current directory lacks, and their expected outputs to answers.json."""
    expected_file = Path("answers.json")
    expected = json.loads(expected_file.read_text()) if expected_file.exists() else {}
    write_training_data()
    for name in MODELS:
        if name not in expected:
            expected[name] = make_model(name)
    if "history" not in expected:
        make_features()
        expected["history"] = make_checkpoint(resume_stored_training, 1)
        make_stamp()
    if "history_prior" not in expected:
        expected["history_prior"] = make_checkpoint(resume_stored_prior_training, 2)
    expected_file.write_text(json.dumps(expected) + "\n")
    shutil.rmtree(STAGING_DIRECTORY)
    shutil.rmtree("log", ignore_errors=True)
    Path(".recrep-digests.json").unlink(missing_ok=True)


if __name__ == "__main__":
    Path(sys.argv[1]).mkdir(exist_ok=True)
    os.chdir(sys.argv[1])
    make_missing_examples()
