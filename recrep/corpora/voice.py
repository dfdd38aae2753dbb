"""A small articulatory synthesiser: phones set targets, articulators interpolate them, and formants follow."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from recrep.types import FloatArray

RATE = 16000
SHIFT = 160  # Samples in a frame; phone times and articulator tracks have the same 10 ms step.
SILENCE = "sil"
ARTICULATORS = ("jaw", "tongue_body", "tongue_tip", "lip_rounding", "lip_closure", "velum")


class Phone(NamedTuple):
    """The articulatory target and the excitation of a phone."""

    target: tuple[float, ...]  # A position from 0 to 1 for each articulator.
    frames: int  # Typical duration.
    voicing: float = 1.0
    frication: float = 0.0  # Strength of the frication noise.
    frication_hertz: float = 3000.0
    is_stop: bool = False  # Closed, and then a burst.


_LIPS, _TIP, _BACK = (0.1, 0.2, 0, 0.2, 1), (0.1, 0.6, 1, 0, 0), (0.1, 0.8, 0, 0.6, 0)
PHONES = {
    SILENCE: Phone((0.3, 0.5, 0.2, 0.1, 0.5, 0.5), 20, voicing=0),
    "a": Phone((1.0, 0.35, 0, 0, 0, 0), 11),
    "e": Phone((0.5, 0.8, 0.1, 0, 0, 0), 10),
    "i": Phone((0.1, 1.0, 0.2, 0, 0, 0), 9),
    "o": Phone((0.55, 0.15, 0, 0.8, 0, 0), 10),
    "u": Phone((0.12, 0.1, 0, 1.0, 0.2, 0), 9),
    "l": Phone((0.25, 0.3, 1, 0, 0, 0), 6, 0.5),
    "m": Phone((*_LIPS, 1), 7, 0.4),
    "n": Phone((*_TIP, 1), 7, 0.4),
    "f": Phone((*_LIPS, 0), 9, 0, 0.08, 2200),
    "s": Phone((*_TIP, 0), 10, 0, 0.3, 6200),
    "z": Phone((*_TIP, 0), 8, 0.25, 0.18, 6000),
    "x": Phone((0.15, 0.8, 0.7, 0.5, 0, 0), 10, 0, 0.3, 3300),
    "p": Phone((*_LIPS, 0), 9, 0, 0.3, 900, True),
    "t": Phone((*_TIP, 0), 9, 0, 0.35, 4500, True),
    "k": Phone((*_BACK, 0), 9, 0, 0.35, 2000, True),
    "b": Phone((*_LIPS, 0), 7, 0.15, 0.15, 900, True),
    "d": Phone((*_TIP, 0), 7, 0.15, 0.18, 4200, True),
}


class Voice(NamedTuple):
    """The parameters of a speaker and a recording channel."""

    pitch: float  # Hz.
    formant_scale: float  # Above 1 for a short vocal tract.
    tempo: float  # Scales durations.
    tilt: float  # Of the microphone: the exponent of its response.
    snr: float  # dB.
    articulator_offsets: FloatArray  # Added to each articulator's targets.

    @staticmethod
    def draw_random(rng: np.random.Generator) -> "Voice":
        """Return a voice whose parameters are drawn from `rng`."""
        voice_height = rng.random()
        tempo, tilt, snr = rng.uniform([0.85, -0.4, 12], [1.2, 0.4, 28])
        return Voice(
            95 + 130 * voice_height, 0.9 + 0.25 * voice_height, tempo, tilt, snr, rng.normal(0, 0.04, len(ARTICULATORS))
        )


class Speech(NamedTuple):
    """A synthesised utterance."""

    samples: FloatArray  # Within ±1.
    durations: list[int]  # Frames in each phone.
    tracks: FloatArray  # (frames, articulators)


def synthesise_speech(phone_names: list[str], voice: Voice, rng: np.random.Generator) -> Speech:
    """Synthesise the sequence `phone_names`, which are keys of PHONES, at RATE samples a second."""
    phones = [PHONES[name] for name in phone_names]
    durations = [max(4, round(phone.frames * voice.tempo * rng.lognormal(0, 0.18))) for phone in phones]
    targets = np.array([phone.target for phone in phones]) + voice.articulator_offsets
    targets += rng.normal(0, 0.05, targets.shape)
    # Articulators take 80 ms to move, which causes coarticulation.
    tracks = _smooth_tracks(np.repeat(targets, durations, axis=0), 9)
    sources = np.concatenate([_build_source(phone, frames) for phone, frames in zip(phones, durations, strict=True)])
    voicing, frication, frication_hertz = _smooth_tracks(sources, 3).T[..., None]

    frequencies = np.fft.rfftfreq(2 * SHIFT, 1 / RATE)
    microphone = (1 + frequencies / 1000) ** voice.tilt
    frequencies = frequencies / voice.formant_scale
    num_samples = len(tracks) * SHIFT
    pitch = (
        voice.pitch
        * np.linspace(1.1, 0.9, num_samples)
        * (1 + 0.05 * np.sin(np.linspace(0, rng.uniform(3, 12), num_samples)))
    )
    pulses = np.diff(np.floor(np.cumsum(pitch / RATE)), prepend=0) * np.sqrt(RATE / pitch)
    speech = _apply_filter(pulses, voicing * _compute_vocal_tract_gain(tracks, frequencies) * microphone)
    speech += _apply_filter(
        rng.normal(0, 0.4, num_samples),
        frication * _compute_resonance(frequencies, frication_hertz, 0.2 * frication_hertz) * microphone,
    )
    background_noise = _apply_filter(
        rng.normal(size=num_samples), np.tile(1 / np.sqrt(1 + frequencies / 300), (len(tracks), 1))
    )
    speech += background_noise * speech.std() / background_noise.std() * 10 ** (-voice.snr / 20)
    return Speech(speech * rng.uniform(0.2, 0.7) / np.abs(speech).max(), durations, tracks)


def _build_source(phone: Phone, frames: int) -> FloatArray:
    """Return the voicing, the frication and its centre frequency at each frame, as (frames, 3)."""
    source = np.tile([phone.voicing, phone.frication, phone.frication_hertz], (frames, 1))
    if phone.is_stop:
        source[:-2, 1] = 0
    return source


def _smooth_tracks(values: FloatArray, width: int) -> FloatArray:
    weights = np.hanning(width + 2)[1:-1]
    padded = np.pad(values, ((width // 2, width // 2), (0, 0)), mode="edge")
    return sliding_window_view(padded, width, axis=0) @ (weights / weights.sum())


def _compute_resonance(
    frequencies: FloatArray, centre: FloatArray | float, half_width: FloatArray | float
) -> FloatArray:
    return 1 / (1 + ((frequencies - centre) / half_width) ** 2)


def _compute_vocal_tract_gain(tracks: FloatArray, frequencies: FloatArray) -> FloatArray:
    """Return the gain (frames, frequencies) for the articulator `tracks`."""
    jaw, body, tip, rounding, closure, velum = tracks.T[..., None]
    f1 = 250 + 550 * jaw
    f2 = 900 + 1400 * body - 250 * rounding - 200 * closure
    f3 = 2450 + 400 * body + 350 * tip - 300 * rounding - 250 * closure
    oral = (
        _compute_resonance(frequencies, f1, 70)
        + 0.5 * _compute_resonance(frequencies, f2, 90)
        + 0.25 * _compute_resonance(frequencies, f3, 130)
    )
    return (1 - 0.6 * velum) * (oral + 0.08 * _compute_resonance(frequencies, 3600, 200)) + velum * _compute_resonance(
        frequencies, 250, 60
    )


def _apply_filter(signal: FloatArray, gains: FloatArray) -> FloatArray:
    """Apply the time-varying `gains` (frames, frequencies) to `signal` by overlap-add."""
    frames = sliding_window_view(np.pad(signal, SHIFT // 2), 2 * SHIFT)[::SHIFT]
    window = np.sin(np.pi * (np.arange(2 * SHIFT) + 0.5) / (2 * SHIFT))
    filtered = np.fft.irfft(np.fft.rfft(frames * window) * gains) * window
    output = np.pad(filtered[:, :SHIFT].ravel(), (0, SHIFT)) + np.pad(filtered[:, SHIFT:].ravel(), (SHIFT, 0))
    return output[SHIFT // 2 : -SHIFT // 2]
