import functools
import http.server
import io
import shutil
import tarfile
import threading
from collections import defaultdict

import numpy as np
import pytest
import soundfile
from helpers import read_table_dict, write_files

import recrep
from recrep.corpora.voice import ARTICULATORS


def test_an4_has_three_sets_without_a_shared_speaker(an4):
    speakers = {name: read_table_dict(an4 / name / "utt2spk") for name in ("train", "dev", "test")}
    assert (len(speakers["train"]) + len(speakers["dev"]), len(speakers["test"])) == (948, 130)
    assert sum(len(set(utt2spk.values())) for utt2spk in speakers.values()) == 74 + 10
    assert read_table_dict(an4 / "train/text")["fash-an251-b"] == "YES"
    assert "valid" in recrep.validate(an4 / "dev", nj=1)


def test_the_demos_phone_times_and_tracks_fit_its_audio(data):
    corpus = data.parent / "downloads/corpus/train"
    phones, jaw = defaultdict(list), defaultdict(list)
    for line in (corpus / "phones.ctm").read_text().splitlines():
        name, _, start, duration, phone = line.split()
        phones[name].append((round(100 * float(start)), round(100 * float(duration)), phone))
    for name, words in read_table_dict(data / "train/text").items():
        tracks, (samples, _) = np.load(corpus / f"{name}.npy"), soundfile.read(corpus / f"{name}.wav")
        assert "".join(phone for *_, phone in phones[name] if phone != "sil") == words.replace(" ", "")
        assert tracks.shape == (sum(phones[name][-1][:2]), len(ARTICULATORS)) and len(samples) == 160 * len(tracks)
        amplitudes = defaultdict(list)
        for start, frames, phone in phones[name]:
            jaw[phone].append(tracks[start + frames // 2, 0])
            amplitudes["vowel" if phone in "aeiou" else phone].append(
                samples[160 * start : 160 * (start + frames)].std()
            )
        assert min(amplitudes["vowel"]) > max(amplitudes["sil"])
    assert min(jaw["a"]) > max(jaw["i"])


def test_an_edited_set_is_kept(data, tmp_path, caplog):
    recrep.prepare("demo", data.parent / "downloads", tmp_path)
    (tmp_path / "dev/text").write_text("mine\n")
    shutil.rmtree(tmp_path / "test")
    recrep.prepare("demo", data.parent / "downloads", tmp_path)
    assert (tmp_path / "dev/text").read_text() == "mine\n" and "kept as it is" in caplog.text
    assert read_table_dict(tmp_path / "test/text") == read_table_dict(data / "test/text")


@pytest.mark.parametrize("form", ["directory", "gztar", "zip", "url"])
def test_unpack_accepts_directories_archives_and_urls(tmp_path, form, monkeypatch):
    source = directory = write_files(tmp_path / "source", file="content")
    if form != "directory":
        source = shutil.make_archive(tmp_path / "archive", "gztar" if form == "url" else form, directory)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        if form == "url":
            monkeypatch.setenv("no_proxy", "127.0.0.1")
            threading.Thread(target=server.handle_request).start()
            source = f"http://127.0.0.1:{server.server_port}/archive.tar.gz"
        recrep.unpack(source, tmp_path / "out")
    assert (tmp_path / "out/corpus/file").read_text() == "content"
    recrep.unpack(write_files(tmp_path / "other", file="new"), tmp_path / "out")
    assert (directory / "file").read_text() == "content"


def test_a_bad_archive_leaves_nothing(tmp_path):
    with tarfile.open(tmp_path / "escapes.tar", "w") as tar:
        tar.addfile(tarfile.TarInfo("../../../outside"), io.BytesIO())
    truncated = shutil.make_archive(tmp_path / "cut", "gztar", write_files(tmp_path / "s", file=np.random.bytes(99999)))
    with open(truncated, "r+b") as file:
        file.truncate(50000)
    for archive, cause in (
        (tmp_path / "escapes.tar", "outside the archive"),
        (truncated, "not a whole tar or zip archive"),
    ):
        with pytest.raises(recrep.RecrepError, match=cause):
            recrep.unpack(archive, tmp_path / "out")
    assert not (tmp_path / "out").exists() and not (tmp_path / "outside").exists()
