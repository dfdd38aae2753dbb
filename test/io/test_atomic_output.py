from pathlib import Path

import pytest

from recrep import DataDir, RecrepError
from recrep.io.atomic_output import MANIFEST_FILE, ArtifactType, is_finished, stage_output
from recrep.io.records import open_atomic


def publish_files(directory, artifact_type=ArtifactType.DATA_DIRECTORY, **files):
    with stage_output(directory, artifact_type, ()) as staging_directory:
        for name, content in files.items():
            (staging_directory / name).write_text(content)


def read_contents(directory):
    return {path.name: path.read_text() for path in directory.glob("[!.]*")}


def test_a_rerun_replaces_only_its_own_files(tmp_path):
    publish_files(tmp_path, a="1", b="1", edited="1")
    (tmp_path / "mine").write_text("keep")
    (tmp_path / "edited").write_text("keep")
    publish_files(tmp_path, a="2")
    assert read_contents(tmp_path) == {"a": "2", "mine": "keep", "edited": "keep"}


@pytest.mark.parametrize("name", ["mine", "a"])
def test_the_users_work_is_never_overwritten(tmp_path, name):
    publish_files(tmp_path, a="1")
    (tmp_path / name).write_text("keep")
    with pytest.raises(RecrepError, match=f"{name} would be overwritten"):
        publish_files(tmp_path, **{name: "2"})
    assert read_contents(tmp_path)[name] == "keep"


def test_an_output_of_another_artifact_type_is_not_replaced(tmp_path):
    publish_files(tmp_path, "features", text="truth")
    with pytest.raises(RecrepError, match="holds features, not transcripts"):
        publish_files(tmp_path, "transcripts", text="guess")


def test_a_failure_leaves_the_previous_output(tmp_path):
    publish_files(tmp_path / "old", a="1")
    for name in ("old", "new"):
        with (
            pytest.raises(OSError, match=name),
            stage_output(tmp_path / name, ArtifactType.DATA_DIRECTORY, ()) as staging_directory,
        ):
            (staging_directory / "a").write_text("half")
            raise OSError(28, "No space left on device")
    assert read_contents(tmp_path / "old") == {"a": "1"} and is_finished(tmp_path / "old")
    assert not (tmp_path / "new").exists()


def test_a_crash_while_publishing_does_not_look_finished(tmp_path, monkeypatch):
    publish_files(tmp_path, utt2spk="a s\n", other="1")
    replace = Path.replace
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Path, "replace", lambda self, to: 1 / 0 if self.name == "utt2spk" else replace(self, to))
        publish_files(tmp_path, utt2spk="b s\n", other="2")
    assert not is_finished(tmp_path) and not (tmp_path / "utt2spk").exists()
    with pytest.raises(RecrepError, match="half written"):
        DataDir(tmp_path)
    publish_files(tmp_path, utt2spk="b s\n", other="2")
    assert DataDir(tmp_path).utterances == ["b"]


def test_two_writers_do_not_share_a_directory(tmp_path):
    with stage_output(tmp_path, ArtifactType.DATA_DIRECTORY, ()), pytest.raises(RecrepError, match="another run"):
        publish_files(tmp_path, a="1")


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / MANIFEST_FILE).write_text('{"format": 99}')
    with pytest.raises(RecrepError, match="format 99 is from a newer recrep"):
        is_finished(tmp_path)


def test_a_file_is_replaced_atomically(tmp_path):
    (path := tmp_path / "checkpoint").write_text("old")
    with pytest.raises(OSError, match="No space left on device: .*checkpoint'"), open_atomic(path) as file:
        file.write(b"half")
        file.flush()
        assert path.read_text() == "old"
        raise OSError(28, "No space left on device")
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_a_file_that_the_user_put_into_a_published_directory_is_never_deleted(tmp_path):
    def publish_files():
        with stage_output(tmp_path, ArtifactType.CORPUS, ("corpus",)) as staging_directory:
            (staging_directory / "corpus/wav").mkdir(parents=True)

    publish_files()
    publish_files()
    (tmp_path / "corpus/wav/mine").write_text("irreplaceable")
    with pytest.raises(RecrepError, match="corpus would be overwritten"):
        publish_files()
    assert (tmp_path / "corpus/wav/mine").read_text() == "irreplaceable"
