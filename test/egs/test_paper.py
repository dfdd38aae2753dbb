"""Each row of the RecRep paper's tables, through its recipe, on a miniature in the corpus's own layout."""

import re

import corpus_fixtures
import pytest
from helpers import ROOT, SMALL_UNIT_SETTINGS, read_table_dict
from recipe_runner import run_recipe

import recrep
from recrep.config.layers import flatten_settings

SMALL_SETTINGS = [
    "encoder={hidden_dim: 8, window_dims: [8]}",
    "recrep={z_dim: 4, y_dim: 4, decoder_dim: 8, prior_update_epochs: 1}",
    "view={hidden_dim: 4, o_dim: 2}",
    "asr.epochs=2",
    "pseudo.epochs=1",
    "tagger={epochs: 2, char_hidden_dim: 4}",
    *(setting for setting in SMALL_UNIT_SETTINGS if setting != "task=units"),
]
TEXT_VARIANTS = ["baseline", "stoccon", "stoccon_p", "recrep_p", "recrep_h_p"]
ROWS = {
    "conll2000": [*TEXT_VARIANTS, "paper"],
    "conll2003": TEXT_VARIANTS,
    "timit": [*TEXT_VARIANTS, "stoccon_b_p", "recrep_delta0", "recrep_h", "sgd"],
    "wsj": ["baseline", "stoccon_p", "recrep_p", "recrep_h_p", "semi_recrep_p", "semi_recrep_h_p"],
    "xrmb": [
        *("baseline", "baseline_4layer", "stocconvccap_p", "vccap", "recvccap_delta0"),
        *("recvccap", "recvccap_p", "recvccap_h", "recvccap_h_p"),
    ],
    "mboshi": ["semi_baseline", "semi_recrep", "semi"],
}


@pytest.fixture(scope="module")
def get_root_directory(data, tmp_path_factory):
    """The variants of a recipe share its work directory."""
    directories = {}

    def get_directory(name):
        if name not in directories:
            directories[name] = tmp_path_factory.mktemp(name)
            getattr(corpus_fixtures, f"write_{name}")(
                directories[name] / "corpus", *([] if "conll" in name else [data])
            )
            corpus_fixtures.write_glove(directories[name] / "glove.txt")
        return directories[name]

    return get_directory


def list_differences(config, *files):
    """Return the settings of `config` that differ from `files`, except the sizes that the tests shrink."""
    actual = flatten_settings(config)
    expected = flatten_settings(recrep.load_config(*(file for file in files if file.exists())))
    switches = ["enabled", "hierarchical", "update_prior", "connections", "delta"]
    names = [*(f"recrep.{name}" for name in switches), "view.enabled", "encoder.strides", "encoder.cell"]
    return [name for name in names if actual[name] != expected[name]]


@pytest.mark.parametrize(("name", "variant"), [(name, variant) for name in ROWS for variant in ROWS[name]])
def test_each_experiment_of_the_papers_runs(get_root_directory, name, variant):
    root_directory, options = get_root_directory(name), ["--corpus", "corpus", "--variant", variant]
    if "conll" in name:
        options += ["--embeddings", "glove.txt"]
    elif variant != ROWS[name][-1]:  # The last goes through every stage.
        options += ["--stop-stage", "5"]
    output = run_recipe(
        name, root_directory, [*SMALL_SETTINGS, *(["pretrain.epochs=2"] if name == "xrmb" else [])], *options
    )
    exp = root_directory / "work/exp" / variant
    metadata = recrep.load_model(
        exp / {"conll2000": "tagger", "conll2003": "tagger", "xrmb": "asr/fold6"}.get(name, "asr")
    )[1]
    egs = ROOT / "egs"
    files = egs / name / "conf/default.yaml", egs / f"conf/{variant}.yaml", egs / name / f"conf/{variant}.yaml"
    assert list_differences(metadata.config, *files) == []
    assert ("unlabelled ones" in output) == (variant.startswith("semi") and variant != "semi_baseline")
    if "conll" in name:
        assert re.search(rf"\| {variant} +\| test +\| [\d.]+ .*\| glove.txt", output)
    else:
        scored_set = "dev" if name == "mboshi" else "test"
        assert (
            read_table_dict(exp / f"asr/decode_{scored_set}/text").keys()
            == read_table_dict(root_directory / f"work/data/{scored_set}/text").keys()
        )
        assert ("%CER" if name in ("wsj", "mboshi") else "%PER") in output
    if variant == ROWS[name][-1] and name in ("timit", "xrmb"):
        assert (exp / "tsne/input/tsne.png").read_bytes() != (exp / "tsne/learned/tsne.png").read_bytes()
    if variant == "semi":
        assert re.search(r"\| semi +\| dev +\| CER [\d.]+% +\| \d+ / 36 ", output)  # 6 × "wó twε", with the space.


def test_xrmb_runs_from_its_matlab_release(tmp_path):
    corpus_fixtures.write_xrmb_release(tmp_path / "corpus")
    output = run_recipe("xrmb", tmp_path, [*SMALL_SETTINGS, "pretrain.epochs=1", "asr.epochs=1"], "--corpus", "corpus")
    assert re.search(r"\| default +\| test +\| PER [\d.]+% +\| \d+ / 48 ", output)


def test_without_embeddings_the_report_names_the_model(tmp_path):
    corpus_fixtures.write_wnut17(tmp_path / "corpus")
    corpus_fixtures.write_hub_model(tmp_path / "tiny-bert")
    settings = [*SMALL_SETTINGS, f"vectors.model={tmp_path}/tiny-bert"]
    assert "| static token vectors of tiny-bert" in run_recipe("wnut17", tmp_path, settings, "--corpus", "corpus")
    assert run_recipe("wnut17", tmp_path, settings).count("up to date") == 8
    output = run_recipe(
        "wnut17", tmp_path, settings, "--embeddings", corpus_fixtures.write_glove(tmp_path / "glove.txt")
    )
    assert "exp/default/tagger: redoing" in output and "tiny-bert" not in output.partition("Stage 9")[2]


def test_the_demos_articulators_are_a_second_view(data, tmp_path):
    options = "--corpus", data.parent / "downloads/corpus", "--variant", "few", "--variant", "recvccap"
    output = run_recipe("demo", tmp_path, [*SMALL_SETTINGS, "pretrain.epochs=1"], *options, "--stop-stage", "5")
    assert "on 36 utterances" in output and "on 3 utterances" in output
    assert recrep.load_model(tmp_path / "work/exp/few+recvccap/asr")[1].view_dim == 6


def test_iban_learns_from_its_untranscribed_audio(data, tmp_path):
    corpus_fixtures.write_iban(tmp_path / "corpus", data)
    options = "--corpus", "corpus", "--variant", "untranscribed", "--skip-stages", "8"
    output = run_recipe("iban", tmp_path, SMALL_SETTINGS, *options)
    assert "on 4 utterances and" in output and "pseudo-labels" in output
    for set_name in ("dev", "test_third", "test"):
        assert re.search(rf"\| untranscribed +\| {set_name} +\| WER ", output)
