import re

import pytest
from helpers import ROOT, write_files

from recrep import Config, RecrepError, load_config
from recrep.config.layers import flatten_settings


def test_later_layers_override_individual_settings(tmp_path):
    write_files(
        tmp_path,
        a="asr:\n  epochs: 7\n  learning-rate: 1e-4\n",
        b="\ufeffasr: {epochs:\u00a09}\r\n",
        empty="asr:\n#  epochs: 1\n",
    )
    config = load_config(tmp_path / "a", tmp_path / "b", tmp_path / "empty", overrides=["encoder.strides=[1, 3]"])
    assert (config.asr.epochs, config.asr.learning_rate, config.encoder.strides) == (9, 1e-4, (1, 3))
    assert config.pretrain == Config().pretrain


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("seed: 1\nasr:\n  epoch: 3\n", r"c:3: unknown setting asr.epoch. Did you mean epochs\?"),
        ("recrep:\n  delta: -1\n", r"c:2: recrep.delta cannot be -1: expected float >= 0"),
        ("recrep:\n  beta: .inf\n", r"c:2: .*finite"),
        ("tokens:\n  unit: letters\n", r"c:2: .*choose from char, phone, word, sentencepiece"),
        ("encoder:\n  latent_layer: 4\n  dropout: 0\n", r"c:2: latent_layer is 4"),
        ("asr:\n  epochs: 1\nasr:\n  warmup: 0\n", r"c:3: 'asr' is set twice"),
        ("asr:\n\tepochs: 1\n", r"c:2: not valid YAML"),
        ("--num-mel-bins=40\n", r"c:1: expected settings"),
    ],
)
def test_a_bad_setting_is_named_with_its_line(tmp_path, content, message):
    with pytest.raises(RecrepError, match=message):
        load_config(write_files(tmp_path, c=content) / "c")


@pytest.mark.parametrize(
    "path",
    sorted([*ROOT.glob("egs/conf/*.yaml"), *ROOT.glob("egs/*/conf/*.yaml")]),
    ids=lambda path: f"{path.parts[-3]}/{path.stem}",
)
def test_shipped_configs_load(path):
    assert isinstance(load_config(path), Config)


def test_the_manual_gives_every_setting_with_its_default():
    rows = re.findall(r"^\| `([\w.]+)` \| `(.+?)` \|", (ROOT / "docs/settings.md").read_text(encoding="utf-8"), re.M)
    assert sorted(name for name, _ in rows) == sorted(flatten_settings(Config()))
    assert load_config(overrides=[f"{name}={value}" for name, value in rows]) == Config()
