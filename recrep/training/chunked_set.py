"""Training on short runs of aligned words, whose batches are wide and therefore fast on a CPU."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np

from recrep.data.word_splicing import SpliceSegment
from recrep.training.training_set import SampleSpec, TrainingSet

_MAX_PAUSE_CHUNKS = 2  # A longer pause is shortened to this many chunk lengths.


class ChunkedTrainingSet(TrainingSet):
    """Cuts each aligned utterance at word boundaries into chunks of about `hybrid.chunk_frames`.

    The cuts are drawn anew in each epoch, and each chunk has its own speed. An unaligned utterance stays whole.
    """

    # For each aligned utterance its words and pauses, and for pseudo-labels the confidence of each of those.
    segments: Mapping[str, Sequence[SpliceSegment]] = {}
    confidences: Mapping[str, Sequence[float]] = {}

    def draw_samples(self, rng: np.random.Generator) -> dict[str, SampleSpec]:
        """Return the chunks of one epoch. A pseudo-labelled one is kept with its mean confidence as the probability."""
        samples = {}
        for utterance_id, speed_indices in self.usable.items():
            if utterance_id not in self.segments:
                samples[utterance_id] = SampleSpec(speed_indices[rng.integers(len(speed_indices))])
                continue
            segments = self.segments[utterance_id]
            if self.splicer is not None:
                segments = self.splicer.draw_segments(utterance_id, self.config.augment.splice, rng)
            confidences = self.confidences.get(utterance_id)
            for chunk in self._cut_chunks(segments, speed_indices[0], rng):
                if confidences is not None and rng.random() > fmean(confidences[chunk]):
                    continue
                speed_index = speed_indices[rng.integers(len(speed_indices))]
                shortened = [self._shorten_pause(segment, speed_index, rng) for segment in segments[chunk]]
                sample = SampleSpec(speed_index, shortened)
                if self.is_valid_sample(utterance_id, sample):
                    samples[f"{utterance_id}[{chunk.start}:{chunk.stop}]"] = sample
        return samples or super().draw_samples(rng)

    def _cut_chunks(
        self, segments: Sequence[SpliceSegment], speed_index: int, rng: np.random.Generator
    ) -> Iterator[slice]:
        """Yield consecutive ranges of `segments`. The first has a random length, which shifts all later cuts."""
        chunk_frames = self.config.hybrid.chunk_frames
        lengths = self.copies[speed_index].lengths
        ends = np.cumsum([(segment.end - segment.start) * lengths.get(segment.utterance_id, 0) for segment in segments])
        start = 0
        target = chunk_frames * rng.uniform(0.5, 1.5)
        while start < len(segments):
            stop = start + 1 + int(np.abs(ends[start:] - target).argmin())
            if ends[-1] - ends[stop - 1] < chunk_frames / 3:
                stop = len(segments)
            yield slice(start, stop)
            start = stop
            target = ends[stop - 1] + chunk_frames

    def _shorten_pause(self, segment: SpliceSegment, speed_index: int, rng: np.random.Generator) -> SpliceSegment:
        """Return `segment`, or a random part of it if it is a long pause."""
        if segment.word is not None:
            return segment
        max_length = _MAX_PAUSE_CHUNKS * self.config.hybrid.chunk_frames
        max_fraction = max_length / self.copies[speed_index].lengths[segment.utterance_id]
        if segment.end - segment.start <= max_fraction:
            return segment
        start = rng.uniform(segment.start, segment.end - max_fraction)
        return segment._replace(start=start, end=start + max_fraction)
