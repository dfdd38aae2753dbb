"""The Mboshi-French parallel corpus (Godard et al., 2018), with LIMSI's phone alignment of its dev set."""

import codecs
import logging
import re
from pathlib import Path

from recrep.corpora.corpus import Corpus, find_root, merge_sets, select_utterances, split_semi_supervised
from recrep.datadir.directory import Tables
from recrep.errors import ErrorCollector, RecrepError
from recrep.io.ctm import Alignments, Segment
from recrep.io.text import read_bytes, read_text, split_words

log = logging.getLogger(__name__)

_ALIGNMENT_PATH = "forced_alignments_supervised_spkr/limsi-align/dev0.seg"
# The phone stands between its neighbours. Then come the first frame, from 1, and the frames of three states.
_SEGMENT_LINE = re.compile(
    r"(?P<utterance>\S+) \d+:.(?P<phone>\S).\d 1 (?P<start>[1-9]\d{0,7})(?P<lengths>(?: \d{1,8}){3})"
)


def read(source: Path) -> Corpus:
    """Return `train`, `dev`, their union `all` and, if there are transcripts, the subsets of `train`."""
    root = _find_split_directory(source)
    sets = {set_name: _read_set(root / set_name) for set_name in ("train", "dev")}
    return Corpus(sets | {"all": merge_sets(sets.values())} | _split_training_set(sets["train"]))


def _split_training_set(train: Tables) -> dict[str, Tables]:
    """Return subsets for a recogniser. `dev` is the only test set, so `tune`, a sixteenth of `train`, replaces it."""
    utterance_ids = sorted(train["utt2spk"])
    if "text" not in train or len(utterance_ids) < 3:
        return {}
    tune = {*utterance_ids[1::16]}
    return {
        "tune": select_utterances(train, tune),
        "transcribed": select_utterances(train, {*utterance_ids} - tune),
    } | split_semi_supervised(train, tune)


def alignments(source: Path) -> dict[str, Alignments]:
    """Return the phone segments of `dev`, or nothing if `source` lacks LIMSI's alignment."""
    root = _find_split_directory(source)
    path = next(filter(Path.is_file, (root.parent / _ALIGNMENT_PATH, root / _ALIGNMENT_PATH, root / "dev0.seg")), None)
    if path is None:
        log.warning("%s: has no %s, so units cannot be scored", source, _ALIGNMENT_PATH)
        return {}
    utterance_ids = {audio.stem for audio in _list_audio_files(root / "dev")}
    errors = ErrorCollector()
    segments: Alignments = {}
    # Phones are Latin-1 and comments UTF-8, whose bytes str.splitlines would take for line ends.
    for line_number, raw_line in enumerate(read_bytes(path).removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        line = raw_line.decode("latin-1").replace("\t", " ").strip()
        if not line or line.startswith("#"):
            continue
        if (match := _SEGMENT_LINE.fullmatch(line)) is None:
            errors.add_message(f"{path}:{line_number}: expected a Latin-1 line such as `utterance 12:.bA1 1 41 2 3 4`.")
        elif match["utterance"] in utterance_ids:
            start = int(match["start"]) - 1
            end = start + sum(map(int, match["lengths"].split()))
            segments.setdefault(match["utterance"], []).append(Segment(start / 100, end / 100, match["phone"]))
    if not (segments or errors.messages):
        errors.add_message(f"{path}: aligns no utterance of {root / 'dev'}.")
    errors.raise_if_any()
    return {"dev": segments}


def _find_split_directory(source: Path) -> Path:
    """Return the parent of train and dev: the repository's full_corpus_newsplit, or a copy under any name."""
    try:
        return find_root(source, "full_corpus_newsplit/dev") / "full_corpus_newsplit"
    except RecrepError:
        return find_root(source, "dev")


def _list_audio_files(directory: Path) -> list[Path]:
    return sorted(directory.glob("[!.]*.wav"))


def _read_set(directory: Path) -> Tables:
    audio_paths = {path.stem: path for path in _list_audio_files(directory)}
    tables = {
        "wav.scp": {key: str(path) for key, path in audio_paths.items()},
        "utt2spk": {key: key.partition("_")[0] for key in audio_paths},
    }
    transcripts = {key: path for key in audio_paths if (path := directory / f"{key}.mb.cleaned").is_file()}
    if transcripts:
        words = {key: " ".join(split_words(read_text(path))) for key, path in transcripts.items()}
        tables["text"] = dict.fromkeys(audio_paths, "") | words
    return tables
