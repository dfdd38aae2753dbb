"""Finds the lines of a long transcript with the monophones of a GMM-HMM."""

from collections.abc import Mapping
from itertools import compress, groupby

import numpy as np
from scipy.special import logsumexp

from recrep.alignment.emissions import list_speech_segments
from recrep.alignment.inputs import InputLine, LocatedLine, RecordingInfo, Utterance
from recrep.alignment.line_viterbi import TokenizedLine, search_lines
from recrep.alignment.pronunciations import WordPronunciations
from recrep.alignment.utterance_features import FeatureLoader, FeatureSpec, UtteranceSet
from recrep.audio.reader import AudioReader
from recrep.datadir.directory import Span
from recrep.features.segmentation import FRAMES_PER_SECOND, compute_log_energy, detect_voice_activity
from recrep.hmm.gmm import compute_log_likelihoods
from recrep.hmm.gmm_hmm import GmmHmm
from recrep.hmm.state_tying import SILENCE_PHONE, STATES_PER_PHONE
from recrep.models.adapted_dataset import estimate_speaker_transforms
from recrep.runtime.thread_pool import map_in_threads
from recrep.types import FloatArray

_STEP_FRAMES = STATES_PER_PHONE  # A step of the search is the shortest duration of a phone.
_ACOUSTIC_SCALE = 0.3
_MIN_GAIN = -4.0  # In nats per step, so that a cough or a wrong word does not cost a line its position.
_MARGIN_SECONDS = 0.2
# In nats per phone, of a transcript over its words in reverse order. On Iban, failed searches had 0.1 and others 1.8.
_MIN_ADVANTAGE = 0.5
# A transcript with fewer phones or distinct words may resemble its reverse.
_MIN_TESTED_PHONES = 200
_MIN_TESTED_WORDS = 10


def load_speech_segments(loader: FeatureLoader, recording: RecordingInfo, spec: FeatureSpec) -> UtteranceSet | None:
    """Return the speech between the pauses of `recording`, in order and without transcripts; None if it has none."""
    channel = max(spec.options.channel, 0) if recording.channel is None else recording.channel
    with AudioReader(loader.get_source(recording.recording_id)) as audio:
        audio.get_sample_range(0, None, channel)  # Refuses a channel that the recording lacks.
        log_energy = compute_log_energy(audio, channel)
    step_seconds = 1 / FRAMES_PER_SECOND
    segments = {}
    for start, end, group in list_speech_segments(log_energy, detect_voice_activity(log_energy), step_seconds):
        span = Span(recording.recording_id, start * step_seconds, end * step_seconds, recording.channel)
        segments[f"{start:09}"] = Utterance(span, recording.speaker_id, str(group), InputLine([], [], ""))
    return loader.load_utterances(segments, spec) if segments else None


def locate_lines_with_gmm(
    gmm: GmmHmm, segments: UtteranceSet, lines: Mapping[str, InputLine], pronunciations: WordPronunciations
) -> dict[str, LocatedLine]:
    """Return those of `lines` that are found in `segments`, the result of `load_speech_segments`."""
    dataset = segments.dataset
    segment_ids = [key for key, num_frames in dataset.lengths.items() if num_frames >= _STEP_FRAMES]
    if not segment_ids:
        return {}
    transforms = estimate_speaker_transforms(gmm, dataset)

    def score_segment(segment_id: str) -> tuple[FloatArray, FloatArray]:
        log_posteriors = _compute_log_posteriors(gmm, dataset[segment_id], transforms[dataset.utt2spk[segment_id]])
        boundaries = np.arange(len(log_posteriors) + 1.0) * _STEP_FRAMES
        times = segments.utterances[segment_id].span.start + segments.source.convert_to_seconds(segment_id, boundaries)
        return log_posteriors, np.column_stack([times[:-1], times[1:]])

    posterior_blocks, time_blocks = zip(*map_in_threads(score_segment, segment_ids), strict=True)
    step_times = np.concatenate(time_blocks)  # (num_steps, 2)
    pauses = np.concatenate([np.arange(len(block)) == 0 for block in time_blocks])
    tokenized_lines = [_tokenize_line(line.words, pronunciations) for line in lines.values()]
    gains = _convert_to_gains(np.concatenate(posterior_blocks))
    score, bounds = search_lines(gains, pauses, tokenized_lines)
    is_found = bounds[:, 0] >= 0
    found_lines = list(compress(tokenized_lines, is_found))
    found_phone_count = sum(len(line.tokens) for line in found_lines)
    found_words = {word for line in found_lines for word in line.words}
    if found_phone_count >= _MIN_TESTED_PHONES and len(found_words) >= _MIN_TESTED_WORDS:
        # A model that is too weak for the recording, or the transcript of another recording, still gives a best path.
        reversed_lines = [_tokenize_line(line.words[::-1], pronunciations) for line in reversed(tokenized_lines)]
        if score - search_lines(gains, pauses, reversed_lines)[0] < _MIN_ADVANTAGE * found_phone_count:
            return {}

    starts = step_times[bounds[is_found, 0], 0]
    ends = step_times[bounds[is_found, 1], 1]
    midpoints = np.r_[0, (ends[:-1] + starts[1:]) / 2, step_times[-1, 1]]
    starts = np.maximum(starts - _MARGIN_SECONDS, midpoints[:-1])
    ends = np.minimum(ends + _MARGIN_SECONDS, midpoints[1:])
    return dict(zip(compress(lines, is_found), map(LocatedLine, starts.tolist(), ends.tolist()), strict=True))


def _compute_log_posteriors(gmm: GmmHmm, features: FloatArray, transform: FloatArray) -> FloatArray:
    """Return the log posteriors (num_steps, num_phones) of `features` (T, D) under a uniform prior."""
    num_steps = len(features) // _STEP_FRAMES
    adapted = gmm.transform_features(features, transform)[: num_steps * _STEP_FRAMES]
    log_likelihoods = compute_log_likelihoods(gmm.monophones.gmms, adapted)
    by_phone = log_likelihoods.reshape(num_steps, _STEP_FRAMES, -1, STATES_PER_PHONE).max(axis=3)
    scores = _ACOUSTIC_SCALE * by_phone.mean(axis=1)
    return np.asarray(scores - logsumexp(scores, axis=1, keepdims=True), np.float32)


def _convert_to_gains(log_posteriors: FloatArray) -> FloatArray:
    """Return each phone's log-likelihood ratio against untranscribed audio, which is any phone or else silence."""
    log_priors = np.log(np.exp(log_posteriors).mean(axis=0) + 1e-6)
    gains = np.maximum(log_posteriors - log_priors, _MIN_GAIN)
    return np.asarray(gains - np.maximum(gains[:, SILENCE_PHONE, None], 0), np.float32)


def _tokenize_line(words: list[str], pronunciations: WordPronunciations) -> TokenizedLine:
    """Return the first pronunciations of `words`. Silence is the search's blank, so a repeated phone counts once."""
    tokens: list[int] = []
    spans = []
    for variants in pronunciations.encode_words(words):
        start = len(tokens)
        phone_ids = [phone_id for phone_id, _ in groupby(variants[0])]
        tokens += phone_ids[1:] if tokens[-1:] == phone_ids[:1] else phone_ids
        spans.append(range(start, len(tokens)))
    return TokenizedLine(words, tokens, spans)
