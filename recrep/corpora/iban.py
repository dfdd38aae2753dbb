"""The Iban corpus of radio news (Juan et al., 2015), with a one-hour subset for low-resource experiments."""

from pathlib import Path

from recrep.corpora.corpus import Corpus, find_root, select_utterances
from recrep.datadir.directory import Tables
from recrep.errors import ErrorCollector
from recrep.io.table import read_table
from recrep.io.text import read_lines

_SILENCE_PHONE = "SIL"


def read(source: Path) -> Corpus:
    """Return the sets and the lexicon of the corpus in `source`.

    `train_1h`, `dev` and `untranscribed` partition the corpus's training utterances, and `train` is all of them
    except `dev`. `test_third` is every third utterance of `test`.
    """
    root = find_root(source, "data/train/train_text")
    errors = ErrorCollector()
    train = _read_set(root, "train", errors)
    test = _read_set(root, "test", errors)
    errors.raise_if_any()

    train_ids = sorted(train["text"])
    one_hour_ids = set(train_ids[::7])
    dev_ids = set(train_ids[3::21])  # The indices are 3 modulo 7, so dev is disjoint from train_1h.
    sets = {
        "train_1h": select_utterances(train, one_hour_ids),
        "dev": select_utterances(train, dev_ids),
        "untranscribed": select_utterances(train, set(train_ids) - one_hour_ids - dev_ids, transcribed=False),
        "train": select_utterances(train, set(train_ids) - dev_ids),
        "test": test,
        "test_third": select_utterances(test, sorted(test["text"])[::3]),
    }
    return Corpus(sets, _read_lexicon(root / "lang/dict/lexicon.txt"))


def _read_set(root: Path, set_name: str, errors: ErrorCollector) -> Tables:
    """Read the transcripts. An id such as ibf_001_002 determines the speaker, ibf_001, and the audio path."""
    text = read_table(root / "data" / set_name / f"{set_name}_text", errors)
    speakers = {}
    audio_paths = {}
    for utterance_id in text:
        speaker_id = utterance_id.rpartition("_")[0]
        audio_path = root / "data/wav" / speaker_id / f"{utterance_id}.wav"
        if not speaker_id or "/" in utterance_id:
            errors.add_message(
                f"{text.get_location(utterance_id)}: expected an id such as ibf_001_002, got {utterance_id!r}."
            )
        elif not audio_path.is_file():
            errors.add_message(f"{text.get_location(utterance_id)}: {audio_path} is missing.")
        speakers[utterance_id] = speaker_id
        audio_paths[utterance_id] = str(audio_path)
    return {"text": dict(text), "utt2spk": speakers, "wav.scp": audio_paths}


def _read_lexicon(path: Path) -> list[str]:
    """Return the lines of the lexicon, except those such as `<sil> SIL` whose pronunciation is silence."""
    entries = [line.split() for _, line in read_lines(path)]
    return [" ".join(fields) for fields in entries if fields[1:] != [_SILENCE_PHONE]]
