"""Files as earlier releases wrote them, from test/stored; files from a later one; and damaged ones."""

import json
import logging
import re
import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch
from helpers import ROOT, write_files
from stored_model_fixtures import (
    STORED_DIRECTORY,
    TAGS,
    WORDS,
    compute_model_outputs,
    copy_stored_example,
    resume_stored_prior_training,
    resume_stored_training,
)

import recrep
from recrep import RecrepError
from recrep.config.loading import MODEL_FORMAT
from recrep.models.storage import save_model

MODELS = sorted(str(path.parent.relative_to(STORED_DIRECTORY)) for path in STORED_DIRECTORY.glob("[0-9]*/*/model.json"))
CHECKPOINT = "unfinished/.partial/.checkpoint1.pt"
STEP = "recipe step --stage 1 recrep score wer said/ref said/hyp --details exp/score"


@pytest.fixture(params=sorted(file.parent.name for file in STORED_DIRECTORY.glob("*/answers.json")))
def expected(request, tmp_path, monkeypatch):
    """Return the expected outputs of a stored set, and make a copy of that set the current directory."""
    monkeypatch.chdir(shutil.copytree(STORED_DIRECTORY / request.param, tmp_path, dirs_exist_ok=True))
    return json.loads((tmp_path / "answers.json").read_text())


def set_json_value(file, name, value):
    """Set the entry with the dotted `name` in the JSON `file`."""
    record = section = json.loads(file.read_text())
    *path, last = name.split(".")
    for key in path:
        section = section[key]
    section[last] = value
    file.write_text(json.dumps(record))


@pytest.mark.parametrize("example", MODELS)
def test_a_stored_model_gives_its_stored_outputs(tmp_path, example):
    release, name = example.split("/")
    expected = json.loads((STORED_DIRECTORY / release / "answers.json").read_text())[name]
    actual = compute_model_outputs(shutil.copytree(STORED_DIRECTORY / example, tmp_path / name), tmp_path)
    assert actual["labels"] == expected["labels"]
    assert actual["features"] == pytest.approx(expected["features"], abs=2e-3)
    if reference := {"recogniser": " ".join(WORDS), "tagger": TAGS}.get(name):
        assert actual["labels"] == reference


@pytest.mark.parametrize("example", MODELS)
def test_a_stored_model_that_is_saved_again_keeps_its_weights(tmp_path, example):
    model, metadata = recrep.load_model(STORED_DIRECTORY / example)
    save_model(tmp_path, model, metadata)
    reloaded, new_metadata = recrep.load_model(tmp_path)
    assert new_metadata.format == MODEL_FORMAT
    torch.testing.assert_close(reloaded.state_dict(), model.state_dict(), atol=0, rtol=0)


def test_a_stored_checkpoint_restores_its_prior(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(shutil.copytree(STORED_DIRECTORY / "0.3", tmp_path, dirs_exist_ok=True))
    expected = json.loads((tmp_path / "answers.json").read_text())["history_prior"]
    caplog.set_level(logging.INFO)
    history = resume_stored_prior_training().training.history
    assert "resuming from epoch 3" in caplog.text
    assert history == [pytest.approx(epoch, rel=1e-3, abs=1e-6) for epoch in expected]


def test_a_stored_checkpoint_ends_as_its_uninterrupted_run_did(expected, caplog):
    caplog.set_level(logging.INFO)
    history = resume_stored_training().training.history
    assert "resuming from epoch 2" in caplog.text
    assert [epoch["ctc"] for epoch in history] == pytest.approx([epoch["ctc"] for epoch in expected["history"]], 1e-3)


def test_a_stored_stamp_detects_whether_its_inputs_changed(expected, tmp_path, cli):
    assert cli(*STEP.split()) == (0, "", "exp/score: up to date\n")
    write_files(tmp_path / "said", hyp="a lo hi hi\n")
    status, stdout, stderr = cli(*STEP.split())
    assert status == 0 and "redoing, because said/hyp changed" in stderr and stdout.startswith("%WER 0.00")


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("recogniser/model.json", "decode recogniser features out"),
        ("units/model.json", "decode units features out"),
        ("tagger/model.json", "decode tagger said/ref out"),
        ("recogniser/.recrep.json", "decode recogniser features out"),
        ("features/features.json", "decode --ngpu 0 recogniser features out"),
        ("exp/score/.recrep.json", STEP),
        (".recrep-work.json", "recipe set-up {root}/egs/demo ."),
        (".recrep-corpus.json", "recipe claim ."),
    ],
)
def test_a_newer_record_is_refused_whatever_its_layout(expected, tmp_path, cli, file, command):
    (tmp_path / file).write_text(newer := '{"config": "another layout", "files": 7, "format": 99}')
    status, _, stderr = cli(*(word.format(root=ROOT) for word in command.split()))
    assert status == 1 and re.search(f"{file}: format 99 is from a newer recrep; this one reads \\d. Upgrade", stderr)
    assert (tmp_path / file).read_text() == newer


def test_a_newer_checkpoint_is_refused_and_kept(expected):
    torch.save({"format": 99}, CHECKPOINT)
    with pytest.raises(RecrepError, match="checkpoint1.pt: format 99 is from a newer recrep"):
        resume_stored_training()
    assert torch.load(CHECKPOINT) == {"format": 99}


def test_the_examples_hold_no_absolute_path():
    files = [file for file in STORED_DIRECTORY.glob("[0-9]*/**/*") if file.is_file()]
    assert files and not [file for file in files if re.search(rb'[\s"]/\w+/\w', file.read_bytes())]


@pytest.mark.parametrize(
    ("model", "name", "value"),
    [
        ("recogniser", "input_dim", -1),
        ("recogniser", "input_dim", 10**30),
        ("recogniser", "num_labels", 10**7),
        ("recogniser", "config.encoder.hidden_dim", 2000),
        ("recogniser", "config.encoder.strides", [1] * 100_000),
        ("recogniser", "config.encoder.latent_layer", 9),
        ("recogniser", "config.encoder.cell", "torch.nn.RNN"),
        ("recogniser", "config.encoder.type", "..errors"),
        ("recogniser", "config.task", "tagger"),
        ("recogniser", "features.options.kind", "os.system"),
        ("recogniser", "features.options.high_freq", 1e9),
        ("recogniser", "tokenizer", None),
        ("recogniser", "tokenizer.symbols", ["<blk>", "<unk>", "", "lo"]),
        ("recogniser", "tokenizer.unit", "sentencepiece"),
        ("units", "config.units.count", 1000),
        ("units", "config.matched.hidden_dims", [5000, 5000]),
        ("tagger", "inventory", None),
        ("tagger", "inventory.tags", [""] * 9),
        ("tagger", "inventory.tags", ["O"] * 3000),
    ],
    ids=lambda value: str(value)[:30],
)
def test_implausible_metadata_is_refused_before_its_network_is_built(tmp_path, monkeypatch, model, name, value):
    set_json_value(copy_stored_example(model, tmp_path) / "model.json", name, value)
    sizes = []
    initialise = torch.Tensor.uniform_
    monkeypatch.setattr(
        torch.Tensor, "uniform_", lambda self, *a, **k: sizes.append(self.numel()) or initialise(self, *a, **k)
    )
    with pytest.raises(RecrepError, match=r"model\.json: damaged \(|not the weights that model\.json describes"):
        recrep.load_model(tmp_path / model)
    assert sum(sizes) < 10_000


@pytest.mark.parametrize(
    "content", [b"", b"[]", b"\xff\xfe{\0}\0", b'{"format": "2"}', b'{"front":' * 100_000], ids=lambda value: value[:9]
)
def test_malformed_metadata_is_refused(tmp_path, content):
    with pytest.raises(RecrepError, match=r"model\.json: damaged"):
        recrep.load_model(write_files(tmp_path, **{"model.json": content}))


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("recogniser/weights.safetensors", lambda values: values * np.nan),
        ("recogniser/weights.safetensors", lambda values: values[1:]),
        ("recogniser/axes.safetensors", lambda values: values[1:]),
        ("tagger/vectors.safetensors", lambda values: values[..., 1:].copy()),
    ],
)
def test_well_formed_files_with_wrong_numbers_are_refused(tmp_path, file, damage):
    model = copy_stored_example(file.split("/")[0], tmp_path)
    tensors = safetensors.numpy.load_file(tmp_path / file)
    safetensors.numpy.save_file({name: damage(values) for name, values in tensors.items()}, tmp_path / file)
    with pytest.raises(RecrepError, match=f"{file}: damaged"):
        compute_model_outputs(model, tmp_path)


def test_a_truncated_checkpoint_is_refused(expected, tmp_path):
    (tmp_path / CHECKPOINT).write_bytes((tmp_path / CHECKPOINT).read_bytes()[:9000])
    with pytest.raises(RecrepError, match="checkpoint1.pt: damaged. Use --force"):
        resume_stored_training()


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: [1, 2],
        lambda state: state | {"format": "two"},
        lambda state: state | {"run": {}},
        lambda state: state | {"learner": state["learner"] | {"model": {}}},
    ],
)
def test_a_checkpoint_of_another_layout_is_refused(expected, damage):
    torch.save(damage(torch.load(CHECKPOINT)), CHECKPOINT)
    with pytest.raises(RecrepError, match="checkpoint1.pt: damaged. Use --force"):
        resume_stored_training()
