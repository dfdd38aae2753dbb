"""The optional inputs of training."""

from pathlib import Path
from typing import NamedTuple

from recrep.errors import RecrepError
from recrep.types import StrPath


class TrainingInputs(NamedTuple):
    """The paths that training takes beside the training set. Each is named as its option of `recrep train`."""

    dev: StrPath | None = None
    init: StrPath | None = None
    lexicon: StrPath | None = None
    unlabelled: StrPath | None = None
    view: StrPath | None = None
    embeddings: StrPath | None = None
    alignments: StrPath | None = None
    lm: StrPath | None = None
    lm_text: StrPath | None = None
    graphemes: StrPath | None = None

    def list_given(self) -> list[str]:
        """Return the names of the inputs that have a path."""
        return [name for name, path in self._asdict().items() if path is not None]

    def check_paths(self) -> None:
        """Raise RecrepError for an input that does not exist, or is a directory where a file is expected."""
        for name in self.list_given():
            path = Path(getattr(self, name))
            expected, may_be_directory = _EXPECTED[name]
            if not path.exists():
                raise RecrepError(f"{path}: no such file or directory; {format_option(name)} takes {expected}.")
            if path.is_dir() and not may_be_directory:
                raise RecrepError(f"{path}: is a directory; {format_option(name)} takes {expected}.")


# What each input is, and whether it may be a directory.
_EXPECTED = {
    "dev": ("held-out data of the same form as the training set", True),
    "init": ("a model directory", True),
    "lexicon": ("a file with a word and its phones on each line", False),
    "unlabelled": ("a data directory, or a directory of recordings", True),
    "view": ("a feats.scp, or its directory", True),
    "embeddings": ("word vectors as GloVe or word2vec text", True),
    "alignments": ("a file of frame labels from ali-to-phones", False),
    "lm": ("an ARPA file", False),
    "lm_text": ("a text file with a sentence on each line", False),
    "graphemes": ("a text file with a grapheme on each line", False),
}


def format_option(name: str) -> str:
    """Return the command-line option of the input `name`."""
    return "--" + name.replace("_", "-")
