"""The demo's run.sh on a miniature corpus: what reruns, and what does not."""

import re
import shutil

import pytest
import soundfile
import yaml
from helpers import ROOT, SMALL_UNIT_SETTINGS, generate_noise, make_tiny_config, read_table_dict
from recipe_runner import find_redone_steps, run_script

import recrep
from recrep.tasks.registry import get_task


class Recipe:
    def __init__(self, root_directory):
        self.root_directory = root_directory
        self.work = root_directory / "my work"

    def write_config(self, *overrides):
        config = make_tiny_config("augment.speeds=[1]", *SMALL_UNIT_SETTINGS, *overrides)
        settings = {}
        for task_name in ("units", "pretrain", "asr"):
            settings |= get_task(task_name).get_settings(config)
        del settings["recrep"]["enabled"]  # A variant sets it.
        (self.root_directory / "tiny.yaml").write_text(yaml.safe_dump(settings))

    def run(self, *options, status=0):
        options = "--corpus", "corpus", "--config", "tiny.yaml", *options
        self.output = run_script(ROOT / "egs/demo/run.sh", self.root_directory, self.work.name, *options, status=status)
        return self.output

    def list_redone(self, *options):
        return find_redone_steps(self.run(*options))


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    recipe = Recipe(tmp_path_factory.mktemp("recipe"))
    shutil.copytree(data.parent / "downloads/corpus", recipe.root_directory / "corpus")
    recipe.write_config()
    recipe.first_output = recipe.run()
    return recipe


@pytest.fixture
def recipe(finished, tmp_path):
    """A copy of the finished run, and so also a work directory that has moved."""
    copy = Recipe(tmp_path)
    shutil.copytree(finished.work, copy.work, symlinks=True)
    (tmp_path / "corpus").symlink_to(finished.root_directory / "corpus")
    copy.write_config()
    return copy


def test_a_run_ends_with_its_scores_and_outputs(finished):
    assert re.search(r"\| default +\| test +\| WER \d+\.\d\d%", finished.first_output)
    assert f"{finished.work}/exp/default/export" in finished.first_output
    for path in (
        "pretrain/model.json",
        "asr/decode_test/text",
        "asr/decode_dev/score_char/per_utt",
        "units/decode_test/score_units/units_by_phones.png",
        "export/train/feats.scp",
        "tsne/learned/tsne.png",
        "report.html",
    ):
        assert (finished.work / "exp/default" / path).stat().st_size


def test_a_moved_work_directory_redoes_nothing(recipe):
    assert recipe.list_redone("--nj", "1", "--stop_stage=9") == set()
    assert recipe.output.count("up to date") == 26
    for scp in ("data/dev_fbank/feats.scp", "exp/default/export/test/cmvn.scp"):
        assert all(location.startswith(f"{recipe.work}/") for location in read_table_dict(recipe.work / scp).values())
    assert "fbank for 6 utterances" in recipe.run("--stage", "2", "--stop-stage", "2", "--force")


def test_a_changed_setting_redoes_only_what_depends_on_it(recipe):
    recipe.write_config("asr.epochs=1")
    assert "stage 4 is out of date (exp/default/asr: exp/default/conf/asr.yaml changed)" in recipe.run(
        "--stage", "8", status=1
    )
    assert recipe.list_redone("--stop-stage", "4") == {"exp/default/asr"}
    assert "stage 8 is out of date" in recipe.run("--stage", "9", status=1)


def test_an_edited_transcript_is_kept_and_pretraining_is_not_redone(recipe):
    text = recipe.work / "data/train/text"
    text.write_text(text.read_text().replace("\n", " ba\n", 1))
    edited = text.read_text()
    assert "kept as it is" in recipe.run("--stop-stage", "1", "--force")
    assert recipe.list_redone("--stop-stage", "4") == {"data/train_fbank", "exp/default/asr"}
    assert text.read_text() == edited


def test_changed_audio_redoes_its_set_alone(recipe, tmp_path):
    scp = recipe.work / "data/test/wav.scp"
    scp.write_text(re.sub(r" .*", f" cat '{tmp_path}/new one.wav' |", scp.read_text(), count=1))
    for seed in (1, 2):
        soundfile.write(tmp_path / "new one.wav", generate_noise(seed=seed), 16000)
        assert recipe.list_redone("--stop-stage", "4") == {"data/test_fbank"}


def test_a_variants_features_are_kept_apart(recipe):
    (recipe.root_directory / "wide.yaml").write_text("features:\n  num-mel-bins: 30\n")
    assert (
        recipe.list_redone("--config", "wide.yaml", "--variant", "baseline", "--seed", "2", "--stop-stage", "3")
        == set()
    )
    assert len(list(recipe.work.glob("data/train_fbank*"))) == 2
    assert [path.name for path in (recipe.work / "exp/baseline+seed2").iterdir()] == ["conf"]


def test_a_new_tag_reuses_an_identical_pretrained_model_even_from_stage_4(recipe):
    output = recipe.run("--tag", "new", "--set", "asr.epochs=1", "--stage", "4", "--stop-stage", "4")
    assert "exp/new/pretrain: copied from exp/default/pretrain" in output
    assert "--init exp/new/pretrain" in (recipe.work / "log/exp_new_asr.log").read_text()
    assert re.findall(r"^epoch \S+", output, re.M) == ["epoch 1/1"]


def test_the_unlabelled_set_is_pretrained_on_and_checked_for_test_audio(recipe):
    shutil.copytree(recipe.work / "data/test", recipe.work / "data/extra", ignore=shutil.ignore_patterns(".*", "text"))
    options = "--set", "sets.unlabelled=extra", "--set", "asr.epochs=1", "--stop-stage"
    assert "on 42 utterances" in recipe.run(*options, "3")  # 36 of train, and 6.
    assert "was trained on the audio of" in recipe.run(*options, "5", status=1)


def test_a_lexicon_and_graphemes_reach_training_and_scoring(recipe):
    shutil.copy(recipe.work / "data/lexicon.txt", recipe.root_directory / "my.dict")
    (recipe.root_directory / "letters.txt").write_text("ba\n")
    options = "--lexicon", "my.dict", "--graphemes", "letters.txt", "--set", "tokens.unit=char", "--set", "asr.epochs=1"
    recipe.run(*options, "--stop-stage", "5")
    model_directory = recipe.work / "exp/default/asr"
    metadata = recrep.load_model(model_directory)[1]
    assert "ba" in metadata.tokenizer.symbols and metadata.decoder_settings.has_lexicon
    assert "--graphemes" in (recipe.work / "log/exp_default_asr_decode_dev_score_char.log").read_text()
    (recipe.root_directory / "letters.txt").write_text("du\n")
    assert "the graphemes changed" in recipe.run(*options, "--stage", "5", status=1)


def test_sets_with_features_and_no_audio(data, tmp_path):
    recipe = Recipe(tmp_path)
    (tmp_path / "corpus").mkdir()
    recipe.write_config("asr.epochs=1", "augment.speeds=[1, 1.1]", "labels.align=true")
    for set_name in ("train", "dev", "test"):
        (recipe.work / "data" / set_name).mkdir(parents=True)
        for file_name in ("feats.scp", "text", "utt2spk"):
            shutil.copy(data / f"{set_name}_fbank" / file_name, recipe.work / "data" / set_name)
    recipe.run("--stage", "2", "--skip-stages", "6 7")
    assert (
        read_table_dict(recipe.work / "exp/default/asr/decode_test/text").keys()
        == read_table_dict(data / "test/text").keys()
    )
    assert (recipe.work / "exp/default/report.html").exists()


def test_without_a_recogniser_the_pretrained_model_is_exported(recipe):
    shutil.rmtree(recipe.work / "exp/default/asr")
    assert "6 dimensions for" in recipe.run("--skip-stages", "4 5")


def test_a_launcher_runs_the_job_and_its_failure_shows(recipe):
    (recipe.root_directory / "utils").symlink_to(ROOT / "utils")
    for output in ("data/dev_fbank", "exp/default/asr/decode_dev/score_word"):
        shutil.rmtree(recipe.work / output)
    recipe.run("--stop-stage", "5", "--nj", "2", "--cmd", "utils/run_local.sh --mem 2G")
    for name in ("data_dev_fbank.features.2", "exp_default_asr_decode_dev_score_word.1"):
        assert "# Ended (code 0)" in (recipe.work / f"log/{name}.log").read_text()
    (recipe.work / "data/dev/utt2spk").write_text("one\n")
    assert "utt2spk:1: expected" in recipe.run("--stop-stage", "2", "--cmd", "run_local.sh --mem 2G", status=1)


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--stgae 1", 2, "unknown option '--stgae'"),
        ("--stage one", 2, "takes a whole number"),
        ("--tag", 2, "needs a value"),
        ("--corpus gone", 2, "gone: no such directory"),
        ("--variant basline", 1, "Choose from baseline"),
        ("--set asr.epoch=1", 1, "Did you mean epochs?"),
        ("--init corpus", 2, "--init takes a model directory"),
        ("--lexicon gone", 2, "--lexicon takes a file with a word and its phones"),
        ("--lm tiny.yaml --lm-text tiny.yaml", 2, "--lm-text would go unused"),
        ("--config gone.yaml", 2, "--config takes a YAML file"),
        ("--tag ../up", 1, "cannot name a directory"),
    ],
)
def test_options_are_checked_before_any_work(tmp_path, options, status, message):
    recipe = Recipe(tmp_path)
    (tmp_path / "corpus").mkdir()
    recipe.write_config()
    assert message in recipe.run(*options.split(), status=status)
    assert not recipe.work.exists()
