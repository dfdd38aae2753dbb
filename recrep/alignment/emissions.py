"""A recogniser's log-probabilities for a whole recording of any length, on one grid of steps."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from recrep.audio.reader import AudioReader
from recrep.data.input_source import Waveform
from recrep.data.tokens import BLANK
from recrep.features.segmentation import FRAMES_PER_SECOND, compute_log_energy, detect_voice_activity, split_at_pauses
from recrep.models.batch_inference import compute_emissions
from recrep.models.inference_session import InferenceSession
from recrep.models.speech_model import SpeechModel
from recrep.types import BoolArray, FloatArray

_GROUP_SECONDS = 20.0  # Speech is normalised in groups of about this length, since the speaker may change.
_GROUPS_PER_CHUNK = 12  # Only one chunk's waveforms and features are in memory at a time.
_MIN_SEGMENT_SECONDS = 0.1
_PAUSE_LOG_PROB = -20.0  # Of every token other than the blank, during a pause.


class RecordingEmissions(NamedTuple):
    """The acoustic evidence that aligning one recording needs."""

    log_probs: FloatArray  # (num_steps, num_tokens); blank during pauses.
    pauses: BoolArray  # (num_steps,): true on the first step after each pause.
    step_seconds: float
    log_energy: FloatArray  # (num_frames,), for frames of 10 ms.
    voice_activity: BoolArray  # (num_frames,)
    duration: float  # Seconds.


class SpeechSegment(NamedTuple):
    """Speech between two pauses."""

    start_step: int
    end_step: int
    group: int  # The segments of a group are normalised as one speaker.


def compute_recording_emissions(
    session: InferenceSession[SpeechModel], audio: AudioReader, channel: int | None
) -> RecordingEmissions:
    """Split `audio` at its pauses, so that the network reads utterances as in training, and join their emissions.

    With `channel=None`, the channel is that of the model's feature options.
    """
    network = session.network
    assert network.output is not None
    step_seconds = session.frame_shift * network.total_stride
    if channel is None:
        channel = max(session.feature_options.channel, 0)
    audio.get_sample_range(0, None, channel)  # Refuses a channel that the recording lacks.
    log_energy = compute_log_energy(audio, channel)
    voice_activity = detect_voice_activity(log_energy)

    num_steps = int(audio.duration / step_seconds) + 1
    log_probs = np.full((num_steps, network.output.out_features), _PAUSE_LOG_PROB, np.float32)
    log_probs[:, BLANK] = 0
    pauses = np.zeros(num_steps, bool)
    chunks: dict[int, dict[str, SpeechSegment]] = defaultdict(dict)
    for segment in list_speech_segments(log_energy, voice_activity, step_seconds):
        chunks[segment.group // _GROUPS_PER_CHUNK][f"{segment.start_step:09}"] = segment
    for segments in chunks.values():
        waveforms = {key: _read_segment(audio, segment, step_seconds, channel) for key, segment in segments.items()}
        utt2spk = {key: str(segment.group) for key, segment in segments.items()}
        dataset = session.create_dataset(session.open_waveforms(audio.source, waveforms, utt2spk))
        for key, emissions in compute_emissions(network, dataset, dataset.lengths):
            start_step = segments[key].start_step
            log_probs[start_step : start_step + len(emissions.tokens)] = emissions.tokens
            pauses[start_step] = True
        del waveforms, dataset  # Before the next chunk is read.
    return RecordingEmissions(log_probs, pauses, step_seconds, log_energy, voice_activity, audio.duration)


def list_speech_segments(log_energy: FloatArray, voice_activity: BoolArray, step_seconds: float) -> list[SpeechSegment]:
    """Return the speech between pauses in steps of `step_seconds`. The two arrays have a value for each 10 ms."""
    frame_bounds = np.array(split_at_pauses(log_energy, voice_activity)).reshape(-1, 2)
    step_bounds = (frame_bounds / FRAMES_PER_SECOND / step_seconds).astype(int)
    step_counts = step_bounds[:, 1] - step_bounds[:, 0]
    is_kept = step_counts * step_seconds > _MIN_SEGMENT_SECONDS
    if not is_kept.any():
        return []
    cumulative_seconds = np.cumsum(step_counts[is_kept]) * step_seconds
    total_seconds = cumulative_seconds[-1]
    num_groups = max(total_seconds // _GROUP_SECONDS, 1)
    groups = (cumulative_seconds * num_groups / (total_seconds + 1)).astype(int)
    return [SpeechSegment(*row) for row in np.column_stack([step_bounds[is_kept], groups]).tolist()]


def _read_segment(audio: AudioReader, segment: SpeechSegment, step_seconds: float, channel: int) -> Waveform:
    # Microseconds are the precision of a `segments` file, so the samples are those that such a file would select.
    start = round(segment.start_step * step_seconds, 6)
    end = round(segment.end_step * step_seconds, 6)
    first_sample, end_sample = audio.get_sample_range(start, end, channel)
    return Waveform(audio.read(first_sample, end_sample, channel), audio.rate)
