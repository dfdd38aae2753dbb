"""egs/own on a directory with each type of recording, and its report in a browser."""

import shutil

import pytest
import soundfile
from helpers import (
    SMALL_UNIT_SETTINGS,
    TINY_SETTINGS,
    generate_noise,
    read_table_dict,
    skip_unless,
    write_joined_recording,
)
from playwright.sync_api import sync_playwright
from recipe_runner import run_recipe

import recrep
from recrep.io.ctm import read_ctm

SETTINGS = [
    *(setting for setting in TINY_SETTINGS if not setting.startswith("tokens")),
    *SMALL_UNIT_SETTINGS[1:],
    "encoder={hidden_dim: 32, strides: [4, 1], latent_layer: 1, dropout: 0}",
    "augment.speeds=[1]",
    "recrep={y_dim: 24, update_prior: false}",
    "search.lm=none",
    "asr={epochs: 12, learning_rate: 0.01, batch_frames: 600}",
]
SCRIPT = "<script>document.title='ran'</script>"
SPECIAL_NAME = 'it\'s "$(touch ran)" <img src=x onerror=alert(1)>'


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    root_directory, text = tmp_path_factory.mktemp("own"), read_table_dict(data / "train/text")
    for name, source in read_table_dict(data / "train/wav.scp").items():
        (directory := root_directory / "corpus" / name[:3]).mkdir(parents=True, exist_ok=True)
        shutil.copy(source, directory / f"{name} {SPECIAL_NAME}.wav")
        (directory / f"{name} {SPECIAL_NAME}.txt").write_text(f"{text[name]}\n")
    utterance_ids = list(text)[:15]
    write_joined_recording(data, root_directory / "corpus/chat.wav", utterance_ids, seed=2)
    write_joined_recording(data, root_directory / "corpus/story.wav", 4 * utterance_ids, seed=1)
    (root_directory / "corpus/story.txt").write_text("".join(f"{text[key]}\n" for key in 4 * utterance_ids))
    run_recipe("own", root_directory, SETTINGS, "--corpus", "corpus", "--keep-text", "--stop-stage", "1")
    dev_text = root_directory / "work/data/dev/text"
    dev_text.write_text(dev_text.read_text().replace("\n", f" {SCRIPT}\n", 1))
    return root_directory, run_recipe("own", root_directory, SETTINGS)


def test_each_kind_of_recording_gets_what_it_lacks(finished):
    root_directory, output = finished
    data, exp = root_directory / "work/data", root_directory / "work/exp/default"
    train, dev, test = (set(read_table_dict(data / name / "utt2spk").values()) for name in ("train", "dev", "test"))
    assert dev and test and dev.isdisjoint(test)
    assert (dev | test).isdisjoint(train | read_table_dict(data / "heard/spk2utt").keys())
    assert len(read_table_dict(exp / "aligned/segments")) > 5
    assert read_table_dict(exp / "train/text") == read_table_dict(data / "train/text") | read_table_dict(
        exp / "aligned/text"
    )
    assert read_ctm(exp / "alignments/phones.ctm").keys() == read_table_dict(data / "all/wav.scp").keys() - {"chat"}
    assert sorted(path.name for path in (exp / "drafts/annotations").iterdir()) == ["chat.TextGrid", "chat.eaf"]
    assert read_ctm(exp / "units/decode_all/units.ctm").keys() == read_table_dict(data / "all/wav.scp").keys()
    assert read_table_dict(exp / "export/all/utt2spk") == read_table_dict(data / "all/utt2spk")
    assert len(recrep.load_model(exp / "aligner")[1].training.history) == 12  # As in SETTINGS.
    assert "scoring is skipped" in output and not list(root_directory.rglob("ran"))
    assert recrep.Model(exp / "units").label_units(root_directory / "corpus/chat.wav")[-1].end > 30


def test_a_rerun_redoes_nothing_and_another_corpus_is_refused(finished):
    root_directory, _ = finished
    assert "redoing" not in run_recipe("own", root_directory, SETTINGS, "--corpus", "corpus", "--keep-text")
    (root_directory / "other").mkdir()
    soundfile.write(root_directory / "other/a.wav", generate_noise(), 16000)
    assert "was made from another corpus" in run_recipe("own", root_directory, SETTINGS, "--corpus", "other", status=1)


def test_without_short_transcripts_it_finds_units_and_says_why_it_cannot_align(finished, tmp_path):
    shutil.copytree(finished[0] / "corpus", tmp_path / "corpus", ignore=shutil.ignore_patterns("s[01]*"))
    output = run_recipe("own", tmp_path, SETTINGS, "--corpus", "corpus", "--channel", "0")
    assert "nothing to train an aligner on" in output and "Stage 4" not in output
    assert all((tmp_path / "work/exp/default" / name).exists() for name in ("export/all/feats.scp", "report.html"))


def test_the_report_works_offline_in_chromium(finished, tmp_path):
    skip_unless(chromium := shutil.which("chromium") or shutil.which("chromium-browser"), "chromium on PATH")
    page_copy = shutil.copy(finished[0] / "work/exp/default/report.html", tmp_path / "report.html")
    requests, page_errors = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(offline=True)
        page.on("request", lambda request: requests.append(request.url))
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda error: page_errors.append(error))
        page.goto(page_copy.as_uri())
        assert page.title() == "work: default" and page.locator("script").count() == 1
        assert SCRIPT in page.inner_text("#errors") and SPECIAL_NAME.replace(" ", "_") in page.inner_text("#errors")
        rate = recrep.score_wer(
            *(finished[0] / "work" / name for name in ("data/test/text", "exp/default/asr/decode_test/text"))
        )
        assert f"{rate.total.rate:.2f}%" in page.inner_text("#scores")
        assert page.locator("#training polyline").count() >= 3 and page.locator("#units .spectrogram a").count() > 3
        assert page.locator("#alignments .phones a").count() > 3 and page.locator("#alignments mark").count() >= 8
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 100)") == [True] * 3
        for button in (
            "#errors button",
            "#alignments .utterances button",
            "#units .spectrogram >> xpath=.. >> button",
            ".units button",
        ):
            page.locator(button).first.click()
            page.wait_for_function("() => player.duration > 0.1 && player.currentTime > 0")
        page.set_viewport_size({"width": 380, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380
    assert not page_errors and [url for url in requests if not url.startswith("data:")] == [page_copy.as_uri()]
