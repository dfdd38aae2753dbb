import tempfile

import numpy as np
import pytest
import soundfile
import torch
from helpers import generate_noise, read_scp_matrices, read_table_dict, write_audio_directory, write_joined_recording
from stored_model_fixtures import WORDS, copy_stored_example, generate_tones

import recrep
from recrep import RecrepError
from recrep.io.ctm import read_ctm
from recrep.io.textgrid import read_textgrid
from recrep.scoring.wer import count_errors
from recrep.tasks.asr import inference

RATE = 8000


@pytest.fixture
def recogniser(tmp_path):
    return copy_stored_example("recogniser", tmp_path)


@pytest.fixture
def signals():
    return {f"a-{index}": generate_tones(WORDS[index:], RATE, seed=index) for index in range(3)}


def test_a_long_file_is_transcribed_at_its_own_times(trained_model, data, tmp_path, cli):
    text = read_table_dict(data / "train/text")
    utterance_ids = ["s01-0001", "s01-0002", "s01-0003"] * 5
    expected_times = write_joined_recording(data, tmp_path / "long talk.flac", utterance_ids)
    assert expected_times[-1, 1] > 30
    assert cli("decode", trained_model, tmp_path / "long talk.flac", tmp_path / "out")[0] == 0
    hypothesis = read_table_dict(tmp_path / "out/text")["long_talk"]
    assert count_errors(" ".join(map(text.get, utterance_ids)).split(), hypothesis.split()).rate < 25
    drafts = dict(read_textgrid(tmp_path / "out/annotations/long_talk.TextGrid"))["draft"]
    np.testing.assert_allclose([draft[:2] for draft in drafts], expected_times + [-0.25, 0.25], atol=0.3)
    transcript = recrep.Model(trained_model).transcribe(tmp_path / "long talk.flac")
    assert transcript.text == hypothesis
    ctm_rows = [line.split() for line in (tmp_path / "out/words.ctm").read_text().splitlines()]
    expected = [(float(row[2]), row[4], float(row[5])) for row in ctm_rows]
    assert [(word.start, word.label, word.confidence) for word in transcript.words] == expected


def test_every_form_of_samples_gives_the_result_of_the_file(recogniser, tmp_path):
    samples = generate_tones(WORDS, RATE)
    soundfile.write(tmp_path / "a.wav", samples, RATE)
    model = recrep.Model(recogniser)
    expected = model.transcribe(tmp_path / "a.wav")
    assert expected.text.split() == WORDS
    floats = samples / 32768
    forms = [samples, floats[None], np.column_stack([floats, floats]), torch.tensor(floats)[None], floats.tolist()]
    assert [model.transcribe(form, RATE) for form in forms] == [expected] * len(forms)
    assert model.transcribe([(samples, RATE)]) == [expected]


def test_a_list_is_normalised_as_one_speaker(recogniser, signals, tmp_path):
    data = write_audio_directory(tmp_path / "data", signals, RATE)
    recrep.extract_features(recogniser, data, tmp_path / "export", paste=True, nj=1)
    expected = list(read_scp_matrices(tmp_path / "export/feats.scp").values())
    model = recrep.Model(recogniser)
    input_features = [matrix[:, : model.metadata.input_dim] for matrix in expected]
    for actual in model.extract(list(signals.values()), RATE, paste=True), model.extract(input_features, paste=True):
        np.testing.assert_allclose(np.vstack(actual), np.vstack(expected), atol=1e-5)
    assert np.abs(model.extract(input_features[2], paste=True) - expected[2]).max() > 1e-3
    transcripts = model.transcribe([*signals.values(), generate_noise(0.01, rate=RATE)], RATE)
    expected_text = recrep.decode_data(recogniser, data, tmp_path / "decode", nj=1)
    assert [transcript.text for transcript in transcripts] == [*expected_text.values(), ""]


def test_units_equal_those_of_the_command(signals, tmp_path):
    units = copy_stored_example("units", tmp_path)
    recrep.decode_data(units, write_audio_directory(tmp_path / "data", signals, RATE), tmp_path / "out", nj=1)
    results = recrep.Model(units).label_units(list(signals.values()), RATE)
    for actual, expected in zip(results, read_ctm(tmp_path / "out/units.ctm").values(), strict=True):
        assert actual == [(start, round(end, 3), label) for start, end, label in expected]


def test_the_model_and_its_decoder_are_loaded_once(recogniser, monkeypatch):
    model = recrep.Model(recogniser)
    samples = generate_tones(WORDS, RATE)
    expected = model.transcribe(samples, RATE, beam=8)
    (recogniser / "weights.safetensors").unlink()
    monkeypatch.setattr(inference, "CtcDecoder", None)
    monkeypatch.setattr(tempfile, "mkdtemp", None)
    assert model.transcribe(samples, RATE, beam=8) == expected
    assert model.transcribe(samples, RATE, beam=9).text == expected.text


def test_the_module_equals_extract_and_trains_its_own_copy(recogniser, signals):
    model = recrep.Model(recogniser)
    input_dim = model.metadata.input_dim
    inputs = [model.extract(samples, RATE, paste=True)[:, :input_dim] for samples in signals.values()]
    expected = [model.extract(matrix, dim=2) for matrix in inputs]
    padded = torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, inputs)), batch_first=True, padding_value=np.nan)
    module = model.as_module(dim=2)
    outputs, lengths = module(padded, torch.tensor(list(map(len, inputs))))
    assert module.output_dim == 2
    for row, length, matrix in zip(outputs.detach(), lengths, expected, strict=True):
        np.testing.assert_allclose(row[:length], matrix, atol=1e-4)
        assert not row[length:].any()
    outputs.square().sum().backward()
    torch.optim.SGD(module.parameters(), lr=0.1).step()
    assert not torch.allclose(module(padded, lengths)[0], outputs, equal_nan=True)
    assert all(parameter.isfinite().all() for parameter in module.parameters())
    np.testing.assert_array_equal(model.extract(inputs[0], dim=2), expected[0])


def test_invalid_audio_is_refused(recogniser):
    model = recrep.Model(recogniser)
    samples = generate_tones(WORDS, RATE)
    with pytest.raises(RecrepError, match="floats within ±1"):
        model.transcribe(samples.astype(float), RATE)
    with pytest.raises(RecrepError, match="rate=None"):
        model.transcribe(samples)
    with pytest.raises(RecrepError, match="For samples, set rate"):
        model.extract(samples[None] / 32768)
    with pytest.raises(RecrepError, match="is not a unit model"):
        model.label_units(samples, RATE)
