"""Miniature corpora of synthetic utterances or sentences, in the layouts of the real ones."""

import gzip
import random

import numpy as np
import scipy.io
import soundfile
import soxr
import tokenizers
from helpers import read_table_dict, write_files
from safetensors.numpy import save_file

from recrep.io.annotations import write_annotations
from recrep.io.ctm import Segment, read_ctm

TIMIT_PHONE = {"sil": "h#", "a": "aa", "e": "eh", "i": "ix", "o": "ao", "u": "ux", "x": "zh", "k": "q"}


def iterate_utterances(data):
    """Yield the samples and the phone segments, in frames, of 12 synthetic utterances."""
    phones = read_ctm(data.parent / "downloads/corpus/train/phones.ctm")
    for name, path in list(read_table_dict(data / "train/wav.scp").items())[:12]:
        yield (
            soundfile.read(path, dtype="int16")[0],
            [(round(100 * start), round(100 * end), phone) for start, end, phone in phones[name]],
        )


def write_audio(path, samples, audio_format="WAV"):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, 16000, format=audio_format)


def write_an4(root):
    for set_name, speakers in {"train": ["fash", "mblw", "mblw2"], "test": ["fcaw"]}.items():
        stems = {f"an1-{speaker}-b": f"{set_name}/{speaker}/an1-{speaker}-b" for speaker in speakers}
        for stem in stems.values():
            write_audio(root / f"wav/{stem}.wav", np.zeros(160))
        files = {
            f"an4_{set_name}.fileids": "".join(f"{stem}\n" for stem in stems.values()),
            f"an4_{set_name}.transcription": "".join(f"<s> A GO </s> ({name})\n" for name in stems),
        }
        write_files(root / "etc", **files, **{"an4.dic": "A AH\nA(2) EY\nGO G OW\n"})


def write_demo(root):
    """Write the demo corpus without its audio."""
    write_files(root, **{"lexicon.txt": "ba b a\nfu f u\n"})
    for index, set_name in enumerate(("train", "dev", "test")):
        utterance_id = f"s{index}-1"
        write_files(
            root / set_name,
            text=f"{utterance_id} ba\n",
            **{"phones.ctm": f"{utterance_id} 1 0 0.1 b\n{utterance_id} 1 0.1 0.2 a\n"},
        )
        np.save(root / set_name / f"{utterance_id}.npy", np.ones((3, 2), np.float32))


def write_iban(root, data=None):
    """Write 28 training and 4 test utterances, in descending order. With `data`, the audio is synthetic speech."""
    if data is None:
        utterances = [(np.zeros(160), "ba fu")]
        lexicon = "ba\tb a\nfu\tf u\n"
    else:
        text = read_table_dict(data / "train/text")
        audio_paths = read_table_dict(data / "train/wav.scp")
        utterances = [(soundfile.read(audio_paths[key], dtype="int16")[0], text[key]) for key in list(text)[:32]]
        lexicon = (data / "lexicon.txt").read_text()
    for set_name, numbers in {"train": range(28, 0, -1), "test": range(32, 28, -1)}.items():
        lines = []
        for number in numbers:
            samples, words = utterances[(number - 1) % len(utterances)]
            speaker_id = f"ibf_{(number - 1) // 14:03}"
            write_audio(root / f"data/wav/{speaker_id}/{speaker_id}_{number:03}.wav", samples)
            lines.append(f"{speaker_id}_{number:03}  {words}  \n")
        write_files(root / "data" / set_name, **{f"{set_name}_text": "".join(lines)})
    write_files(root / "lang/dict", **{"lexicon.txt": "<sil>\tSIL\n<UNK>\tSIL\n" + lexicon})


def write_mboshi(root, data):
    lines = [b"# file created by a test", "#@ word=ńgáΩ\x85 nbs=3".encode()]
    for index, (samples, phones) in enumerate(iterate_utterances(data)):
        utterance_id, set_name = (
            f"spk{index // 6}_2015-01-02-03-04-05_elicit_Dico1_{index}",
            "dev" if index % 2 else "train",
        )
        write_audio(root / f"full_corpus_newsplit/{set_name}/{utterance_id}.wav", samples)
        write_files(
            root / f"full_corpus_newsplit/{set_name}",
            **{f"{utterance_id}.mb.cleaned": "wó  twε\n", f"._{utterance_id}.wav": "x"},
        )
        for start, end, phone in phones if set_name == "dev" else ():
            label = {"sil": ".", "a": "Â"}.get(phone, phone)
            lines.append(f"{utterance_id} 7::{label}w3 1 {start + 1} 1 1 {end - start - 2}".encode("latin-1"))
    write_files(root / "forced_alignments_supervised_spkr/limsi-align", **{"dev0.seg": b"\n".join(lines)})


def write_timit(root, data, case=str.upper):
    speakers = ["train/dr1/fxyz0", "train/dr2/mxyz1", "test/dr1/faks0", "test/dr1/mdab0"]
    for number, (samples, phones) in enumerate(iterate_utterances(data)):
        lines = "".join(f"{160 * start} {160 * end} {TIMIT_PHONE.get(phone, phone)}\n" for start, end, phone in phones)
        directory = speakers[number // 3]
        for stem in (f"{directory}/sx{number}", f"{directory}/sa1", "test/dr3/mzzz0/si5"):
            write_audio(root / case(f"timit/{stem}.wav"), samples, "NIST")
            (root / case(f"timit/{stem}.phn")).write_text(lines)


def write_xitsonga(root, data):
    intervals, labels = [], []
    for number, (samples, phones) in enumerate(iterate_utterances(data)):
        name = f"nchlt_tso_00{number // 6}f_{number:04}"
        write_audio(root / f"nchlt_tso/audio/00{number // 6}/{name}.wav", samples)
        intervals.append(f"{name} {phones[1][0] / 100} {phones[-2][1] / 100}\n")
        labels += [f"{name} {start / 100} {end / 100} {phone}\n" for start, end, phone in phones[1:-1]]
    write_files(root, **{"xitsonga_vad.txt": "".join(intervals), "xitsonga.phn": "".join(labels)})


def write_wsj(root, data, merged=False):
    def create_path(disc, path):
        file = root / (path if merged else f"{disc}/{path.upper() if disc == '13-16.1' else path}")
        file.parent.mkdir(parents=True, exist_ok=True)
        return file

    indices = {
        ("11-13.1", "wsj0/doc/indices/train/tr_s_wv1.ndx"): ("11-2.1", "wsj0/si_tr_s/011/011c02", 5),
        ("13-34.1", "wsj1/doc/indices/si_tr_s.ndx"): ("13-16.1", "wsj1/si_tr_s/46a/46ac02", 4),
        ("13-34.1", "wsj1/doc/indices/h1_p0.ndx"): ("13-16.1", "wsj1/si_dt_20/4k0/4k0c03", 1),
        ("11-13.1", "wsj0/doc/indices/test/nvp/si_et_20.ndx"): ("11-14.1", "wsj0/si_et_20/440/440c04", 1),
        ("11-13.1", "wsj0/doc/indices/test/nvp/si_et_05.ndx"): ("11-14.1", "wsj0/si_et_05/440/440c02", 1),
    }
    utterances = iterate_utterances(data)
    for index, (disc, session, count) in indices.items():
        lines, words = [";; an index", "11_2_1:wsj0/si_tr_s/401/401c0201.wv1"], []
        for stem in (f"{session}{number:02}" for number in range(1, count + 1)):
            write_audio(create_path(disc, f"{stem}.wv1"), next(utterances)[0], "NIST")
            lines.append(f"{disc.replace('-', '_').replace('.', '_')}: {stem}{'' if '_et_' in stem else '.wv1'}")
            words.append(f"[lip_smack] Mr\\. Doe <sells> ({stem[-8:]})\n")
        create_path(*index).write_text("\n".join(lines))
        create_path("13-33.1", f"{session}00.dot").write_text("".join(words))
    if not merged:
        create_path("13-32.1", "wsj1/doc/indices/h1_p0.ndx").write_text(
            "13_32_1:wsj1/si_et_h1/wsj64k/4oa/4oac0201.wv1\n"
        )


def write_xrmb(root, data):
    """Write the raw release. The first track is the time in ms, and is mistracked from 0.2 to 0.3 s."""
    rng, utterances = np.random.default_rng(0), list(iterate_utterances(data))
    for number in range(15):
        (samples, phones), speaker = utterances[number % 12], f"JW{11 + number}"
        samples = samples[: 16000 - 100 * number]
        (root / speaker).mkdir(parents=True)
        soundfile.write(root / speaker / "tp001.wav", soxr.resample(samples, 16000, 21739), 21739)
        times = np.arange(6866, len(samples) / 0.016, 6866)
        rows = np.column_stack([times, times.clip(max=999_000), rng.integers(-9000, 9000, (len(times), 15))])
        rows[(times > 2e5) & (times < 3e5), 1] = 1_000_000
        np.savetxt(root / speaker / "tp001.txy", rows, "%d", "\t")
        names = {"sil": "sp", "a": "AA1", "e": "EH0", "i": "IH2", "o": "OW1", "u": "UW1"}
        labels = [
            Segment(start / 100, end / 100, names.get(phone, phone.upper())) for start, end, phone in phones if end < 90
        ]
        (root / "annotation" / speaker).mkdir(parents=True)
        write_annotations(root / "annotation" / speaker, "tp001", {"phone": labels}, elan=False)


def write_xrmb_release(root, count=30, frames=24):
    rng, total = np.random.default_rng(0), count * frames
    arrays = {
        "MFCCS": rng.normal(size=(total, 39)),
        "ARTICS": rng.normal(size=(total, 16)),
        "LABELS": (np.arange(total) // 4 % 3)[:, None].astype(float),
        "LENGTHS": np.full((count, 1), frames),
    }
    root.mkdir()
    scipy.io.savemat(root / "XRMB_SEQ.mat", arrays)


NAMES, VERBS = ["Ada", "Bo", "Cy", "#1", "-LRB-"], ["met", "saw", "left"]


def generate_sentences(count, seed=0):
    """Yield sentences as rows of word, part of speech and IOB2 tag. A name after `in` is a location."""
    rng = random.Random(seed)
    for _ in range(count):
        rows = []
        for before, span_type in [(None, "PER"), (rng.choice(VERBS), "PER"), ("in", "LOC")][: rng.randint(1, 3)]:
            rows += [(before, "X", "O")] if before else []
            rows += [(rng.choice(NAMES), "N", f"{prefix}-{span_type}") for prefix in "BII"[: rng.randint(1, 3)]]
        yield rows


def format_conll(count, seed=0, line="{0} {1} {2}\n", end="\n"):
    return "".join("".join(line.format(*row) for row in rows) + end for rows in generate_sentences(count, seed))


def write_conll2000(root):
    write_files(root, **{"train.txt.gz": gzip.compress(format_conll(36).encode()), "test.txt": format_conll(5, 1)})


def write_conll2003(root):
    for seed, name in enumerate(("eng.train", "eng.testa", "eng.testb")):
        iob1 = format_conll(20, seed, "{0} {1} I-NP {2}\n").replace(" B-", " I-")
        write_files(root / "ner", **{name: "-DOCSTART- -X- O O\n\n" + iob1})


def write_wnut17(root):
    for seed, name in enumerate(("wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated")):
        write_files(root, **{name: format_conll(20, seed, "{0}\t{2}\n", "\t\n").replace("LOC", "creative-work")})


def write_glove(path):
    rng = np.random.default_rng(0)
    words = ["ada", "bo", "(", '"', "in", *VERBS]
    path.write_text("".join(f"{word} {' '.join(map(str, rng.normal(size=6).round(3)))}\n" for word in words))
    return path


def write_hub_model(directory):
    """Write a tokenizer and an embedding table. Return the vectors by token."""
    tokens = ["[UNK]", "ada", "b", "##o", "in", "(", "unseen", *VERBS]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece({token: n for n, token in enumerate(tokens)}))
    tokenizer.normalizer = tokenizers.normalizers.Lowercase()
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.enable_padding(length=5)
    tokenizer.save(str(write_files(directory) / "tokenizer.json"))
    vectors = np.random.default_rng(0).normal(size=(len(tokens), 8)).astype(np.float32)
    save_file({"bert.embeddings.word_embeddings.weight": vectors}, directory / "model.safetensors")
    return dict(zip(tokens, vectors, strict=True))
