"""`recrep score wer` against sclite and jiwer, as whole processes, on sentences with about 15% errors."""

import random
import sys
from collections.abc import Iterator
from pathlib import Path

import peers
from timing import Commands, Row, compare_times, make_recrep_command
from workloads import SMALL_UTTERANCE_COUNT, generate_sentences

import recrep
from recrep.io.text import write_lines

SIZES = {"small": SMALL_UTTERANCE_COUNT, "large": 100_000}
_JIWER = """
import jiwer, sys
references, hypotheses = (dict(line.rstrip().partition(" ")[::2] for line in open(path)) for path in sys.argv[1:])
print(f"{100 * jiwer.process_words(list(references.values()), [hypotheses[key] for key in references]).wer:.2f}")
"""


def run_benchmark(corpus: Path | None, work_directory: Path) -> Iterator[Row]:
    """Yield the timings, with temporary files in `work_directory`. `corpus` is not read."""
    peers.install_peers("jiwer")
    sclite = [program, "sclite"] if (program := peers.find_program("sclite", "sctk")).endswith("sctk") else [program]
    ref, hyp, rng = work_directory / "ref", work_directory / "hyp", random.Random(0)
    for size, count in SIZES.items():
        references = generate_sentences(count, 12)
        hypotheses = [
            [new for word in words for new in rng.choices([[word], ["x"], [], [word, "x"]], [85, 9, 3, 3])[0]]
            for words in references
        ]
        for path, text in ((ref, references), (hyp, hypotheses)):
            write_lines(path, (f"s{n // 100:04}-{n:06} {' '.join(words)}" for n, words in enumerate(text)))
            trn = (f"{' '.join(words)} (s{n // 100:04}-{n:06})" for n, words in enumerate(text))
            write_lines(path.with_suffix(".trn"), trn)
        recrep_command = make_recrep_command("score", "wer", ref, hyp)
        workloads = {
            "sclite": Commands([*sclite, "-r", f"{ref}.trn", "-h", f"{hyp}.trn", "-i", "rm", "-o", "sum", "stdout"]),
            "jiwer": Commands([sys.executable, "-c", _JIWER, ref, hyp]),
        }
        yield from compare_times("WER", size, recrep_command, workloads)
        if recrep_command.stdout.split()[1] != workloads["jiwer"].stdout.strip():
            raise recrep.RecrepError(f"jiwer gives {workloads['jiwer'].stdout}, and recrep {recrep_command.stdout}")
