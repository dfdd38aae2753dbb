"""The files and commands of docs/extending.md, and the lookup of encoders and objectives by module name."""

import importlib
import re
import shlex
import sys
from pathlib import Path

import pytest
import soundfile
import torch
from helpers import ROOT, make_tiny_config, read_table_dict
from stored_model_fixtures import generate_tones

import recrep
from recrep import RecrepError
from recrep.data.batches import Batch
from recrep.encoders import stack
from recrep.models.speech_model import SpeechModel
from recrep.runtime.thread_pool import use_thread_pool

PAGE = (ROOT / "docs/extending.md").read_text("utf-8")
MODULES = dict(re.findall(r"```python\n# (recrep/\S+)\n(.*?)```", PAGE, re.DOTALL))
COMMANDS = re.search(r"```bash\n(.*?)```", PAGE, re.DOTALL)[1].replace("\\\n", "").splitlines()
ENCODER, OBJECTIVE = "recrep/encoders/convolution.py", "recrep/objectives/denoising.py"
SETTINGS = ["encoder.type=convolution", "encoder.options={stride: 3}", "objectives={denoising: 0.25}"]


@pytest.fixture
def add_module(tmp_path, monkeypatch):
    """Return a function that adds a file to a package of recrep, through a second directory on its path."""
    module_names = []

    def write_module(relative_path, source):
        path = tmp_path / "added" / relative_path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source, "utf-8")
        package = importlib.import_module(f"recrep.{path.parent.name}")
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(path.parent)])
        module_names.append(f"{package.__name__}.{path.stem}")
        importlib.invalidate_caches()

    yield write_module
    for name in module_names:
        sys.modules.pop(name, None)
    stack._find_encoder_class.cache_clear()


@pytest.fixture
def documented_modules(add_module):
    for relative_path, source in MODULES.items():
        add_module(relative_path, source)


def make_batch():
    torch.manual_seed(0)
    return Batch(["a", "b"], torch.randn(2, 31, 4), torch.tensor([31, 20]), [[2, 3], [3]])


def write_recordings(directory, transcripts):
    directory.mkdir(parents=True)
    for index, words in enumerate(transcripts):
        soundfile.write(directory / f"{directory.name}-{index}.wav", generate_tones(words, 16000, index), 16000)
        (directory / f"{directory.name}-{index}.txt").write_text(" ".join(words) + "\n")


def test_documented_commands_train_with_three_new_files(documented_modules, tmp_path, monkeypatch, cli):
    assert [Path(path).parent.name for path in MODULES] == ["encoders", "objectives", "corpora"]
    monkeypatch.chdir(tmp_path)
    transcripts = [["lo", "hi", "hi"], ["hi", "lo"], ["lo", "lo", "hi"], ["hi", "lo", "hi", "lo"]]
    write_recordings(Path("downloads/train"), transcripts * 15)
    write_recordings(Path("downloads/test"), [["hi", "lo", "hi"], ["lo", "hi", "lo"]])
    for command in COMMANDS:
        status, _, stderr = cli(*shlex.split(command)[1:])
        assert status == 0, stderr

    assert read_table_dict("exp/convolution/decode_test/text") == read_table_dict("data/test/text")
    model, metadata = recrep.load_model("exp/convolution")
    assert type(model.encoder.shared).__name__ == "ConvolutionEncoder"
    assert "objectives.denoising.projection.weight" in model.state_dict()
    history = metadata.training.history
    assert history[-1]["denoising"] < 0.8 * history[0]["denoising"]


def test_strides_come_from_the_encoder(documented_modules):
    config = make_tiny_config(*SETTINGS, "encoder={strides: [7, 2], latent_layer: 1}")
    model = SpeechModel(config, 4, 5).eval()
    assert model.latent_stride == stack.get_latent_stride(config.encoder) == 3
    assert model.total_stride == stack.get_total_stride(config.encoder) == 6
    assert model.layer_strides == {"1": 3, "2": 3, "3": 6, "y": 3, "z": 3}
    batch = make_batch()
    step_counts = {name: layer.size(1) for name, layer in model.iterate_layers(batch.features, batch.lengths)}
    assert step_counts == {"1": 11, "2": 11, "3": 6, "y": 11, "z": 11}


def test_added_objective_has_its_weight_in_the_loss(documented_modules):
    config = make_tiny_config(*SETTINGS, "recrep={alpha: 0.6, beta: 2}")
    terms = SpeechModel(config, 4, 5).compute_loss(make_batch()).terms
    expected = 0.4 * (2 * terms["kl"] - terms["log_lik"]) + 0.6 * (terms["ctc"] + 0.25 * terms["denoising"])
    torch.testing.assert_close(terms["loss"], expected)
    terms = SpeechModel(config, 4).compute_loss(make_batch()).terms
    torch.testing.assert_close(terms["loss"], 2 * terms["kl"] - terms["log_lik"] + 0.25 * terms["denoising"])


@pytest.mark.parametrize("training", [True, False])
def test_inputs_are_transformed_only_in_training(documented_modules, training):
    model = SpeechModel(make_tiny_config(*SETTINGS, "augment={freq_masks: 0, time_masks_per_second: 0}"), 4, 5)
    encoder_inputs = []
    model.encoder.register_forward_pre_hook(lambda _, args: encoder_inputs.append(args[0]))
    batch = make_batch()
    outputs = model.train(training).compute_loss(batch).outputs
    assert torch.equal(outputs.inputs, batch.features)
    assert (encoder_inputs[0] - batch.features).std().item() == pytest.approx(0.1 if training else 0, abs=0.02)


def test_encoder_can_use_torch_threads(documented_modules):
    encoder = SpeechModel(make_tiny_config(*SETTINGS), 4).encoder.shared
    thread_counts = []
    encoder.first.register_forward_hook(lambda *_: thread_counts.append(torch.get_num_threads()))
    batch = make_batch()
    with use_thread_pool(2):
        encoder(batch.features, batch.lengths)
        thread_counts.append(torch.get_num_threads())
    assert thread_counts == [2, 1]


def test_layers_that_differ_from_their_description_are_an_error(add_module):
    add_module(ENCODER, MODULES[ENCODER].replace("stride=self.stride, ", ""))
    with pytest.raises(ValueError, match=r"returned the shapes \[\(2, 31, 12\).* implies \[\(2, 16, 12\)"):
        SpeechModel(make_tiny_config("encoder.type=convolution"), 4).compute_loss(make_batch())


def test_module_without_a_concrete_class_is_refused(add_module):
    add_module(OBJECTIVE, MODULES[OBJECTIVE].replace("def compute_loss", "def compute_los"))
    with pytest.raises(RecrepError, match="denoising.py: expected exactly one subclass of Objective .* found 0"):
        SpeechModel(make_tiny_config("objectives={denoising: 1}"), 4)


@pytest.mark.parametrize(
    "setting", ["encoder.type=this", "encoder.type=base", "objectives={this: 1}", "objectives={ctc: 1}"]
)
def test_only_selectable_modules_of_the_package_are_imported(setting):
    with pytest.raises(RecrepError, match=r"is not a selectable module of recrep\.(encoders|objectives); available"):
        SpeechModel(make_tiny_config(setting), 4)
    assert "this" not in sys.modules
