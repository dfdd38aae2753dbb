"""Re-encodes files as other programs save them, and applies seeded mutations to them."""

import os
import random
import re
import signal
import struct
from contextlib import contextmanager

import pytest

from recrep import RecrepError

ROUNDS = int(os.environ.get("RECREP_FUZZ", "1"))


def generate_rngs(count_per_round):
    return map(random.Random, range(count_per_round * ROUNDS))


REENCODINGS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16BE": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "tabs": lambda text: text.replace(" ", "\t").encode(),
    "trailing spaces": lambda text: text.replace("\n", " \n").encode(),
    "blank lines": lambda text: text.replace("\n", "\n\n").encode(),
    "no final newline": lambda text: text.rstrip("\n").encode(),
}
# A blank line ends a CoNLL sentence, and YAML forbids tabs.
SIGNIFICANT_CHANGES = {("conll", "blank lines"), ("yaml", "tabs")}

NUMBERS = [*b"0 -1 -0 1e308 1e999 1e-320 nan inf -inf .nan 1_0 0x10 1,5 4294967296".split(), b"9" * 30, b"9" * 5000]
FRAGMENTS = [
    *NUMBERS,
    *(bytes([byte]) for byte in b"\0\t\n\r \"'#()*,-./:;<=>[\\]{}\x85\xff"),
    *(text.encode() for text in ("\ufeff", "\u00a0", "\u2028", "\u200b", "\u0301", "²", "٣", "x" * 300)),
    *b"!!int |!!bool |!!float |!!timestamp |!!binary |!!set |&a |*a|<<: |? |null|[]|{}|2001-13-01|&#0;|--".split(b"|"),
]
FIELDS = [struct.pack("<i", value) for value in (0, 1, -1, 2**31 - 1, -(2**31), 2**16, 0x7FC00000)]


def mutate_bytes(rng, content):
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        # Binary headers are at the start.
        offset = rng.randrange(min(len(content), rng.choice([64, 1 << 30, 1 << 30])) + 1)
        prefix, suffix, lines = content[:offset], content[offset:], content.splitlines(keepends=True) or [b""]
        line, token = rng.randrange(len(lines)), re.search(rng.choice([rb"[-.\d]+", rb"[^\s\"=]+"]) + b"|$", suffix)
        content = rng.choice(
            [
                prefix,
                prefix + suffix[rng.randint(1, 8) :],
                prefix + rng.randbytes(1) + suffix[1:],
                prefix + rng.choice(FIELDS) + suffix[4:],
                prefix + rng.choice(FRAGMENTS) + suffix,
                prefix + suffix[: token.start()] + rng.choice(NUMBERS) + suffix[token.end() :],
                prefix + suffix[: token.start()] + rng.choice(FRAGMENTS) + suffix[token.end() :],
                b"".join(lines[:line] + lines[line + 1 :]),
                b"".join([*lines[:line], rng.choice(lines), *lines[line:]]),
            ]
        )
    return content


@contextmanager
def expect_success_or_located_error(location, path):
    """Allow only a RecrepError that names `location`, and no hang. After a failure, `path` is left for debugging."""
    previous_handler = signal.signal(signal.SIGPROF, lambda *_: pytest.fail(f"hangs on {path}"))
    signal.setitimer(signal.ITIMER_PROF, 10)  # CPU time, so that a busy machine causes no timeout.
    try:
        yield
    except RecrepError as error:
        assert str(location) in str(error)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous_handler)


def fuzz_file(rng, path, read, location=None, round_count=1, banned=b""):
    original = path.read_bytes()
    for _ in range(round_count):
        path.write_bytes(mutate_bytes(rng, original).translate(None, banned))
        with expect_success_or_located_error(location or path, path):
            read()
    path.write_bytes(original)


def assert_invariant_to_reencoding(path, read, format_name=""):
    original, expected = path.read_bytes(), read()
    for name, reencode in REENCODINGS.items():
        if (format_name, name) not in SIGNIFICANT_CHANGES:
            path.write_bytes(reencode(original.decode()))
            assert read() == expected, (path, name)
    path.write_bytes(original)
