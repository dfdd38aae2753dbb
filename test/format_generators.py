"""A random file in each format that recrep reads. Each writer returns what its reader must give."""

from functools import partial
from itertools import groupby, pairwise

import kaldiio
import msgspec
import numpy as np
import soundfile
from helpers import generate_noise
from praatio import textgrid

import recrep
from recrep.audio.reader import AudioReader
from recrep.config.layers import ConfigLayers, format_yaml
from recrep.config.loading import load_config_layers
from recrep.datadir.transcript_lines import read_transcript_lines, write_transcript_lines
from recrep.io.ark import append_matrix
from recrep.io.arpa import ArpaModel, NgramTable, read_arpa, write_arpa
from recrep.io.conll import read_conll, write_conll
from recrep.io.ctm import Segment, read_ctm, write_ctm
from recrep.io.elan import ElanDocument, read_elan
from recrep.io.frame_labels import read_frame_labels
from recrep.io.lexicon import read_pronunciations
from recrep.io.table import read_table, write_table
from recrep.io.text import write_lines
from recrep.io.textgrid import TextGridDocument, read_textgrid
from recrep.io.vectors import read_vectors

LETTERS = "abcXYZ019éŋʰ中𐐀'\"#<&;:=%\\[]()!-_."


def generate_word(rng):
    return rng.choice("abŋ中") + "".join(rng.choices(LETTERS, k=rng.randrange(5))) + rng.choice("xé")


def generate_words(rng, min_count=1, max_count=4):
    return [generate_word(rng) for _ in range(rng.randint(min_count, max_count))]


def generate_ids(rng, count=4):
    return [f"{generate_word(rng)}{index}" for index in range(count)]


def generate_segments(rng, label=generate_word):
    times = sorted(rng.sample(range(0, 100_000, 25), 6))
    kept = [pair for pair in pairwise(times) if rng.random() < 0.7] or [times[:2]]
    return [Segment(start / 1000, end / 1000, label(rng)) for start, end in kept]


def generate_tiers(rng):
    """Some labels look like the formats' own syntax."""
    syntax_like_labels = ["item [2]:", "intervals [1]:", '"IntervalTier"', 'text = "', "<!ENTITY", "]]>", "12", "! 3"]
    return {
        name: generate_segments(rng, lambda rng: rng.choice([generate_word(rng), rng.choice(syntax_like_labels)]))
        for name in generate_ids(rng, 2)
    }


def round_times(layers):
    return {name: [(round(a, 6), round(b, 6), label) for a, b, label in layer] for name, layer in dict(layers).items()}


def write_random_table(rng, path):
    write_table(path, table := {name: " ".join(generate_words(rng, 0)) for name in generate_ids(rng)})
    return table


def write_random_ctm(rng, path):
    write_ctm(path, alignments := {name: generate_segments(rng) for name in generate_ids(rng, 2)})
    return alignments


def write_random_conll(rng, path):
    tags = ["O", "B-NP", "I-NP", "S-a-b"]
    write_conll(path, sentences := [[[token, rng.choice(tags)] for token in generate_words(rng)] for _ in range(3)])
    return sentences


def write_random_arpa(rng, path):
    vocabulary, orders = ["<s>", "</s>", "<unk>", *generate_ids(rng, 3)], []
    for order in range(1, (max_order := rng.randint(1, 3)) + 1):
        ids = [[n, *rng.choices(range(6), k=order - 1)] for n in range(6)]
        weights, backoffs = np.float32([[-(10 ** rng.uniform(-6, 1.9)) for _ in ids] for _ in range(2)])
        orders.append(NgramTable(np.array(ids), weights, backoffs * (order < max_order)))
    write_arpa(path, model := ArpaModel(vocabulary, orders))
    return convert_arpa_to_lists(model)


def convert_arpa_to_lists(model):
    return model.words, [[array.tolist() for array in grams] for grams in model.orders]


def write_random_lexicon(rng, path):
    lexicon = {
        name: [[*generate_words(rng), f"p{variant}"] for variant in range(rng.randint(1, 3))]
        for name in generate_ids(rng)
    }
    lines = ([name + rng.choice(["", "(2)"]), *phones] for name in lexicon for phones in lexicon[name])
    write_lines(path, map(" ".join, lines))
    return lexicon


def write_random_lines(rng, path):
    lines = {name: [generate_words(rng) for _ in range(rng.randint(1, 3))] for name in generate_ids(rng, 2)}
    write_transcript_lines(path.parent, {name: [*map(" ".join, lines[name])] for name in lines})
    return lines


def read_line_words(path):
    return {name: [line.words for line in lines] for name, lines in read_transcript_lines(path.parent).items()}


def write_random_labels(rng, path, form):
    labels = {name: sorted(rng.choices(["1", "7", "23"], k=12)) for name in ("u", "ü")}
    if form == "binary":
        kaldiio.save_ark(str(path), {name: np.array(row, np.int32) for name, row in labels.items()})
    elif form == "runs":
        runs = {name: (f"{label} {len([*run])}" for label, run in groupby(row)) for name, row in labels.items()}
        write_table(path, {name: " ; ".join(runs[name]) for name in runs})
    else:
        write_table(path, {name: " ".join(row) for name, row in labels.items()})
    return labels


def read_label_names(path):
    actual, classes = read_frame_labels(path, {"u": 12, "ü": 12})
    return {name: [classes[index] for index in row] for name, row in actual.items()}


def write_random_vectors(rng, path):
    """Centred and scaled already, as the reader leaves them."""
    first = rng.choices([-1, 1], k=3)
    vectors = dict(zip(generate_ids(rng, 2), [first, [-value for value in first]], strict=True))
    lines = (
        " ".join([name, *(rng.choice(["{}", "{:.3f}", "{:e}"]).format(v) for v in vectors[name])]) for name in vectors
    )
    write_lines(path, [*rng.choice([[], ["2 3"]]), *lines])
    return vectors


def read_vector_lists(path):
    vectors = read_vectors(path)
    return dict(zip(vectors.words, vectors.values.tolist(), strict=True))


def write_random_conf(rng, path):
    options = {
        "sample_frequency": rng.choice([8000, 44100]),
        "frame_length": rng.uniform(20, 40),
        "dither": rng.random(),
        "num_ceps": rng.randint(1, 23),
        "high_freq": -rng.randrange(400),
        "snip_edges": rng.random() < 0.5,
        "window_type": rng.choice(["hamming", "sine"]),
    }
    write_lines(path, (f"--{name.replace('_', '-')}={str(value).lower()} # a b" for name, value in options.items()))
    return recrep.feature_options("mfcc", **options)


def write_random_yaml(rng, path):
    overrides = [
        f"seed={rng.randrange(99)}",
        f"asr.learning_rate={10 ** -rng.uniform(1, 7)}",
        "encoder.strides=[2, 1, 1]",
    ]
    config = recrep.load_config(overrides=overrides)
    values = msgspec.json.decode(msgspec.json.encode(config))
    kept = {"seed": values["seed"], "asr": {"learning_rate": config.asr.learning_rate}, "encoder": values["encoder"]}
    other = rng.choice(sorted(values.keys() - kept.keys()))
    path.write_text(format_yaml(kept | {other: values[other]}))
    return config


def read_config(path):
    (layers := ConfigLayers()).add_layers(load_config_layers([path]))  # As a recipe lays one file over another.
    return layers.build_settings(recrep.Config)


def write_random_textgrid(rng, path, form="long_textgrid"):
    write_textgrid(path, layers := generate_tiers(rng), 100)
    if form != "long_textgrid":
        grid = textgrid.Textgrid(0, 100)
        grid.addTier(textgrid.PointTier("points", [(1, "a")], 0, 100))
        for name, layer in layers.items():
            grid.addTier(textgrid.IntervalTier(name, layer, 0, 100))
        grid.save(str(path), form, includeBlankSpaces=True)
    return layers


def write_random_eaf(rng, path):
    write_elan(path, layers := generate_tiers(rng), path.with_name("a é.wav"))
    return layers


def write_random_ark(rng, path, form):
    """Whole numbers up to 255, which every form keeps to within rounding."""
    matrix = np.float32([[0, 255, 9], *(rng.sample(range(256), 3) for _ in range(rng.randrange(3)))])
    if form in ("f4", "f8"):
        with path.open("wb") as file:
            append_matrix(file, "a", matrix.astype(form), path)
    else:
        kaldiio.save_ark(str(path), {"a": matrix}, **{"text": True} if form == "text" else {"compression_method": form})
    return matrix.tolist()


def read_rounded_matrix(path):
    return recrep.read_matrix(f"{path}:2").round().tolist()


def write_random_audio(rng, path, container, subtype):
    samples = generate_noise(0.02, rng.randrange(1000)).reshape(-1, rng.choice([1, 2]))
    soundfile.write(path, samples / 32768, rate := rng.choice([8000, 16000, 44100]), subtype, format=container)
    return rate, samples[:, -1].tolist()


def read_last_channel(path):
    with AudioReader(str(path), may_be_command=False) as audio:
        return audio.rate, audio.read(*audio.get_sample_range(0, None, 0), audio.channels - 1).tolist()


TEXT = {
    "table": (
        write_random_table,
        lambda path: {key: " ".join(value.split()) for key, value in read_table(path).items()},
    ),
    "ctm": (write_random_ctm, lambda path: round_times(read_ctm(path))),
    "conll": (write_random_conll, lambda path: [sentence.rows for sentence in read_conll(path)]),
    "arpa": (write_random_arpa, lambda path: convert_arpa_to_lists(read_arpa(path))),
    "lexicon": (write_random_lexicon, read_pronunciations),
    "lines": (write_random_lines, read_line_words),
    "labels": (partial(write_random_labels, form="frames"), read_label_names),
    "label_runs": (partial(write_random_labels, form="runs"), read_label_names),
    "vectors": (write_random_vectors, read_vector_lists),
    "conf": (write_random_conf, partial(recrep.feature_options, "mfcc")),
    "yaml": (write_random_yaml, read_config),
    "long_textgrid": (write_random_textgrid, lambda path: round_times(read_textgrid(path))),
    "short_textgrid": (
        partial(write_random_textgrid, form="short_textgrid"),
        lambda path: round_times(read_textgrid(path)),
    ),
    "eaf": (
        write_random_eaf,
        lambda path: round_times((tier.name, tier.segments) for tier in read_elan(path, "a é.wav")),
    ),
}
AUDIO = ["WAV PCM_16", "WAV FLOAT", "WAVEX PCM_24", "RF64 PCM_16", "FLAC PCM_16", "NIST PCM_16"]
FORMATS = {
    **TEXT,
    "binary_labels": (partial(write_random_labels, form="binary"), read_label_names),
    **{
        f"ark_{form}": (partial(write_random_ark, form=form), read_rounded_matrix)
        for form in ("f4", "f8", "text", 2, 3, 5)
    },
    **{
        audio_format: (
            partial(write_random_audio, container=audio_format.split()[0], subtype=audio_format.split()[1]),
            read_last_channel,
        )
        for audio_format in AUDIO
    },
}


def write_elan(path, tiers, audio):
    """Write a new ELAN file with `tiers`, which map names to segments, linked to the recording `audio`."""
    document = ElanDocument()
    for name, segments in tiers.items():
        document.update_tier(name, segments)
    document.link_media(audio, path.parent)
    document.write(path)


def write_textgrid(path, tiers, duration):
    """Write a new TextGrid of `duration` seconds. `tiers` maps names to segments that do not overlap."""
    document = TextGridDocument(duration=duration)
    for name, segments in tiers.items():
        document.update_tier(name, segments)
    document.write(path)
