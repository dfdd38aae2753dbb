"""Which recogniser a recipe trains."""

import json

import pytest
from helpers import ROOT

import recrep
from recrep.recipe.work_directory import RunOptions, prepare_work_directory


def is_hybrid(work_directory, recipe="an4", **options):
    prepare_work_directory(ROOT / "egs" / recipe, work_directory, RunOptions(tag="run", **options))
    return recrep.load_config(work_directory / "exp/run/conf/asr.yaml").hybrid.enabled


@pytest.mark.parametrize(
    ("recipe", "expected"), [("an4", True), ("iban", True), ("mboshi", True), ("demo", False), ("wsj", False)]
)
def test_the_default_of_each_recipe_holds_on_a_rerun(tmp_path, recipe, expected):
    assert [is_hybrid(tmp_path, recipe), is_hybrid(tmp_path, recipe)] == [expected, expected]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"variants": ["ctc"]}, False),
        ({"variants": ["baseline"]}, False),
        ({"variants": ["recrep_h_p"]}, False),
        ({"variants": ["word"]}, True),
        ({"assignments": ["recrep.beta=1"]}, False),
        ({"assignments": ["asr.epochs=3"]}, True),
        ({"variants": ["baseline", "hybrid"]}, True),
    ],
)
def test_a_setting_that_only_ctc_uses_selects_ctc(tmp_path, options, expected):
    assert is_hybrid(tmp_path, **options) == expected


def test_a_work_directory_of_format_1_keeps_ctc_unless_the_hybrid_is_requested(tmp_path):
    (tmp_path / ".recrep-work.json").write_text(json.dumps({"format": 1, "root": str(tmp_path)}))
    results = [is_hybrid(tmp_path), is_hybrid(tmp_path, variants=["hybrid"]), is_hybrid(tmp_path)]
    assert results == [False, True, False]


@pytest.mark.parametrize(("variant", "expected"), [("hybrid", 40), ("ctc", 0)])
def test_only_a_hybrid_has_columns_that_bypass_the_pretrained_encoder(tmp_path, variant, expected):
    is_hybrid(tmp_path, "iban", variants=["pretrained", variant])
    assert recrep.load_config(tmp_path / "exp/run/conf/asr.yaml").encoder.options["bypass_dim"] == expected
