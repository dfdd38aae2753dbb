import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from helpers import make_tiny_config, make_unit_config, read_table_dict, write_joined_recording

import recrep
from recrep.io.tsv import read_tsv


def get_longest_word(data):
    """Return the longest training word, and the ids of the utterances that have it."""
    transcripts = {key: text.split() for key, text in read_table_dict(data / "train/text").items()}
    word = max(sorted({word for words in transcripts.values() for word in words}), key=len)
    return word, {key for key, words in transcripts.items() if word in words}


def test_a_written_word_is_found_and_the_next_query_loads_no_torch(data, trained_model, tmp_path):
    word, expected_ids = get_longest_word(data)
    hits = recrep.find_keywords(trained_model, data / "train_fbank", tmp_path, query=word, nj=1)
    assert hits[0].recording in expected_ids
    rows = list(read_tsv(tmp_path / "hits.tsv"))
    assert list(rows[0]) == ["query", "recording", "start", "end", "score"]
    assert [float(row["score"]) for row in rows] == sorted((hit.score for hit in hits), reverse=True)

    arguments = ["find", "--query", f"{word.capitalize()},", "--max-hits", "1"]
    arguments += map(str, [trained_model, data / "train_fbank", tmp_path])
    code = f"import sys; from recrep.cli.main import main; print(main({arguments}), 'torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "0 False\n"
    last_row = list(read_tsv(tmp_path / "hits.tsv"))[-1]
    assert (last_row["recording"], float(last_row["score"])) == (hits[0].recording, hits[0].score)


def test_user_text_stays_text(data, model, tmp_path):
    word, _ = get_longest_word(data)
    recrep.find_keywords(model, data / "dev_fbank", tmp_path, query=f"={word}<script>", nj=1)
    assert (tmp_path / "hits.tsv").read_text().splitlines()[1].startswith("'=")
    page = (tmp_path / "hits.html").read_text()
    assert "&lt;script&gt;" in page
    assert page.count("<script>") == 1


@pytest.mark.parametrize("task", ["units", "aligner"])
def test_an_example_is_found_at_its_time_and_changed_audio_is_indexed_again(data, tmp_path, task):
    recrep.train_model(make_unit_config(f"task={task}"), data / "train_fbank", tmp_path / "model", ngpu=0, nj=1)
    utterance_ids = list(read_table_dict(data / "train/wav.scp"))[:3]
    (tmp_path / "corpus").mkdir()
    for order in ([0, 1, 2], [1, 2, 0]):
        times = write_joined_recording(data, tmp_path / "long.wav", [utterance_ids[index] for index in order])
        samples, rate = soundfile.read(tmp_path / "long.wav")
        soundfile.write(tmp_path / "corpus/long.aiff", samples, rate)
        start = times[order.index(1), 0] + 0.1
        example = 0.1 * samples[round(start * rate) : round((start + 0.7) * rate)]
        soundfile.write(tmp_path / "example.wav", np.pad(example, rate // 2), rate)
        arguments = tmp_path / "model", tmp_path / "corpus", tmp_path / "out"
        hits = recrep.find_keywords(*arguments, example=tmp_path / "example.wav", nj=1)
        assert hits[0].recording == "long"
        assert (hits[0].start, hits[0].end) == pytest.approx((start, start + 0.7), abs=0.15)
    # Browsers do not play AIFF.
    assert 'data-audio="index/audio/0.ogg"' in (tmp_path / "out/hits.html").read_text()
    assert soundfile.info(tmp_path / "out/index/audio/0.ogg").duration == pytest.approx(len(samples) / rate, abs=0.01)
    with pytest.raises(recrep.RecrepError, match="a written query needs a recogniser"):
        recrep.find_keywords(*arguments, query="word")


@pytest.mark.parametrize("token_type", ["char", "sentencepiece"])
def test_a_replaced_model_is_indexed_again(data, model, tmp_path, token_type):
    word, _ = get_longest_word(data)
    shutil.copytree(model, tmp_path / "model")
    arguments = tmp_path / "model", data / "dev_fbank", tmp_path / "out"
    first_hits = recrep.find_keywords(*arguments, query=word[::-1], nj=1)
    shutil.rmtree(tmp_path / "model")
    config = make_tiny_config("asr.epochs=1", f"tokens.unit={token_type}")
    recrep.train_model(config, data / "dev_fbank", tmp_path / "model", ngpu=0, nj=1)
    hits = recrep.find_keywords(*arguments, query=word[::-1], nj=1)
    assert hits
    assert hits != first_hits
    assert hits == recrep.find_keywords(*arguments[:2], tmp_path / "new", query=word[::-1], nj=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "expected either written queries"),
        (["--query", " "], "--query is empty"),
        (["--queries", "missing.txt"], "missing.txt: no such file"),
        (["--example", "missing.wav"], "missing.wav: no such file"),
        (["--query", "a", "--example", "a.wav"], "expected either written queries"),
    ],
)
def test_invalid_queries_are_refused(cli, data, model, tmp_path, options, message):
    status, _, stderr = cli("find", *options, model, data / "dev", tmp_path / "out")
    assert status == 1
    assert message in stderr
    assert not (tmp_path / "out").exists()
