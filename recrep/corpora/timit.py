"""TIMIT, without the SA sentences: the usual train, dev and core test sets, in 39 phones."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from recrep.corpora.corpus import Corpus, parse_timed_lines
from recrep.datadir.directory import Tables
from recrep.errors import RecrepError
from recrep.io.ctm import Alignments, Segment
from recrep.io.walk import walk_files

_RATE = 16000
_AUDIO_PATH = re.compile(
    r"(?:^|/)(?P<part>train|test)/dr\d/(?P<speaker>[fm]\w+)/(?P<sentence>s[ix]\d+)\.wav(?:\.wav)?$"
)
_HELD_OUT_SPEAKERS = {
    "dev": """faks0 fdac1 fjem0 mgwt0 mjar0 mmdb1 mmdm2 mpdf0 fcmh0 fkms0 mbdg0 mbwm0 mcsh0 fadg0 fdms0 fedw0 mgjf0
        mglb0 mrtk0 mtaa0 mtdt0 mthc0 mwjg0 fnmr0 frew0 fsem0 mbns0 mmjr0 mdls0 mdlf0 mdvc0 mers0 fmah0 fdrw0 mrcs0
        mrjm4 fcal1 mmwh0 fjsj0 majc0 mjsw0 mreb0 fgjd0 fjmg0 mroa0 mteb0 mjfc0 mrjr0 fmml0 mrws1""",
    "test": """mdab0 mwbt0 felc0 mtas1 mwew0 fpas0 mjmp0 mlnt0 fpkt0 mlll0 mtls0 fjlm0 mbpm0 mklt0 fnlp0 mcmj0 mjdh0
        fmgd0 mgrt0 mnjm0 fdhc0 mjln0 mpam0 fmld0""",
}
_SPEAKER_TO_SET = {
    speaker: set_name for set_name, speakers in _HELD_OUT_SPEAKERS.items() for speaker in speakers.split()
}
# Each of the 39 phones, with the labels that fold into it. The glottal stop q is deleted.
_FOLDS = """aa=ao ae ah=ax=ax-h aw ay b ch d dh dx eh er=axr ey f g hh=hv ih=ix iy jh k l=el m=em n=en=nx ng=eng ow oy p
    r s sh=zh sil=bcl=dcl=gcl=kcl=pcl=tcl=h#=pau=epi t th uh uw=ux v w y z"""
_LABEL_TO_PHONE = {label: fold.split("=")[0] for fold in _FOLDS.split() for label in fold.split("=")}


def read(source: Path) -> Corpus:
    """Return the sets `train`, `dev` and `test`, whose transcripts are phones."""
    sets: dict[str, Tables] = {set_name: defaultdict(dict, utt2spk={}) for set_name in ("train", *_HELD_OUT_SPEAKERS)}
    for set_name, utterance_id, audio_path, label_path in _iterate_recordings(source):
        tables = sets[set_name]
        speaker = utterance_id.partition("_")[0]
        tables["wav.scp"][utterance_id] = str(audio_path)
        tables["utt2spk"][utterance_id] = speaker
        tables["spk2gender"][speaker] = speaker[0]
        tables["text"][utterance_id] = " ".join(phone.label for phone in _read_phones(label_path)) if label_path else ""
    return Corpus(sets)


def alignments(source: Path) -> dict[str, Alignments]:
    """Return the segments of each set, folded to 39 phones."""
    sets: dict[str, Alignments] = defaultdict(dict)
    for set_name, utterance_id, audio_path, label_path in _iterate_recordings(source):
        if label_path is None:
            raise RecrepError(f"{audio_path}: has no PHN file beside it.")
        sets[set_name][utterance_id] = list(_read_phones(label_path))
    return sets


def _read_phones(path: Path) -> Iterator[Segment]:
    for location, (label,), start, end in parse_timed_lines(path, "start end phone"):
        if label in _LABEL_TO_PHONE:
            yield Segment(start / _RATE, end / _RATE, _LABEL_TO_PHONE[label])
        elif label != "q":
            raise RecrepError(f"{location}: {label!r} is not a TIMIT phone.")


def _iterate_recordings(source: Path) -> Iterator[tuple[str, str, Path, Path | None]]:
    """Yield each utterance's set name, id, audio path and label path. File names may be in either case."""
    files = {path.as_posix().lower(): path for path in walk_files(source)}
    stems: dict[str, str] = {}
    for key in sorted(files):
        if (match := _AUDIO_PATH.search(key)) is None:
            continue
        utterance_id = f"{match['speaker']}_{match['sentence']}"
        stem = key[: match.end("sentence")]
        if utterance_id not in stems:
            stems[utterance_id] = stem
            if set_name := "train" if match["part"] == "train" else _SPEAKER_TO_SET.get(match["speaker"]):
                yield set_name, utterance_id, files[key], files.get(f"{stem}.phn")
        elif stems[utterance_id] != stem:  # Else it is SX1.WAV.wav, a converted copy of SX1.WAV.
            raise RecrepError(f"{source}: holds the corpus twice, as at {files[key]}. Name one copy.")
    if not stems:
        raise RecrepError(f"{source}: holds no file such as TRAIN/DR1/FCJF0/SX127.WAV. Is this the right corpus?")
