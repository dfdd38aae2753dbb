import torch

from recrep.tasks.units.frames import Frames
from recrep.tasks.units.matches import find_matches


def build_frames(*utterances, speakers):
    values = torch.cat(utterances)
    offsets = torch.tensor([0, *map(len, utterances)]).cumsum(0)
    return Frames(values, offsets, torch.tensor(speakers), torch.ones(len(values), dtype=torch.bool))


def test_a_frame_is_matched_with_its_repetition_by_the_same_and_by_another_speaker():
    torch.manual_seed(0)
    word = torch.randn(200, 8)
    repeats = [word + std * torch.randn_like(word) for std in (0, 0.1, 0.5)]
    matches = find_matches(build_frames(*repeats, speakers=[0, 0, 1]), context=4, dims=8)
    first = matches.frames < 200
    assert (matches.any_speaker - matches.frames)[first].unique().tolist() == [200]
    assert (matches.other_speaker - matches.frames)[first].unique().tolist() == [400]


def test_without_a_candidate_a_frame_is_its_own_match():
    matches = find_matches(build_frames(torch.randn(60, 3), speakers=[0]), context=4, dims=3)
    assert matches.frames.tolist() == matches.any_speaker.tolist() == matches.other_speaker.tolist()


def test_a_window_stays_within_its_utterance():
    frames = build_frames(torch.zeros(3, 1), torch.zeros(4, 1), speakers=[0, 0])
    assert frames.get_neighbors(torch.tensor([2, 3]), torch.tensor([-1, 0, 1])).tolist() == [[1, 2, 2], [3, 3, 4]]
    assert frames.split_into_chunks(3).tolist() == [[0, 3], [3, 5], [5, 7]]
