"""Seeded properties of every parser: files read back as written, however they were saved; damage is refused by name.

RECREP_FUZZ=N makes them a fuzz run, with N times as many seeds.
"""

import gzip
import os
import random
import re
from functools import partial
from importlib import import_module

import corpus_fixtures
import numpy as np
import pytest
import soundfile
from format_generators import (
    FORMATS,
    TEXT,
    generate_word,
    generate_words,
    read_config,
    read_label_names,
    read_last_channel,
    write_random_table,
    write_textgrid,
)
from fuzzing import assert_invariant_to_reencoding, fuzz_file, generate_rngs
from helpers import generate_noise, get_shared_path, write_audio_directory

import recrep
from recrep import RecrepError
from recrep.corpora.conll import read_sets
from recrep.datadir.directory import write_tables
from recrep.io.ark import append_matrix
from recrep.io.ctm import Segment
from recrep.io.table import read_table
from recrep.io.textgrid import read_textgrid

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # numpy's, about damaged numbers.


@pytest.mark.parametrize("format_name", FORMATS)
def test_each_format_round_trips(tmp_path, format_name):
    write, read = FORMATS[format_name]
    for rng in generate_rngs(8):
        expected = write(rng, path := tmp_path / "lines")  # One reader needs this name.
        assert read(path) == expected


@pytest.mark.parametrize("format_name", TEXT)
def test_reencoding_changes_nothing(tmp_path, format_name):
    write, read = TEXT[format_name]
    for rng in generate_rngs(2):
        write(rng, path := tmp_path / "lines")
        assert_invariant_to_reencoding(path, partial(read, path), format_name)


@pytest.mark.parametrize("format_name", FORMATS)
def test_damage_is_read_or_refused_by_name(tmp_path, format_name):
    write, read = FORMATS[format_name]
    for rng in generate_rngs(4):
        write(rng, path := tmp_path / "lines")
        fuzz_file(rng, path, partial(read, path), round_count=25)


@pytest.mark.parametrize("format_name", ["long_textgrid", "short_textgrid", "eaf", "arpa"])
def test_a_file_with_a_known_end_is_refused_if_cut_at_any_line(tmp_path, format_name):
    write, read = TEXT[format_name]
    write(random.Random(0), path := tmp_path / "file")
    lines = path.read_bytes().splitlines(keepends=True)
    for count in range(len(lines)):
        path.write_bytes(b"".join(lines[:count]))
        with pytest.raises(RecrepError, match=re.escape(str(path))):
            read(path)


def test_a_textgrids_times_keep_their_sign_and_exponent(tmp_path):
    write_textgrid(path := tmp_path / "file", {"tier": [Segment(0.25, 0.75, "a")]}, 1)
    path.write_text(path.read_text().replace("0.25", "-0.25").replace("0.75", "7.5e-05"))
    assert read_textgrid(path) == [("tier", [(-0.25, 7.5e-05, "a")])]


@pytest.mark.parametrize(
    "line", ["asr.epochs: 3", "seed: !!bool 3", "seed: !!int", "task: 0x" + "f" * 5000], ids=range(4)
)
def test_yaml_regressions_from_fuzzing_are_refused(tmp_path, line):
    (path := tmp_path / "file").write_text(line)
    with pytest.raises(RecrepError, match=re.escape(f"{path}:1: ")):
        read_config(path)


def test_frame_labels_are_read_from_a_pipe():
    reader, writer = os.pipe()
    with open(reader, "rb"):
        with open(writer, "wb") as file:
            file.write(b"u 7 12\n")
        assert read_label_names(f"/dev/fd/{reader}") == {"u": ["7"] * 12}


def test_a_damaged_gzip_file_is_read_or_refused(tmp_path):
    for rng in generate_rngs(2):
        table = write_random_table(rng, plain := tmp_path / "table")
        (path := tmp_path / "table.gz").write_bytes(gzip.compress(plain.read_bytes()))
        assert read_table(path) == table
        fuzz_file(rng, path, partial(read_table, path), round_count=25)


@pytest.mark.parametrize("container", ["MP3", "OGG"])
def test_damaged_lossy_audio_is_read_or_refused(tmp_path, container):
    soundfile.write(path := tmp_path / "audio", generate_noise(0.2), 16000, format=container)
    for rng in generate_rngs(1):
        fuzz_file(rng, path, partial(read_last_channel, path), round_count=20)


def test_damaged_shorten_is_read_or_refused(tmp_path):
    (path := tmp_path / "audio").write_bytes(get_shared_path("corpora/sphere/123_1pcle_shn.sph").read_bytes()[:1500])
    for rng in generate_rngs(1):
        fuzz_file(rng, path, partial(read_last_channel, path), round_count=30)


def write_random_data_directory(rng, directory):
    """Every table that recrep checks."""
    write_audio_directory(directory, {"r": generate_noise(0.1)})
    utterances = {f"{speaker}-{generate_word(rng)}": speaker for speaker in ("a", "ŋ")}
    with (directory / "ark").open("wb") as file:
        feats, cmvn = (append_matrix(file, "a", np.ones((2, dim), "f"), directory / "ark") for dim in (3, 4))
    tables = {
        "utt2spk": utterances,
        "text": {name: " ".join(generate_words(rng, 0)) for name in utterances},
        "segments": {name: f"r 0.0{rng.randrange(5)} {rng.choice(['0.09', '-1', '0.1 0'])}" for name in utterances},
        "feats.scp": dict.fromkeys(utterances, f"{feats}[0:1,0:2]"),
        "utt2dur": dict.fromkeys(utterances, "0.05"),
        "utt2num_frames": dict.fromkeys(utterances, "2"),
        "wav.scp": {"r": str(directory / "r.wav")},
        "reco2dur": {"r": "0.1"},
        "spk2gender": {"a": "f", "ŋ": "m"},
        "cmvn.scp": {"a": cmvn, "ŋ": cmvn},
    }
    write_tables(directory, tables)
    return tables


def read_validated_tables(directory):
    recrep.validate(directory, nj=1)
    tables = recrep.DataDir(directory).tables
    return {name: {key: value.replace("\t", " ") for key, value in tables[name].items()} for name in tables}


def test_a_data_directory_withstands_reencoding_and_damage(tmp_path):
    for rng in generate_rngs(1):
        tables = write_random_data_directory(rng, tmp_path)
        assert read_validated_tables(tmp_path) == tables
        for name in [*tables, "spk2utt"]:
            assert_invariant_to_reencoding(tmp_path / name, partial(read_validated_tables, tmp_path))
            # With a bar, an scp value would be run as a command.
            fuzz_file(
                rng, tmp_path / name, partial(read_validated_tables, tmp_path), tmp_path, round_count=15, banned=b"|"
            )


# How each is built, and its label files.
CORPORA = {
    "an4": (
        lambda root, _: corpus_fixtures.write_an4(root),
        ["an4_train.transcription", "an4_train.fileids", "an4.dic"],
    ),
    "demo": (
        lambda root, _: corpus_fixtures.write_demo(root),
        ["train/text", "train/phones.ctm", "lexicon.txt", "*.npy"],
    ),
    "mboshi": (corpus_fixtures.write_mboshi, ["*.mb.cleaned", "dev0.seg"]),
    "timit": (corpus_fixtures.write_timit, ["SX0.PHN"]),
    "wsj": (corpus_fixtures.write_wsj, ["tr_s_wv1.ndx", "011c0200.dot"]),
    "xitsonga": (corpus_fixtures.write_xitsonga, ["xitsonga_vad.txt", "xitsonga.phn"]),
    "xrmb": (corpus_fixtures.write_xrmb, ["JW11/tp001.txy", "JW25/tp001.TextGrid"]),
    "xrmb release": (lambda root, _: corpus_fixtures.write_xrmb_release(root, frames=1), ["XRMB_SEQ.mat"]),
}


def read_corpus(name, root):
    module = import_module(f"recrep.corpora.{name.split()[0]}")
    sets, lexicon, matrices = module.read(root)
    texts = [{key: line.split() for key, line in tables.pop("text", {}).items()} for tables in sets.values()]
    tracks = [matrix.tobytes() for set_matrices in matrices.values() for matrix in set_matrices.values()]
    return sets, texts, [*map(str.split, lexicon)], tracks, hasattr(module, "alignments") and module.alignments(root)


@pytest.mark.parametrize("name", CORPORA)
def test_a_corpus_withstands_reencoding_and_damage(data, tmp_path, name):
    build, patterns = CORPORA[name]
    build(root := tmp_path / "corpus", data)
    for path in (min(root.rglob(pattern)) for pattern in patterns):
        if path.suffix not in (".npy", ".mat", ".seg"):
            assert_invariant_to_reencoding(path, partial(read_corpus, name, root))
        for rng in generate_rngs(1):
            fuzz_file(rng, path, partial(read_corpus, name, root), root, round_count=10)


def test_mboshis_alignment_resaved_in_its_own_encoding(data, tmp_path):
    corpus_fixtures.write_mboshi(tmp_path, data)
    expected, path = read_corpus("mboshi", tmp_path), next(tmp_path.rglob("dev0.seg"))
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b" \r\n\r\n").replace(b" ", b"\t"))
    assert read_corpus("mboshi", tmp_path) == expected


@pytest.mark.parametrize("name", ["conll2000", "conll2003", "wnut17"])
def test_a_damaged_text_corpus_is_read_or_refused(tmp_path, name):
    getattr(corpus_fixtures, f"write_{name}")(tmp_path)
    for rng in generate_rngs(1):
        for path in sorted(path for path in tmp_path.rglob("*") if path.is_file()):
            fuzz_file(rng, path, partial(read_sets, name, tmp_path), round_count=5)
