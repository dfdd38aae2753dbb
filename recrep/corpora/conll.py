"""The three text corpora in CoNLL format, which differ mainly in their file names."""

import random
from pathlib import Path

from recrep.corpora.corpus import select_unique_path
from recrep.errors import RecrepError
from recrep.io.conll import Sentence, read_conll
from recrep.io.walk import walk_files

# For each set, the file names that distributions use.
TEXT_CORPORA: dict[str, dict[str, tuple[str, ...]]] = {
    "conll2000": {"train": ("train.txt", "train.txt.gz"), "test": ("test.txt", "test.txt.gz")},
    "conll2003": {
        "train": ("eng.train", "train.txt"),
        "dev": ("eng.testa", "valid.txt", "dev.txt"),
        "test": ("eng.testb", "test.txt"),
    },
    "wnut17": {"train": ("wnut17train.conll",), "dev": ("emerging.dev.conll",), "test": ("emerging.test.annotated",)},
}
_DEV_FRACTION = 1000 / 8936  # CoNLL-2000 has no dev set, so 1000 of its training sentences are drawn.


def read_sets(corpus: str, source: Path) -> dict[str, list[Sentence]]:
    """Return the sentences of `train`, `dev` and `test` of `corpus`, a key of TEXT_CORPORA, in `source`."""
    files = list(walk_files(source))
    sets = {
        name: read_conll(_find_file(source, files, file_names)) for name, file_names in TEXT_CORPORA[corpus].items()
    }
    if "dev" not in sets:
        train = sets["train"]
        rng = random.Random(0)
        # Unlike shuffle() and sample(), random() gives the same sequence in every Python release.
        order = sorted(range(len(train)), key=lambda _: rng.random())
        held_out = set(order[: max(round(_DEV_FRACTION * len(train)), 1)])
        sets["dev"] = [sentence for index, sentence in enumerate(train) if index in held_out]
        sets["train"] = [sentence for index, sentence in enumerate(train) if index not in held_out]
    return sets


def _find_file(source: Path, files: list[Path], file_names: tuple[str, ...]) -> Path:
    for name in file_names:
        if matches := [file for file in files if file.name == name]:
            return select_unique_path(source, matches)
    raise RecrepError(f"{source}: holds no {' or '.join(file_names)}. Is this the right corpus?")
