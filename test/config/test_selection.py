"""Training keys and stamps do not depend on settings that were added after 0.3.0."""

import json

import msgspec
import pytest
from helpers import ROOT

from recrep import Config, load_config
from recrep.config.selection import select_settings
from recrep.tasks.registry import get_task


@pytest.mark.parametrize("model", ["recogniser", "units", "tagger"])
def test_the_settings_of_a_stored_model_are_selected_as_it_stored_them(model):
    stored = json.loads((ROOT / "test/stored/0.3" / model / "model.json").read_text())["config"]
    settings = get_task(stored["task"]).get_settings(msgspec.convert(stored, Config))
    assert len(settings) > 3
    assert json.loads(json.dumps(settings)) == {section: stored[section] for section in settings}


def test_a_later_setting_counts_only_when_it_differs_from_its_default():
    sections = "encoder", "objectives"
    default = select_settings(Config(), sections)
    assert "type" not in default["encoder"] and "objectives" not in default
    changed = select_settings(load_config(overrides=["encoder.type=mlp", "objectives.extra=2"]), sections)
    assert changed == default | {"encoder": default["encoder"] | {"type": "mlp"}, "objectives": {"extra": 2}}
