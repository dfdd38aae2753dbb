"""Builders of small corpora and annotation files, written with other libraries than the readers under test."""

from typing import NamedTuple

import av
import numpy as np
import pympi
import soundfile
from helpers import generate_noise, read_table_dict
from praatio import textgrid

import recrep


class ImportedUtterance(NamedTuple):
    text: str
    speaker: str
    recording: str
    start: float
    end: float


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def write_noise(path, seconds=3):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, generate_noise(seconds), 16000)
    return path


def write_container(path, has_audio=True):
    """Write a video file with one picture, and with two seconds of noise if `has_audio`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        video = container.add_stream("mpeg4", rate=25, width=32, height=32)
        audio = container.add_stream("aac", 16000, layout="mono") if has_audio else None
        picture = av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8), "rgb24")
        container.mux([*video.encode(picture), *video.encode(None)])
        if audio:
            frame = av.AudioFrame.from_ndarray(generate_noise(2)[None].astype(np.float32) / 32768, "fltp", "mono")
            frame.rate, frame.pts = 16000, 0
            container.mux([*audio.encode(frame), *audio.encode(None)])


def build_eaf(tiers, media=()):
    """Return a pympi document. `tiers` maps a name, or a name and a participant, to (start, end, text) triples.

    `media` holds pairs of a relative URL and an offset in milliseconds. The absolute URLs are from another machine.
    """
    eaf = pympi.Eaf()
    eaf.remove_tier("default")
    for url, offset in media:
        mime_type = "video/mp4" if url.endswith("mp4") else "audio/x-wav"
        eaf.add_linked_file(f"file:///D:/trip/{url.split('/')[-1]}", url, mime_type, offset or None)
    for key, annotations in tiers.items():
        name, participant = (key, None) if isinstance(key, str) else key
        eaf.add_tier(name, part=participant)
        for start, end, text in annotations:
            eaf.add_annotation(name, round(1000 * start), round(1000 * end), text)
    return eaf


def add_dependent_tier(eaf, name, parent, texts):
    """Add a tier without a participant, with one of `texts` for each of the first annotations of `parent`."""
    eaf.constraints["Symbolic_Association"] = "One annotation for each of the parent tier"
    eaf.add_linguistic_type("association", "Symbolic_Association", timealignable=False)
    eaf.add_tier(name, "association", parent)
    for (start, end, _), text in zip(sorted(eaf.get_annotation_data_for_tier(parent)), texts, strict=False):
        eaf.add_ref_annotation(name, parent, (start + end) // 2, text)


def save_eaf(path, eaf):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)  # Otherwise pympi leaves a backup.
    eaf.to_file(path)
    return path


def write_eaf(path, tiers, media=()):
    return save_eaf(path, build_eaf(tiers, media))


def write_praat_file(path, tiers, duration, file_format="long_textgrid"):
    """Write a TextGrid. `tiers` maps names to (start, end, text) triples, or to (time, text) pairs for points."""
    grid = textgrid.Textgrid(0, duration)
    for name, entries in tiers.items():
        tier_class = textgrid.PointTier if entries and len(entries[0]) == 2 else textgrid.IntervalTier
        grid.addTier(tier_class(name, entries, 0, duration))
    path.parent.mkdir(parents=True, exist_ok=True)
    grid.save(str(path), file_format, includeBlankSpaces=True)
    return path


def read_utterances(directory):
    """Return all utterances of the data directory `directory`, in order of recording and time."""
    text = read_table_dict(directory / "text") if (directory / "text").exists() else {}
    speakers = read_table_dict(directory / "utt2spk")
    utterances = []
    for utterance_id, segment in read_table_dict(directory / "segments").items():
        recording, start, end = segment.split()
        fields = (text.get(utterance_id, ""), speakers[utterance_id], recording, float(start), float(end))
        utterances.append(ImportedUtterance(*fields))
    return sorted(utterances, key=lambda utterance: utterance[2:])


def import_transcribed(tmp_path, source="in", **options):
    """Import `tmp_path / source` into `tmp_path / "out"`, and return the utterances that have text."""
    recrep.import_corpus(tmp_path / source, tmp_path / "out", nj=1, **options)
    return [utterance for utterance in read_utterances(tmp_path / "out") if utterance.text]
