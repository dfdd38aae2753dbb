"""Word vectors from the static token vectors of a pretrained language model. The model itself is never run."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from recrep.errors import RecrepError
from recrep.features.pca import CovarianceAccumulator
from recrep.io.atomic_output import ArtifactType, list_user_files, stage_output
from recrep.io.conll import read_conll
from recrep.io.records import Record, load_record, save_record
from recrep.io.text import write_lines
from recrep.io.vectors import unescape_treebank
from recrep.types import FloatArray, StrPath

log = logging.getLogger(__name__)

_VECTORS_FILE, _SOURCE_FILE = "vectors.txt", "vectors.json"
_EMBEDDING_KEY_SUFFIXES = ("word_embeddings.weight", "wte.weight", "shared.weight", "embed_tokens.weight")


class _Source(Record):
    model: str


def make_vectors(model: StrPath, texts: Sequence[StrPath], out: StrPath, dim: int = 256) -> None:
    """Write `out/vectors.txt` for the words of the CoNLL files `texts`, and for the model's own whole words.

    `model` is a name on the Hugging Face hub, or a directory. A word's vector is the mean of its tokens' vectors,
    projected on the first `dim` principal axes of the model's embedding table, so it does not depend on `texts`.
    """
    from tokenizers import Tokenizer

    words = [
        unescape_treebank(word)
        for text in texts
        for sentence in read_conll(text, tagged=False)
        for word in sentence.words
    ]
    with stage_output(Path(out), ArtifactType.WORD_VECTORS, (_VECTORS_FILE, _SOURCE_FILE)) as staging_directory:
        tokenizer_path = _fetch_model_file(model, "tokenizer.json")
        try:
            tokenizer = Tokenizer.from_file(tokenizer_path)
        except Exception as error:  # The tokenizers library raises plain exceptions.
            raise RecrepError(f"{tokenizer_path}: not a tokenizer ({error}).") from None
        tokenizer.no_padding()
        table = _reduce_dimension(_read_embedding_table(_fetch_model_file(model, "model.safetensors")), dim)

        def encode_word(word: str) -> list[int]:
            # The space makes it the start of a word, for tokenizers that mark that.
            return list(tokenizer.encode(f" {word}", add_special_tokens=False).ids)

        decoded = (tokenizer.decode([token]).strip() for token in range(tokenizer.get_vocab_size()))
        whole_words = [word for token, word in enumerate(decoded) if word.isalpha() and encode_word(word) == [token]]
        word_tokens = {word: tokens for word in dict.fromkeys(words + whole_words) if (tokens := encode_word(word))}
        row_format = " %.3f" * table.shape[1]
        write_lines(
            staging_directory / _VECTORS_FILE,
            (word + row_format % (*table[ids].mean(0).tolist(),) for word, ids in word_tokens.items()),
        )
        save_record(staging_directory / _SOURCE_FILE, _Source(Path(model).name if Path(model).is_dir() else str(model)))
    log.info("%s: %d words, from the static token vectors of %s", Path(out, _VECTORS_FILE), len(word_tokens), model)


def resolve_vectors_path(path: StrPath) -> Path:
    """Return `path`, or its vectors.txt if it is a directory."""
    return Path(path, _VECTORS_FILE) if Path(path).is_dir() else Path(path)


def describe_vectors(path: Path) -> str:
    """Return the source of the vectors in `path`, so that results can name the external data that they use."""
    if (
        path.name == _VECTORS_FILE
        and (path.parent / _SOURCE_FILE).is_file()
        and _VECTORS_FILE not in list_user_files(path.parent)
    ):
        return f"static token vectors of {load_record(path.parent / _SOURCE_FILE, _Source).model}"
    return path.name


def _fetch_model_file(model: StrPath, file_name: str) -> str:
    if Path(model).is_dir():
        return str(Path(model, file_name))
    from huggingface_hub import hf_hub_download

    try:
        return hf_hub_download(str(model), file_name)
    except Exception as error:  # Its HTTP client's errors differ between releases.
        cause = str(error).strip().partition("\n")[0]
        raise RecrepError(f"{model}: no such directory, and the hub gave no {file_name}: {cause}") from None


def _read_embedding_table(path: str) -> FloatArray:
    try:
        with safe_open(path, "pt") as weights:
            if names := [name for name in sorted(weights.keys()) if name.endswith(_EMBEDDING_KEY_SUFFIXES)]:
                return np.asarray(weights.get_tensor(names[0]).float())
    except (SafetensorError, OSError) as error:
        raise RecrepError(f"{path}: cannot be read ({error}).") from None
    raise RecrepError(f"{path}: has no table of token vectors.")


def _reduce_dimension(table: FloatArray, dim: int) -> FloatArray:
    table = CovarianceAccumulator(np.array_split(table, 16)).compute_pca().keep_components(dim).project(table)
    return table / table.std()
