"""Training a recogniser: resumption, model selection, error handling and device use."""

import logging
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import TINY_SETTINGS, copy_with_edits, make_tiny_config, read_table_dict
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.weak import WeakTensorKeyDictionary

import recrep
from recrep import RecrepError, train_model
from recrep.objectives.elbo import PriorUpdater
from recrep.training.optimizer import GradientUpdater
from recrep.training.speech_module import SpeechTrainingModule
from recrep.training.trainer import TrainingModule, run_training

# Saves a checkpoint after every step, and sends itself SIGKILL during the step that argv[1] numbers.
KILL_SCRIPT = """
import os, signal, sys
from recrep.cli.main import main
from recrep.training import optimizer, trainer

trainer.CHECKPOINT_SECONDS = 0
run_step = optimizer.GradientUpdater.run_step
remaining_steps = int(sys.argv[1])

def run_step_or_kill(*args):
    global remaining_steps
    result = run_step(*args)
    remaining_steps -= 1
    return result if remaining_steps else os.kill(os.getpid(), signal.SIGKILL)

optimizer.GradientUpdater.run_step = run_step_or_kill
sys.exit(main(sys.argv[2:]))
"""


def read_weights(directory):
    return (directory / "weights.safetensors").read_bytes()


def test_a_killed_run_ends_exactly_as_an_uninterrupted_one(data, tmp_path):
    def run_until_killed(output_name, kill_step):
        settings = [word for setting in [*TINY_SETTINGS, "asr.epochs=4"] for word in ("--set", setting)]
        arguments = [
            "train",
            *settings,
            "--ngpu",
            "0",
            "--dev",
            data / "dev_fbank",
            data / "train_fbank",
            tmp_path / output_name,
        ]
        return subprocess.run(
            [sys.executable, "-c", KILL_SCRIPT, str(kill_step), *arguments], capture_output=True, text=True
        )

    assert run_until_killed("uninterrupted", kill_step=-1).returncode == 0
    assert run_until_killed("interrupted", kill_step=3).returncode == -signal.SIGKILL
    with pytest.raises(RecrepError, match="training has not finished"):
        recrep.load_model(tmp_path / "interrupted")
    second_run = run_until_killed("interrupted", kill_step=8)  # Past an update of the prior.
    assert second_run.returncode == -signal.SIGKILL and "resuming from epoch 1, step 3" in second_run.stderr
    assert "resuming from epoch 2" in run_until_killed("interrupted", kill_step=-1).stderr
    assert read_weights(tmp_path / "interrupted") == read_weights(tmp_path / "uninterrupted")
    interrupted, uninterrupted = (
        recrep.load_model(tmp_path / name)[1].training for name in ("interrupted", "uninterrupted")
    )
    assert interrupted.history == uninterrupted.history


@pytest.mark.parametrize("ngpu", [0, 1] if torch.cuda.is_available() else [0])
def test_a_recogniser_overfits_its_training_set(data, tmp_path, ngpu):
    no_regularization = [
        "augment.speeds=[1]",
        "augment.freq_masks=0",
        "augment.time_masks_per_second=0",
        "encoder.dropout=0",
        "recrep.alpha=0.9999",
        "recrep.prior_update_epochs=100",
    ]
    model_settings = [
        "encoder.hidden_dim=32",
        "encoder={cell: gru, strides: [4, 2], latent_layer: 1}",  # A GRU converges fastest under CTC.
        "recrep.y_dim=32",
        "asr.epochs=200",
        "asr.learning_rate=0.01",
        "asr.batch_frames=600",
    ]
    train_model(
        make_tiny_config(*no_regularization, *model_settings), data / "dev_fbank", tmp_path / "model", ngpu=ngpu, nj=1
    )
    for device in {0, ngpu}:
        recrep.decode_data(tmp_path / "model", data / "dev", tmp_path / "out", ngpu=device)
        assert recrep.score_wer(data / "dev/text", tmp_path / "out/text").total.rate < 30


def test_the_best_epoch_on_dev_is_kept(data, tmp_path, monkeypatch):
    sort_keys, snapshots = iter([3, 1, 2]), []

    def evaluate_dev(module):
        snapshots.append(module.model.output.weight.cpu().clone())
        return {}, (next(sort_keys),)

    monkeypatch.setattr("recrep.training.speech_module.SpeechTrainingModule.evaluate_dev", evaluate_dev)
    assert train_model(make_tiny_config("asr.epochs=3"), data / "dev_fbank", tmp_path).training.best_epoch == 2
    assert torch.equal(recrep.load_model(tmp_path)[0].output.weight, snapshots[1])


def test_the_dev_error_equals_the_wer_of_greedy_decoding(data, tmp_path):
    config = make_tiny_config("asr.epochs=1", "asr.learning_rate=1e-5")
    metadata = train_model(config, data / "train_fbank", tmp_path / "model", dev=data / "dev")
    recrep.decode_data(tmp_path / "model", data / "dev_fbank", tmp_path / "out", greedy=True)
    greedy = recrep.score_wer(data / "dev/text", tmp_path / "out/text").total.rate
    assert metadata.training.history[0]["dev_error"] == greedy
    recrep.decode_data(tmp_path / "model", data / "dev_fbank", tmp_path / "out")
    assert recrep.score_wer(data / "dev/text", tmp_path / "out/text").total.rate <= greedy


def test_a_finished_model_is_retrained_only_if_forced_or_its_settings_change(data, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    train_model(make_tiny_config(), data / "dev_fbank", tmp_path, ngpu=0)
    first_weights = read_weights(tmp_path)
    for config, force, expect_training, expect_same_weights in [
        (make_tiny_config("pretrain.epochs=9"), False, False, True),
        (make_tiny_config(), True, True, True),
        (make_tiny_config("seed=1"), False, True, False),
    ]:
        caplog.clear()
        train_model(config, data / "dev_fbank", tmp_path, force=force, ngpu=0)
        assert ("epoch 1/2" in caplog.text, read_weights(tmp_path) == first_weights) == (
            expect_training,
            expect_same_weights,
        )


def test_pretraining_reads_no_transcript_and_initializes_the_recogniser(data, tmp_path):
    unreadable = copy_with_edits(data / "train_fbank", tmp_path / "data")
    (unreadable / "text").write_bytes(b"\xff\x00\xff")
    history = train_model(
        make_tiny_config("task=pretrain", "pretrain.epochs=3"), unreadable, tmp_path / "pretrain"
    ).training.history
    assert history[-1]["log_lik"] > history[0]["log_lik"]

    train_model(
        make_tiny_config("asr.learning_rate=1e-9", "seed=1"), data / "dev", tmp_path / "asr", init=tmp_path / "pretrain"
    )
    before, after = (recrep.load_model(tmp_path / name)[0].encoder.shared.state_dict() for name in ("pretrain", "asr"))
    torch.testing.assert_close(before, after)
    with pytest.raises(RecrepError, match="encoder.hidden_dim 12, not 16"):
        train_model(
            make_tiny_config("encoder.hidden_dim=16"), data / "dev", tmp_path / "other", init=tmp_path / "pretrain"
        )


def test_unusable_utterances_are_listed(data, tmp_path):
    train = copy_with_edits(data / "dev_fbank", tmp_path / "data", text={"s13-0001": "", "s13-0002": "ba " * 200})
    train_model(make_tiny_config(), train, tmp_path / "model")
    reasons = read_table_dict(tmp_path / "model/set_aside")
    assert list(reasons) == ["s13-0001", "s13-0002"]
    assert reasons["s13-0001"] == "has no transcript" and reasons["s13-0002"].startswith("needs 399 steps")
    with pytest.raises(RecrepError, match="no utterance can be used"):
        train_model(make_tiny_config("encoder.strides=[20, 20]"), train, tmp_path / "none")


def test_a_dev_set_within_train_is_refused(data, tmp_path):
    with pytest.raises(RecrepError, match="is the same audio as"):
        train_model(make_tiny_config(), data / "dev_fbank", tmp_path, dev=data / "dev")


def test_speed_perturbation_changes_length(data, tmp_path, monkeypatch):
    datasets = []
    monkeypatch.setattr(
        "recrep.training.phases.run_training", lambda module, *_: datasets.extend(module.train.copies) or sys.exit()
    )
    with pytest.raises(SystemExit):
        train_model(make_tiny_config("augment.speeds=[0.8, 1, 1.25]"), data / "dev_fbank", tmp_path)
    slow, normal, fast = (sum(copy.lengths.values()) for copy in datasets)
    np.testing.assert_allclose([normal / slow, normal / fast], [0.8, 1.25], rtol=0.01)


def test_updates_that_are_not_finite_are_skipped_and_then_fatal(caplog):
    layer = torch.nn.Linear(1, 1)
    updater, before = GradientUpdater(layer, make_tiny_config().asr), layer.weight.item()
    with pytest.raises(RecrepError, match="diverged"):
        for _ in range(5):
            terms = updater.run_step(
                lambda: (layer.weight.sum() * torch.nan, {"frames": torch.ones(())}), 0.5, ["bad_utterance"]
            )
            assert terms["frames"] == 0
    assert layer.weight.item() == before and caplog.text.count("bad_utterance") == 5


def test_the_prior_is_a_frozen_copy_from_the_last_update_epoch():
    encoder = torch.nn.Linear(1, 1, bias=False)
    updater, priors = PriorUpdater(encoder, period=2), []
    for epoch in range(1, 6):
        torch.nn.init.constant_(encoder.weight, epoch)
        updater.on_epoch_end(epoch)
        priors.append(updater.prior and updater.prior.weight.item())
    assert priors == [None, 2, 2, 4, 4]


class EpochCounter(TrainingModule):
    """A training module whose only weight counts the completed epochs."""

    average = 3

    def __init__(self, interrupt_epoch=None):
        self.model, self.interrupt_epoch = torch.nn.Linear(1, 1, bias=False), interrupt_epoch
        self.model.weight.data.zero_()

    def get_checkpoint_parts(self):
        return {"model": self.model}

    def plan_epoch(self, rng):
        return [None]

    def run_step(self, step, progress):
        if self.model.weight.data.add_(1).item() == self.interrupt_epoch:
            raise KeyboardInterrupt
        return {"frames": 1}

    def evaluate_dev(self):
        return {}, ([5, 1, 4, 0, 9, 2][int(self.model.weight.item()) - 1],)


@pytest.mark.parametrize("checkpoint_format", [1, 2])
def test_the_best_epochs_are_averaged_across_an_interruption(tmp_path, checkpoint_format):
    with pytest.raises(KeyboardInterrupt):
        run_training(EpochCounter(interrupt_epoch=4), 6, 0, "key", tmp_path / "checkpoint")
    if checkpoint_format == 1:
        state = torch.load(tmp_path / "checkpoint")
        state["run"] |= zip(("best_rank", "best_epoch", "best_weights"), state["run"].pop("best")[0], strict=True)
        torch.save(state | {"format": 1}, tmp_path / "checkpoint")
    assert run_training(module := EpochCounter(), 6, 0, "key", tmp_path / "checkpoint").best_epoch == 4
    assert module.model.weight.item() == (2 + 4 + 6) / 3


def test_a_new_symbol_is_reported_and_an_empty_transcript_is_still_decoded(data, tmp_path, caplog):
    dev = copy_with_edits(data / "test_fbank", tmp_path / "dev", text={"s15-0001": "", "s15-0002": "жж ba жж"})
    config = make_tiny_config("asr={epochs: 1, learning_rate: 1e-5}", "augment.speeds=[1]", "search.lm=none")
    train_model(config, data / "train_fbank", tmp_path / "model", dev=dev)
    assert "count as <unk> in the loss: 'жж' (2×, line 2)" in caplog.text
    hypothesis = recrep.decode_data(tmp_path / "model", dev, tmp_path / "out")["s15-0001"].split()
    score = recrep.score_wer(dev / "text", tmp_path / "out/text")
    assert score.utterances["s15-0001"].insertions == len(hypothesis) > 0
    assert score.tokenize(score.references["s15-0002"]) == ["жж", "ba", "жж"]


class HostSyncCounter(TorchDispatchMode):
    """Counts host-device synchronizations: reads of a value, or of a shape, that is derived from `parameters`."""

    def __init__(self, parameters):
        super().__init__()
        self.derived, self.count = WeakTensorKeyDictionary(dict.fromkeys(parameters)), 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if any(torch.is_tensor(value) and value in self.derived for value in tree_leaves(args)):
            self.count += function.__name__.split(".")[0] in ("_local_scalar_dense", "nonzero", "masked_select")
            self.derived.update((value, None) for value in tree_leaves(result) if torch.is_tensor(value))
        return result


def test_a_step_reads_nothing_back_from_the_device(data, tmp_path, monkeypatch):
    counts = []

    def run_step(module, step, progress, original=SpeechTrainingModule.run_step):
        module.updater._check_interval = 50 if counts else 1  # As on a GPU, except in the first step.
        with HostSyncCounter(module.model.parameters()) as sync_counter:
            terms = original(module, step, progress)
        counts.append(sync_counter.count)
        return terms

    monkeypatch.setattr(SpeechTrainingModule, "run_step", run_step)
    train_model(
        make_tiny_config("augment.speeds=[1]", "asr.batch_frames=600"), data / "dev_fbank", tmp_path, ngpu=0, nj=1
    )
    assert counts[0] == 1 and counts[1:] and not any(counts[1:])


def test_prefetching_in_workers_gives_the_same_model(data, tmp_path, monkeypatch):
    def load_steps(module, steps, original=SpeechTrainingModule.load_steps):
        with monkeypatch.context() as patch:
            patch.setattr(module, "device", torch.device("meta"))
            return original(module, steps)

    config = make_tiny_config("augment.speeds=[1]", "asr.batch_frames=600")
    train_model(config, data / "dev_fbank", tmp_path / "sequential", ngpu=0)
    monkeypatch.setattr(SpeechTrainingModule, "load_steps", load_steps)
    monkeypatch.setattr("recrep.training.speech_module.get_thread_count", lambda: 2)
    train_model(config, data / "dev_fbank", tmp_path / "prefetched", ngpu=0)
    assert read_weights(tmp_path / "prefetched") == read_weights(tmp_path / "sequential")
