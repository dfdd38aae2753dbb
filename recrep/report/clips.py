"""Audio clips and spectrograms as data URLs, small enough to embed in the page."""

import base64
import io
import logging
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from recrep.audio.reader import AudioReader, encode_wav
from recrep.datadir.directory import DataDir
from recrep.errors import RecrepError
from recrep.features.extractor import Extractor, resample_signal
from recrep.features.options import FbankOptions
from recrep.types import FloatArray

log = logging.getLogger(__name__)

SAMPLE_RATE = 16000
MAX_CLIP_SECONDS = 8.0
_FADE_SAMPLES = 80


class Clip(NamedTuple):
    """A part of a recording, with times in seconds."""

    recording_id: str
    start: float
    end: float


def read_clip_samples(data: DataDir, clips: Iterable[Clip]) -> dict[Clip, FloatArray]:
    """Return the samples of each clip at SAMPLE_RATE. Unreadable audio is left out, as a report works without it."""
    if "wav.scp" not in data.tables:
        return {}
    clips_by_recording = defaultdict(list)
    for clip in clips:
        clips_by_recording[clip.recording_id].append(clip)
    channels = {span.recording: span.channel or 0 for span in data.spans.values()}
    samples_by_clip = {}
    errors = []
    for recording_id, recording_clips in clips_by_recording.items():
        try:
            with AudioReader(data.tables["wav.scp"][recording_id]) as audio:
                channel = channels[recording_id]
                for clip in recording_clips:
                    end = min(clip.end, clip.start + MAX_CLIP_SECONDS, audio.duration)
                    samples = audio.read(*audio.get_sample_range(max(clip.start, 0), end, channel), channel)
                    samples_by_clip[clip] = resample_signal(samples, audio.rate, SAMPLE_RATE)
        except RecrepError as error:
            errors.append(error)
    if errors:
        log.warning("the report lacks the audio of %d recordings: %s", len(errors), errors[0])
    return samples_by_clip


def encode_data_url(content: bytes, media_type: str) -> str:
    """Return `content` as a base64 data URL of the type `media_type`."""
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def encode_audio_url(samples: FloatArray) -> str:
    """Return `samples`, on the 16-bit scale, as a WAV data URL with a normalised peak and faded ends."""
    indices = np.arange(len(samples))
    fade = np.minimum(indices, indices[::-1]).clip(max=_FADE_SAMPLES) / _FADE_SAMPLES
    gain = 0.7 / np.abs(samples).max(initial=2000)
    return encode_data_url(encode_wav(fade * samples * gain, SAMPLE_RATE), "audio/wav")


def encode_spectrogram_url(samples: FloatArray) -> str:
    """Return the log mel spectrogram of `samples` as a PNG data URL."""
    from matplotlib.image import imsave

    options = FbankOptions(num_mel_bins=80, frame_length=20, frame_shift=4, snip_edges=False)
    log_energies = Extractor(options)(samples).T
    peak = float(np.quantile(log_energies, 0.998))
    png = io.BytesIO()
    imsave(png, log_energies, vmin=peak - 13, vmax=peak, cmap="magma_r", origin="lower", format="png")
    return encode_data_url(png.getvalue(), "image/png")
