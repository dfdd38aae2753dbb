"""Every command, and the Python API, as whole processes with their peak memory.

They run on the demo's synthetic speech, since some need true transcripts and phone times.
"""

import shlex
import sys
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path

import numpy as np
import soundfile
from timing import Commands, Row, make_recrep_command, time_once
from workloads import generate_sentences

import recrep
from recrep.io.conll import write_conll
from recrep.io.table import read_table
from recrep.io.text import write_lines

SIZES = {"small": 1, "large": 250}  # Utterances by each speaker, of whom 12 are in train.
_DEMO = shlex.quote(str(Path(__file__).resolve().parents[2] / "egs/demo/conf/default.yaml"))
_SHORT_TRAINING = f"--config {_DEMO} --set asr.epochs=1 --set pretrain.epochs=1 --set augment.speeds=[1]"
_COMMANDS = {
    "--help": "--help",
    "new": "new demo copy",
    "pinwheel": "pinwheel pinwheel",
    "unpack": "unpack downloads/corpus linked",
    "prepare": "prepare demo downloads/corpus data",
    "prepare --alignments": "prepare --alignments demo downloads/corpus phones",
    "import": "import downloads/corpus/train imported",
    "validate": "validate data/train",
    "add-noise": "add-noise data/train noisy",
    "features": "features fbank data/train fbank",
    "train, an epoch of pretraining": f"train {_SHORT_TRAINING} --set task=pretrain fbank exp/pretrain",
    "train, an epoch and its search": f"train {_SHORT_TRAINING} --dev data/dev fbank exp/asr",
    "train, units": f"train {_SHORT_TRAINING} --set task=units fbank exp/units",
    "search, one trial": f"search {_SHORT_TRAINING} --trials 1 --dev data/dev fbank search",
    "decode": "decode exp/asr fbank exp/asr/decode_train",
    "decode, units": "decode exp/units fbank exp/units/decode_train",
    "extract": "extract exp/asr fbank exp/export/train",
    "score wer": "score wer data/train/text exp/asr/decode_train/text --details exp/asr/decode_train/score_word",
    "score compare": "score compare data/train/text exp/asr/decode_train/text",
    "score units": "score units phones/train.ctm exp/units/decode_train/units.ctm",
    "score abx": "score abx phones/train.ctm fbank",
    "tsne": "tsne phones/train.ctm fbank exp/tsne/input",
    "draw": "draw exp/units fbank spaces",
    "report": "report exp",
    "align": "align --keep-going exp/asr long aligned",
    "train, an epoch of a tagger": "train --set task=tagger --set encoder.strides=[1,1] --set tagger.epochs=1"
    " --embeddings vectors.txt tags.conll tagger",
    "decode, tags": "decode tagger tags.conll tagged",
    "score spans": "score spans tags.conll tagged",
}
_CALLS = {
    "Model.transcribe": "Model('exp/asr').transcribe('long/all.wav')",
    "Model.extract": "Model('exp/asr').extract('long/all.wav')",
    "Model.label_units": "Model('exp/units').label_units('long/all.wav')",
}


def run_benchmark(corpus: Path | None, work_directory: Path) -> Iterator[Row]:
    """Yield the timings, with temporary files in `work_directory`. `corpus` is not read."""
    for size, utterances in SIZES.items():
        (work_directory / size).mkdir()
        with chdir(work_directory / size):
            yield time_once(
                "synthesise", size, make_recrep_command("synthesise", "--utterances", utterances, "downloads")
            )
            _write_text(40 * utterances)
            for case, arguments in _COMMANDS.items():
                if case == "align":
                    _write_long_recording()
                if case == "align" and size == "small":  # One epoch on twelve utterances cannot align a line.
                    recrep.train_model(recrep.load_config(overrides=_OVERFIT_SETTINGS), "fbank", "exp/asr")
                yield time_once(case, size, make_recrep_command(*shlex.split(arguments)))
            for case, call in _CALLS.items():
                yield time_once(case, size, Commands([sys.executable, "-c", f"from recrep import Model; {call}"]))


_OVERFIT_SETTINGS = [
    "recrep.enabled=false",
    "tokens.unit=word",
    "labels.align=true",
    "asr={epochs: 60, batch_frames: 500}",
]


def _write_long_recording() -> None:
    Path("long").mkdir()
    with soundfile.SoundFile("long/all.wav", "w", 16000, 1) as audio_file:
        for path in read_table("data/train/wav.scp").values():
            audio_file.write(soundfile.read(path)[0])
    write_lines(Path("long/wav.scp"), ["all long/all.wav"])
    write_lines(Path("long/lines"), (f"all {line}" for line in read_table("data/train/text").values()))


def _write_text(count: int) -> None:
    text, rng = generate_sentences(count, 20), np.random.default_rng(0)
    write_conll(Path("tags.conll"), ([(word, "O" if len(word) % 2 else "B-X") for word in words] for words in text))
    vocabulary = sorted({word for words in text for word in words})
    write_lines(Path("vectors.txt"), (" ".join([word, *map(str, rng.normal(size=100))]) for word in vocabulary))
