"""Input that claims or holds too much is refused quickly, in a process with little memory."""

import gzip
import struct
import subprocess
import sys

import pytest
import soundfile
from format_generators import write_elan, write_textgrid
from helpers import generate_noise, write_audio_directory, write_files

from recrep.io import text
from recrep.io.ctm import Segment

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")

# It prints what each expression raises. The cap is on top of what the imports take, which varies with the machine.
MEMORY_LIMITED_SCRIPT = """
import resource, sys
from pathlib import Path
from recrep import DataDir, RecrepError, compute_features, feature_options, load_config, read_matrix, validate
from recrep.corpora.conll import read_sets
from recrep.io import pipe
from recrep.io.arpa import read_arpa
from recrep.audio.reader import AudioReader
from recrep.io.ctm import read_ctm
from recrep.io.elan import read_elan
from recrep.io.frame_labels import read_frame_labels
from recrep.io.table import read_table
from recrep.io.textgrid import read_textgrid
from recrep.io.vectors import read_vectors

used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (int(sys.argv[1]) << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
for expression in sys.argv[2:]:
    try:
        eval(expression)
        print("accepted")
    except RecrepError as error:
        print(" ".join(str(error).split()))
"""


def assert_refused(directory, cases, megabytes=256):
    """`cases` has a part of the message for each expression."""
    command = [sys.executable, "-c", MEMORY_LIMITED_SCRIPT, str(megabytes), *cases]
    run = subprocess.run(command, cwd=directory, capture_output=True, text=True, timeout=120)
    assert run.returncode == 0, run.stderr
    for (expression, expected), message in zip(cases.items(), run.stdout.splitlines(), strict=True):
        assert expected in message, expression


def write_sparse_file(path, size, start=b""):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)


def test_archives_that_declare_a_terabyte_are_refused(tmp_path):
    headers = []
    for shape in [(10**6, 10**6), (2**31 - 1, 0), (0, 2**31 - 1), (-1, 1)]:
        headers += [type_token + struct.pack("<bibi", 4, shape[0], 4, shape[1]) for type_token in (b"FM ", b"DM ")]
        headers += [type_token + struct.pack("<ffii", 0, 1, *shape) for type_token in (b"CM ", b"CM2 ", b"CM3 ")]
    for index, header in enumerate([*headers, b"CM"]):
        write_sparse_file(tmp_path / str(index), 1 << 30, b"a \0B" + header)
    cases = {f"read_matrix('{index}:2')": f"{index}:2: no complete matrix" for index in range(len(headers) + 1)}
    write_files(tmp_path, vector=b"u \0B\4\xff\xff\xff\x7f\4\1\0\0\0", runs="u " + " ; ".join(["1 999999999"] * 250))
    cases["read_frame_labels('vector', {'u': 9})"] = "vector: no complete vector"
    cases["read_frame_labels('runs', {'u': 9})"] = "runs:1: 'u' has 249999999750 labels for 9 frames"
    cases["read_matrix('/dev/zero')"] = "/dev/zero: no complete matrix"
    assert_refused(tmp_path, cases)


def test_huge_or_endless_text_is_refused(tmp_path):
    write_sparse_file(tmp_path / "huge", text.MAX_BYTES + 1)
    write_sparse_file(tmp_path / "large", 1 << 30)
    bomb = gzip.compress(b"a" * (1 << 24)) * 64  # A gigabyte.
    write_files(tmp_path, **{"train.txt.gz": bomb}, arpa="\\data\\\nngram 1=1000000000000\n\\1-grams:\n")
    cases = {
        "read_table('huge')": "huge: has 4,294,967,297 bytes, over the limit",
        "read_table('large')": "large: too large for the available memory",
        "read_table('/dev/zero')": "/dev/zero: too large for the available memory",
        "read_vectors('/dev/zero')": "/dev/zero:1: over 1,000,000 characters",
        "read_arpa('arpa')": "arpa: has 1,000,000,000,000 n-grams, over the limit",
    }
    assert_refused(tmp_path, cases)
    cases = {
        "read_table('/dev/zero')": "/dev/zero: gives over 1,073,741,824 bytes",
        "read_sets('conll2000', Path())": f"train.txt.gz: gives over {text.MAX_EXPANSION * len(bomb):,} bytes",
    }
    assert_refused(tmp_path, cases, megabytes=1200)


def test_alias_and_entity_bombs_are_refused(tmp_path):
    def build_alias_bomb(layout, item):
        levels = (
            f"a{n + 1}: &a{n + 1} " + layout % ", ".join(item.format(k=k, n=n) for k in range(9)) for n in range(12)
        )
        return "\n".join(["a0: &a0 {x: 1}", *levels])

    files = {
        "lists": build_alias_bomb("[%s]", "*a{n}"),
        "maps": build_alias_bomb("{%s}", "k{k}: *a{n}"),
        "merges": build_alias_bomb("[{<<: [%s]}]", "*a{n}"),
        "circle": "seed: &a [*a]",
    }
    cases = {f"load_config('{name}')": f"{name}:1: its aliases stand for over" for name in files}
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    xml = f'<!DOCTYPE d [<!ENTITY e0 "x">{entities}]><ANNOTATION_DOCUMENT>&e12;</ANNOTATION_DOCUMENT>'
    write_files(tmp_path, **files, deep="seed: " + "[" * 50_000, long="#" * 100_001, eaf=xml, wide=xml.encode("utf-16"))
    cases |= {f"read_elan('{name}', '')": f"{name}: not an ELAN file: it declares XML" for name in ("eaf", "wide")}
    cases |= {"load_config('deep')": "deep:1: not valid YAML", "load_config('long')": "long:1: over 100,000 characters"}
    assert_refused(tmp_path, cases)


def test_implausible_audio_headers_are_refused(tmp_path):
    for name in ("a.wav", "a.flac"):
        soundfile.write(tmp_path / name, generate_noise(), 16000)
    wav, flac = ((tmp_path / name).read_bytes() for name in ("a.wav", "a.flac"))
    write_files(
        tmp_path,
        slow=wav[:24] + struct.pack("<I", 1) + wav[28:],
        fast=wav[:24] + struct.pack("<I", 2**31 - 1) + wav[28:],
        channels=wav[:22] + b"\xff\xff" + wav[24:],
        long=flac[:22] + b"\xff" * 4 + flac[26:],
        unknown=flac[:22] + bytes(4) + flac[26:],
    )
    write_sparse_file(tmp_path / "chunks", 1 << 30, wav[:12])
    write_sparse_file(tmp_path / "large", 1 << 30, wav[:40] + b"\xff" * 4)
    cases = {
        "AudioReader('slow')": "slow: claims a sample rate of 1 Hz",
        "AudioReader('fast')": "fast: claims a sample rate of 2147483647 Hz",
        "AudioReader('channels')": "channels: not readable as audio",
        "AudioReader('long')": "long: damaged or cut off",
        "AudioReader('unknown')": "unknown: damaged or cut off",
        "AudioReader('chunks')": "chunks: not readable as audio",
        "AudioReader('large').read(0, 5 * 10**8)": "large: too long for the available memory",
        "AudioReader('/dev/zero')": "/dev/zero: is empty",
        "feature_options('fbank', sample_frequency=768000, frame_length=1000)": "over the limit of 32768",
    }
    assert_refused(tmp_path, cases)


def test_implausible_times_are_refused(tmp_path):
    write_audio_directory(tmp_path / "data", {"r": generate_noise()}, utt2spk="u s\n", segments="u r 0 1e308\n")
    write_files(tmp_path, ctm="r 1 1e308 1e308 a\n")
    write_textgrid(tmp_path / "grid", tiers := {"tier": [Segment(0, 1e12, "a")]}, 1e12)
    write_elan(tmp_path / "eaf", tiers, None)
    cases = {
        "read_ctm('ctm')": "ctm:1: ends after the limit of 10,000,000 s",
        "read_textgrid('grid')": "grid: 'a' runs from 0 to 1e+12 s",
        "read_elan('eaf', '')": "eaf: 'a' runs from 0 to 1e+12 s",
        "validate('data', nj=1)": "segments:1: the segment from 0 to 1e+308 s lies outside",
        "compute_features('data', 'out', feature_options('fbank'), 1)": "segments:1: the segment from 0 to 1e+308 s",
    }
    assert_refused(tmp_path, cases)


def test_implausible_durations_are_refused(tmp_path):
    write_files(tmp_path, utt2spk="u s\n", reco2dur="a nan\nb inf\nc -1\nd 1e308\n")
    cases = {
        f"DataDir('.').get_recording_duration('{name}')": f"reco2dur:{n}: expected seconds"
        for n, name in enumerate("abcd", 1)
    }
    assert_refused(tmp_path, cases)


def test_a_command_with_endless_output_is_refused(tmp_path):
    assert_refused(
        tmp_path, {"setattr(pipe, 'MAX_OUTPUT', 1000), AudioReader('yes |')": "`yes` prints over 1,000 bytes"}
    )


def test_real_sizes_are_within_the_limits(tmp_path):
    assert text.MAX_BYTES > 10_000_000 * 400
    # Frame labels that are nearly all silence.
    labels = b"".join(b"u%d %s\n" % (n, b"1 " * 300 + b"%d " % (n % 40) * 9) for n in range(30_000))
    assert text.read_bytes(write_files(tmp_path, **{"a.gz": gzip.compress(labels)}) / "a.gz") == labels
    soundfile.write(tmp_path / "silence", generate_noise(60) * 0, 16000, format="FLAC")
    assert_refused(tmp_path, {"AudioReader('silence').read(0, 960_000)": "accepted"})


def test_shorten_that_unpacks_to_gigabytes_is_refused(tmp_path):
    def encode_rice(value, low_bits):
        return "0" * (value >> low_bits) + "1" + format(value % 2**low_bits, f"0{low_bits}b")

    fields = "sample_count -i 9", "sample_n_bytes -i 2", "channel_count -i 1", "sample_rate -i 8000"
    coding = "sample_byte_format -s2 01", "sample_coding -s26 pcm,embedded-shorten-v2.00"
    header = "\n".join(["NIST_1A", "   1024", *fields, *coding, "end_head\n"]).encode().ljust(1024)
    # 16-bit mono in blocks of a million samples, a thousand silent blocks, and the end.
    bits = (
        "".join(encode_rice(24, 2) + encode_rice(value, 24) for value in (5, 1, 10**6, 0, 0, 0))
        + 1000 * encode_rice(8, 2)
        + encode_rice(4, 2)
    )
    stream = bytes(int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8))
    (tmp_path / "a.sph").write_bytes(header + b"ajkg\2" + stream)
    assert_refused(tmp_path, {"AudioReader('a.sph')": "exceeds the memory limit"}, megabytes=16_000)
