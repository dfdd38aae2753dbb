"""The Wall Street Journal corpus (WSJ0 and WSJ1), on its discs or merged: si284, dev93 and eval92."""

import re
from collections import defaultdict
from pathlib import Path

from recrep.corpora.corpus import Corpus, split_semi_supervised
from recrep.datadir.directory import Tables
from recrep.errors import ErrorCollector, RecrepError
from recrep.io.text import read_lines
from recrep.io.walk import walk_files

# The disc and the path of each index. Disc 13-32.1 has another h1_p0.ndx, which is eval93.
_INDICES = {
    "train": (("11-13.1", "wsj0/doc/indices/train/tr_s_wv1.ndx"), ("13-34.1", "wsj1/doc/indices/si_tr_s.ndx")),
    "dev": (("13-34.1", "wsj1/doc/indices/h1_p0.ndx"),),
    "test": (("11-13.1", "wsj0/doc/indices/test/nvp/si_et_20.ndx"),),
    "test_5k": (("11-13.1", "wsj0/doc/indices/test/nvp/si_et_05.ndx"),),
}
_CORPUS_PATH = re.compile(r".*?(?:/(?P<disc>\d+-\d+\.\d))?/(?P<path>wsj[01]/(?!(?:.*/)?wsj[01]/).+)")
_INDEX_LINE = re.compile(r"(?P<disc>\d+_\d+_\d):\s*/?(?P<path>\S+?)(?:\.wv1)?")
_TRANSCRIPT_LINE = re.compile(r"(?P<words>.*)\((?P<utterance>\w{8})\)")
_REPLACEMENTS = {"%PERCENT": "PERCENT", ".POINT": "POINT", "--DASH": "-DASH"}
_DROPPED_WORD = re.compile(r"\[[</].*\]|\[.*[>/]\]|[~.]")


class _FileIndex:
    """The files below `source`, by disc and lower-case path."""

    def __init__(self, source: Path) -> None:
        self._paths: dict[tuple[str | None, str], Path] = {}
        self.transcripts: dict[str, list[Path]] = defaultdict(list)  # By their session.
        for file in walk_files(source):
            if match := _CORPUS_PATH.fullmatch(file.as_posix().lower()):
                self._paths[match["disc"], match["path"]] = file
                if file.suffix.lower() == ".dot":
                    self.transcripts[file.name[:6].lower()].append(file)

    def find_file(self, disc: str, path: str) -> Path | None:
        """Return the file `path` of `disc` or of a merged copy; None if there is none."""
        return self._paths.get((disc, path)) or self._paths.get((None, path))


def read(source: Path) -> Corpus:
    """Return `train`, its semi-supervised subsets, `dev`, `test` and, if its index exists, `test_5k`."""
    files = _FileIndex(source)
    errors = ErrorCollector()
    sets = {}
    for set_name, indices in _INDICES.items():
        index_paths = {f"{disc}/{path}": files.find_file(disc, path) for disc, path in indices}
        if all(index_paths.values()):
            sets[set_name] = _read_set([index for index in index_paths.values() if index], files, errors)
        elif set_name != "test_5k":
            missing = next(relative_path for relative_path, index in index_paths.items() if index is None)
            raise RecrepError(f"{source}: holds no {missing}, on its disc or merged. It needs both WSJ0 and WSJ1.")
    errors.raise_if_any()
    return Corpus(sets | split_semi_supervised(sets["train"]))


def normalize_transcript(transcript: str) -> str:
    """Return `transcript`, a line of a .dot file, normalised by the rules of Kaldi's recipe."""
    words = []
    for word in transcript.upper().replace("\\", "").split():
        if not _DROPPED_WORD.fullmatch(word):
            word = re.sub(r"^<([\w']+)>$", r"\1", _REPLACEMENTS.get(word, word))
            words.append("<NOISE>" if re.fullmatch(r"\[.*\]", word) else word)
    return " ".join(words)


def _read_set(indices: list[Path], files: _FileIndex, errors: ErrorCollector) -> Tables:
    audio_paths = {}
    text = {}
    transcripts: dict[str, dict[str, str]] = {}
    for index in indices:
        for line_number, line in read_lines(index):
            if line.startswith(";") or "wsj0/si_tr_s/401/" in line.lower():  # That speaker is not part of si84.
                continue
            if (entry := _INDEX_LINE.fullmatch(line.lower())) is None:
                errors.add_message(
                    f"{index}:{line_number}: expected a line such as 11_2_1:wsj0/si_tr_s/011/011c0201.wv1."
                )
                continue
            utterance_id = Path(entry["path"]).name
            file = f"{entry['path']}.wv1"
            if (session := utterance_id[:6]) not in transcripts:
                transcripts[session] = _read_transcripts(files.transcripts[session])
            if (audio_path := files.find_file("{}-{}.{}".format(*entry["disc"].split("_")), file)) is None:
                errors.add_message(f"{index}:{line_number}: {file} is missing.")
            elif utterance_id not in transcripts[session]:
                errors.add_message(f"{index}:{line_number}: {utterance_id} has no line in any {session}00.dot.")
            else:
                audio_paths[utterance_id] = str(audio_path)
                text[utterance_id] = normalize_transcript(transcripts[session][utterance_id])
    return {
        "wav.scp": audio_paths,
        "text": text,
        "utt2spk": {utterance_id: utterance_id[:3] for utterance_id in audio_paths},
    }


def _read_transcripts(files: list[Path]) -> dict[str, str]:
    lines = (_TRANSCRIPT_LINE.fullmatch(line) for file in files for _, line in read_lines(file))
    return {line["utterance"].lower(): line["words"] for line in lines if line}
