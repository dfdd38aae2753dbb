"""Training from a flat start on a synthetic corpus whose true alignments are known."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from recrep.errors import RecrepError
from recrep.hmm.gmm_hmm import GmmHmm
from recrep.hmm.gmm_training import TrainingUtterance, train_gmm_hmm

NUM_PHONES = 9  # The last has no frames.
DIM = 6
PHONE_MEANS = np.random.default_rng(0).normal(0, 2, (NUM_PHONES, DIM))
WORDS = [[1, 2], [3, 4, 5], [6, 7, 2], [5, 1], [4, 6, 3], [7, 1, 4], [2, 5, 7]]


def generate_utterance(seed, speaker=0, num_words=8):
    """Return an utterance and the phone of each frame. The speaker determines an affine distortion."""
    rng = np.random.default_rng(seed)
    words = [WORDS[rng.integers(len(WORDS))]]
    while len(words) < num_words:
        words.append(choose_word(rng, words[-1]))
    phones = [0]
    for word in words:
        phones += [*word, 0] if rng.random() < 0.2 else word
    phones = np.array(phones if phones[-1] == 0 else [*phones, 0])
    labels = np.repeat(phones, rng.integers(5, 12, len(phones)) * np.where(phones == 0, 3, 1))
    distortion = np.random.default_rng(speaker).normal(0, 0.12, (DIM + 1, DIM))
    frames = rng.normal(PHONE_MEANS[labels])
    features = frames + frames @ distortion[:-1] + distortion[-1]
    return TrainingUtterance(features.astype(np.float32), [[word] for word in words], speaker), labels


def choose_word(rng, previous):
    """Return a word that does not repeat the last phone of `previous`, so that all boundaries are observable."""
    candidates = [word for word in WORDS if word[0] != previous[-1]]
    return candidates[rng.integers(len(candidates))]


def generate_corpus(num_utterances=20):
    return [generate_utterance(seed, speaker=seed % 3)[0] for seed in range(num_utterances)]


@pytest.fixture(scope="module")
def model():
    return train_gmm_hmm(generate_corpus(), NUM_PHONES)


def test_a_new_speaker_with_one_utterance_is_aligned(model):
    (features, transcript, _), labels = generate_utterance(100, speaker=7)
    transform = model.estimate_speaker_transform([features], [transcript])
    alignment = model.align(features, transcript, transform)
    assert (alignment.phones == labels).mean() > 0.95
    segments = model.segment_phones(features, alignment, transform)
    expected = np.flatnonzero(np.diff(labels, prepend=-1, append=-1))
    assert np.abs(segments.boundaries - expected).mean() < 0.5
    assert [[segments.phones[segments.word_indices == index].tolist()] for index in range(8)] == transcript


def test_adaptation_without_transcripts_raises_the_likelihood(model):
    utterances = [generate_utterance(seed, speaker=8)[0].features for seed in range(100, 110)]
    transform = model.estimate_speaker_transform(utterances)
    features = generate_utterance(110, speaker=8)[0].features
    before = model.compute_log_likelihoods(model.transform_features(features)).max(axis=1).mean()
    after = model.compute_log_likelihoods(model.transform_features(features, transform)).max(axis=1).mean()
    assert after + np.linalg.slogdet(transform[:, :-1])[1] > before + 0.5


def test_five_minutes_with_a_long_pause_are_aligned(model):
    (features, transcript, _), labels = generate_utterance(100, num_words=950)
    pause_start = np.flatnonzero(labels == 0)[1000]
    pause = np.resize(features[labels == 0], (6000, DIM))
    alignment = model.align(np.insert(features, pause_start, pause, axis=0), transcript)
    assert len(alignment.phones) > 30000
    assert (alignment.phones == np.insert(labels, pause_start, np.zeros(6000, int))).mean() > 0.95


def test_the_spoken_variant_is_chosen(model):
    (features, transcript, _), labels = generate_utterance(101)
    alignment = model.align(features, [[[8, 3], variants[0][::-1], *variants] for variants in transcript])
    assert (alignment.phones == labels).mean() > 0.95


def test_wrong_transcripts_score_below_all_correct_ones(model):
    def compute_score(features, transcript):
        return model.score_frames(features, model.align(features, transcript)).mean()

    corpus = generate_corpus(6)
    correct = [compute_score(utterance.features, utterance.transcript) for utterance in corpus]
    wrong = [compute_score(utterance.features, corpus[0].transcript) for utterance in corpus[1:]]
    assert max(wrong) < min(correct) <= max(correct) <= 0


def test_unusable_utterances_give_none_and_the_identity(model):
    features, transcript, _ = generate_utterance(0)[0]
    unusable = [features[:0], features[:10], features * np.nan]
    assert [model.align(frames, transcript) for frames in unusable] == [None] * 3
    np.testing.assert_array_equal(model.estimate_speaker_transform(unusable[::2]), np.eye(40, 41))
    assert np.isfinite(model.estimate_speaker_transform(unusable, [transcript] * 3)).all()
    with pytest.raises(RecrepError, match="expects features with 6 columns"):
        model.align(features[:, :5], transcript)
    with pytest.raises(RecrepError, match="None of the 3 utterances"):
        train_gmm_hmm([TrainingUtterance(frames, transcript, 0) for frames in unusable], NUM_PHONES)


def test_threads_do_not_change_the_model(model):
    with ThreadPoolExecutor(3) as executor:
        threaded = train_gmm_hmm(generate_corpus(), NUM_PHONES, executor.map)
    np.testing.assert_equal(threaded.to_arrays(), model.to_arrays())


def test_arrays_round_trip_and_are_validated(model):
    arrays = model.to_arrays()
    features, transcript, _ = generate_utterance(0)[0]
    np.testing.assert_equal(GmmHmm.from_arrays(arrays).align(features, transcript), model.align(features, transcript))
    for name in ("triphones.offsets", "triphones.roots", "monophones.means", "lda"):
        with pytest.raises(RecrepError, match="The GMM-HMM's arrays"):
            GmmHmm.from_arrays(arrays | {name: arrays[name][:-1]})


def test_training_reads_only_a_bounded_sample():
    read_indices = []

    class LazyCorpus:
        def __len__(self):
            return 100_000

        def __getitem__(self, index):
            read_indices.append(index)
            return generate_utterance(index)[0]

    train_gmm_hmm(LazyCorpus(), NUM_PHONES, max_frames=1000)
    assert len(set(read_indices)) == len(read_indices) < 8


@pytest.mark.parametrize("features", [np.zeros((40, 3)), np.arange(6.0)[:, None], np.eye(50)])
def test_one_degenerate_utterance_trains_a_finite_model(features):
    model = train_gmm_hmm([TrainingUtterance(features, [[[1, 2]]], 0)], 3)
    assert all(np.isfinite(array).all() for array in model.to_arrays().values())
    assert set(model.align(features, [[[1, 2]]]).phones) >= {1, 2}


def test_phones_under_noise_are_interpolated():
    rng = np.random.default_rng(0)

    def add_noise(utterance):
        utterance.features[60:160] = rng.normal(1.5 * PHONE_MEANS[3], 0.2, (100, DIM))
        return utterance

    corpus = generate_corpus(40)
    model = train_gmm_hmm([*map(add_noise, corpus[:8]), *corpus[8:]], NUM_PHONES)
    features, transcript, _ = add_noise(generate_utterance(100)[0])
    segments = model.segment_phones(features, model.align(features, transcript))
    assert np.diff(segments.boundaries)[segments.phones > 0].max() < 20
