"""Untrusted files run no code and reach nothing outside their directory. Each payload would create the file `ran`."""

import io
import json
import pickle
import stat
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from helpers import generate_noise, read_table_dict, write_files
from stored_model_fixtures import WORDS, copy_stored_example, generate_tones, resume_stored_training

import recrep
from recrep import RecrepError
from recrep.io.annotations import write_annotations
from recrep.io.ctm import Segment

COMMAND = "a;touch ran|"


class PicklePayload:
    def __reduce__(self):
        return open, ("ran", "w")


@pytest.fixture(autouse=True)
def check_no_code_ran(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # With it, a torch.load that relies on its default unpickles anything.
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    yield
    assert not list(tmp_path.rglob("ran"))


def save_audio(path, samples):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, 8000, format="WAV")


def test_the_marker_works_if_it_is_unpickled():
    pickle.loads(pickle.dumps(PicklePayload())).close()
    assert Path("ran").exists()
    Path("ran").unlink()


@pytest.mark.parametrize(
    ("file", "command"),
    [
        ("recogniser/weights.safetensors", "decode"),
        ("recogniser/axes.safetensors", "extract"),
        ("tagger/vectors.safetensors", "decode"),
    ],
)
def test_a_pickle_in_a_model_is_refused(tmp_path, cli, file, command):
    model = copy_stored_example(file.split("/")[0], tmp_path)
    torch.save(PicklePayload(), file)
    save_audio("a.wav", generate_tones(WORDS))
    data = write_files(tmp_path / "data", wav_scp="a a.wav\n", utt2spk="a a\n", **{"tags.conll": "Ann\n"})
    status, _, stderr = cli(command, "--nj", 1, model, data, "out")
    assert status == 1 and f"{file}: damaged" in stderr


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pickle_as_a_checkpoint_is_refused(tmp_path, zipped):
    copy_stored_example("features", tmp_path)
    file = copy_stored_example("unfinished", tmp_path) / ".partial/.checkpoint1.pt"
    torch.save({"format": 2, "run": PicklePayload()}, file, _use_new_zipfile_serialization=zipped)
    with pytest.raises(RecrepError, match="checkpoint1.pt: damaged"):
        resume_stored_training()


@pytest.mark.parametrize("location", ["a.ark:2", "cat a.pkl |", "|touch ran"])
def test_a_pickle_in_an_archive_and_a_leading_bar_are_refused(tmp_path, location):
    entry = b"PKL" + pickle.dumps(PicklePayload())
    write_files(tmp_path, utt2spk="a a\n", feats_scp=f"a {location}\n", **{"a.ark": b"a " + entry, "a.pkl": entry})
    with pytest.raises(RecrepError, match="feats.scp:1: 'a': .*(no complete matrix|No such file)"):
        recrep.validate(tmp_path, nj=1)


@pytest.mark.parametrize(
    "value",
    [
        "!!python/object/apply:builtins.open [ran, w]",
        "[!!python/object/new:subprocess.Popen [[touch, ran]]]",
        "!!python/object/apply:builtins.open {args: [ran, w]}",
        "!!python/name:os.system ''",
        "{_target_: builtins.open, file: ran, mode: w}",
    ],
)
def test_a_config_that_names_a_callable_is_refused(tmp_path, value):
    with pytest.raises(RecrepError, match="conf:1: (not valid YAML|seed cannot be)"):
        recrep.load_config(write_files(tmp_path, conf=f"seed: {value}\n") / "conf")
    with pytest.raises(RecrepError, match="not valid YAML|seed cannot be"):
        recrep.load_config(overrides=[f"seed={value}"])


@pytest.fixture
def extract_pretrained(tmp_path):
    """A function that extracts features with a tiny wav2vec2, after adding its arguments to config.json."""
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 2}
    transformers.Wav2Vec2Model(transformers.Wav2Vec2Config(**sizes, conv_dim=[2] * 7)).save_pretrained("model")
    transformers.Wav2Vec2FeatureExtractor().save_pretrained("model")
    write_files(tmp_path / "model", **{"untrusted.py": "open('ran', 'w')\n"})
    save_audio("a.wav", generate_noise())
    data = write_files(tmp_path / "data", wav_scp="a a.wav\n", utt2spk="a a\n")

    def extract_with_config(**entries):
        file = tmp_path / "model/config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | entries))
        recrep.compute_features(data, "out", recrep.feature_options("pretrained", model="model"), 1, 0)
        return recrep.read_matrix(read_table_dict("out/feats.scp")["a"])

    return extract_with_config


def test_a_pretrained_model_with_code_of_its_own_never_runs_it(extract_pretrained):
    expected, code = extract_pretrained(), {"AutoConfig": "untrusted.Config", "AutoModel": "untrusted.Model"}
    np.testing.assert_array_equal(extract_pretrained(auto_map=code), expected)
    with pytest.raises(RecrepError, match="custom code"):
        extract_pretrained(model_type="untrusted")


@pytest.mark.parametrize("key", ["attn_implementation", "_attn_implementation", "_attn_implementation_internal"])
def test_a_pretrained_model_does_not_choose_the_attention_kernel(extract_pretrained, key):
    expected = extract_pretrained()
    np.testing.assert_array_equal(extract_pretrained(**{key: "untrusted"}), expected)


def test_a_pretrained_model_as_a_pickle_may_hold_only_tensors(extract_pretrained):
    expected, weights = (
        extract_pretrained(),
        pytest.importorskip("safetensors.torch").load_file("model/model.safetensors"),
    )
    torch.save(weights, "model/pytorch_model.bin")
    Path("model/model.safetensors").unlink()
    np.testing.assert_array_equal(extract_pretrained(), expected)
    torch.save(weights | {"more": PicklePayload()}, "model/pytorch_model.bin")
    with pytest.raises(RecrepError, match="hold more than tensors"):
        extract_pretrained()
    Path("model/pytorch_model.bin").write_bytes(b"PK\3\4 cut off")
    with pytest.raises(RecrepError, match="model: "):
        extract_pretrained()


def make_tar(*members):
    """Write a.tar. Each of `members` is `name`, `name -> symbolic link`, `name => hard link`, or a name and a type."""
    with tarfile.open("a.tar", "w") as tar:
        for member in members:
            name, mark, target = [*member.split(), "", ""][:3]
            info = tarfile.TarInfo(name)
            member_types = {"": tarfile.REGTYPE, "->": tarfile.SYMTYPE, "=>": tarfile.LNKTYPE}
            info.type = (member_types | {"device": tarfile.CHRTYPE, "fifo": tarfile.FIFOTYPE})[mark]
            info.linkname, info.size, info.mode = target, 0 if mark else 6, 0o4777
            tar.addfile(info, io.BytesIO(b"member"))
    return "a.tar"


@pytest.mark.parametrize(
    "members",
    [
        ["../../../mine"],
        ["a/../../../../ran"],
        ["up -> ../../..", "up/mine"],
        ["up -> {root}", "up/ran"],
        ["link -> ../../../mine", "link"],
        ["link => ../../../mine", "link"],
        ["link => {root}/mine", "link"],
        ["here -> .", "here/here/here/up -> ../../..", "up/mine"],
        ["a/b/c/link -> ../../../mine", "moved => a/b/c/link"],
        ["null device"],
        ["wait fifo"],
    ],
    ids=" ".join,
)
def test_a_tar_that_reaches_outside_is_refused(tmp_path, members):
    before = write_files(tmp_path, mine="mine").joinpath("mine").stat()
    with pytest.raises(RecrepError, match="a.tar: '.*(outside the archive|a device or a pipe)"):
        recrep.unpack(make_tar(*(member.format(root=tmp_path) for member in members)), "out")
    assert not Path("out").exists() and Path("mine").stat() == before and Path("mine").read_text() == "mine"


def test_links_and_absolute_names_stay_within_a_tar(tmp_path):
    links = "a/soft -> ../b/file", "a/hard => b/file", "b/file => b/file", "here -> .", "up -> here/../b"
    recrep.unpack(make_tar("./b/file", *links, f"{tmp_path}/absolute"), "out")
    for name in ("a/soft", "a/hard", "up/file", f"{tmp_path}/absolute"):
        assert Path(f"out/corpus/{name}").read_text() == "member"
    assert not Path("absolute").exists() and not Path("out/corpus/b/file").stat().st_mode & stat.S_ISUID


def test_a_zip_that_reaches_outside_is_refused(tmp_path):
    link = zipfile.ZipInfo("link")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    with zipfile.ZipFile("a.zip", "w") as zipped:
        zipped.writestr(link, str(tmp_path))
        zipped.writestr(f"{tmp_path}/absolute", "member")
    recrep.unpack("a.zip", "out")
    assert not Path("out/corpus/link").is_symlink() and not Path("absolute").exists()
    with zipfile.ZipFile("a.zip", "a") as zipped:
        zipped.writestr("../../../ran", "")
    with pytest.raises(RecrepError, match="a.zip: '../../../ran' .*outside the archive"):
        recrep.unpack("a.zip", "out")


@pytest.mark.parametrize("name", ["../mine", "{root}/mine", "..", ".", "", "sub/../../mine", "a\0"])
@pytest.mark.parametrize("field", ["files", "parts"])
def test_a_manifest_that_lists_a_path_is_refused(tmp_path, name, field):
    user_path, name = write_files(tmp_path / "mine", file="mine"), name.format(root=tmp_path)
    manifest = {"kind": "a corpus", "complete": True, "files": {}, field: {name: ""} if field == "files" else [name]}
    write_files(tmp_path / "out", **{".recrep.json": json.dumps(manifest)})
    with pytest.raises(RecrepError, match=r"\.recrep\.json: damaged"):
        recrep.unpack(make_tar("file"), "out")
    assert (user_path / "file").read_text() == "mine"


@pytest.mark.parametrize("link", [".partial", ".partial/weights.safetensors"])
def test_a_link_left_in_an_unfinished_output_is_not_followed(tmp_path, link):
    user_path = write_files(tmp_path / "mine", **{"weights.safetensors": "mine"})
    copy_stored_example("features", tmp_path)
    Path("out", link).parent.mkdir(parents=True)
    Path("out", link).symlink_to(link.replace(".partial", str(user_path)))
    resume_stored_training("out")
    assert {file.name: file.read_bytes() for file in user_path.iterdir()} == {"weights.safetensors": b"mine"}
    assert recrep.load_model("out")[1].tokenizer.symbols[2:] == ["hi", "lo"]


@pytest.mark.parametrize("name", [COMMAND, f"{COMMAND} ", f"x\nb {COMMAND}\n.wav"])
def test_a_listed_file_whose_name_is_a_command_is_imported_as_a_file(tmp_path, name):
    save_audio(f"in/{name}", generate_noise())
    write_files(tmp_path / "in", **{"list.csv": f'path,text,speaker\n"{name}/.",hello,../../ran\n'})
    recrep.import_corpus("in/list.csv", "out", nj=1)
    (source,) = read_table_dict("out/wav.scp").values()
    np.testing.assert_array_equal(soundfile.read(source, dtype="int16")[0], generate_noise())
    assert "valid; 1 utterances" in recrep.validate("out", nj=1)


@pytest.mark.parametrize("model", ["recogniser", "units"])
def test_decoding_a_file_whose_name_is_a_command_does_not_run_it(tmp_path, model):
    save_audio(COMMAND, generate_tones(WORDS))
    assert all(recrep.decode_data(copy_stored_example(model, tmp_path), COMMAND, "out", nj=1).values())
    assert not [scp for scp in Path("out").rglob("*.scp") if "|\n" in scp.read_text()]


def test_a_kaldi_directorys_path_does_not_become_a_command(tmp_path):
    save_audio(f"in/{COMMAND}", generate_noise())
    write_files(tmp_path / "in", wav_scp=f"a {COMMAND}/.\n", utt2spk="a a\n")
    with pytest.raises(RecrepError, match="wav.scp:1: .* cannot stand in a wav.scp"):
        recrep.import_corpus("in", "out", nj=1)


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (f"dev/a\nb {COMMAND}\nc.wav", "cannot be an id"),
        ("dev/a b.wav", "'a b' cannot be an id"),
        (f"x\nb {COMMAND}\n/dev/a.wav", "not a valid path in a wav.scp"),
    ],
)
def test_a_known_corpus_whose_file_names_would_add_to_a_table_is_refused(file, message):
    save_audio(f"in/{file}", generate_noise())
    save_audio(Path("in", file).parents[1] / "train/t.wav", generate_noise())
    with pytest.raises(RecrepError, match=message):
        recrep.prepare("mboshi", "in", "out")
    assert not Path("out").exists()


def test_a_pickle_among_the_demos_tracks_is_refused(tmp_path):
    for name in ("train", "dev", "test"):
        write_files(tmp_path / "in" / name, text="a ba\n", **{"phones.ctm": "", "a.npy": pickle.dumps(PicklePayload())})
    with pytest.raises(RecrepError, match="a.npy: "):
        recrep.prepare("demo", "in", "out")


@pytest.mark.parametrize("name", ["../../../ran", "{root}/ran", "..", ".hidden", "$(touch${{IFS}}ran)|"])
def test_ids_are_neither_paths_nor_commands(tmp_path, name):
    name = name.format(root=tmp_path)
    save_audio("a.wav", generate_tones(WORDS))
    tables = {"wav_scp": f"{name} a.wav\n", "utt2spk": f"{name} {name}\n", "lines": f"{name} {' '.join(WORDS)}\n"}
    data, models = (
        write_files(tmp_path / "in", **tables),
        [copy_stored_example(example, tmp_path) for example in ("recogniser", "units")],
    )
    before = {*tmp_path.iterdir()}
    recrep.align_data(models[0], data, "out/aligned", nj=1)
    recrep.add_noise(data, "out/noisy")
    recrep.extract_features(models[0], data, "out/export", nj=1)
    for model in models:
        assert list(recrep.decode_data(model, data, f"out/{model.name}", annotate=True, nj=1)) == [name]
    assert {*tmp_path.iterdir()} - before == {tmp_path / "out"}
    grids = sorted(str(grid.parent) for grid in Path("out").rglob("[!.]*.TextGrid"))
    assert grids == ["out/aligned/annotations", "out/recogniser/annotations", "out/units/textgrids"]


def test_tier_names_and_entities_in_an_elan_file_are_not_expanded(tmp_path):
    save_audio("in/a.wav", generate_noise())
    names = ["../../ran", COMMAND]
    write_annotations(tmp_path / "in", "a", {name: [Segment(0, 0.5, "word")] for name in names})
    recrep.import_corpus("in", "out", tier=names, nj=1)
    assert set(read_table_dict("out/utt2spk").values()) == {".._.._ran", "a;touch_ran|"}
    entity = f'<!DOCTYPE a [<!ENTITY mine SYSTEM "{write_files(tmp_path, mine="private")}/mine">]>'
    content = Path("in/a.eaf").read_text().replace("?>", f"?>{entity}").replace(">word<", ">&mine;<")
    Path("in/a.eaf").write_text(content)
    with pytest.raises(RecrepError, match="a.eaf: not an ELAN file"):
        recrep.import_corpus("in", "out", tier=names, nj=1)
