import numpy as np
import pytest
from helpers import write_files

import recrep
from recrep.report.tsne import sample_phone_frames


@pytest.fixture
def ramp_data(tmp_path):
    """One segment from 1 s on, whose frames hold their own indices."""
    matrix = "[\n" + "\n".join(f"{n} {n % 3}" for n in range(60)) + " ]\n"
    phones = "".join(
        f"r 1 {0.9 + n / 10:.1f} 0.1 {label}\n" for n, label in enumerate(["a", "$_$", "a", "b", "_c", "a"])
    )
    return write_files(
        tmp_path, utt2spk="u s\n", segments="u r 1 1.6\n", m=matrix, feats_scp=f"u {tmp_path}/m\n", ctm=phones
    )


def test_each_point_is_the_middle_of_its_phone(ramp_data):
    points, labels = sample_phone_frames(ramp_data / "ctm", ramp_data)
    order = points[:, 0].argsort()
    np.testing.assert_allclose(points[order, 0], [5, 15, 25, 35, 45], atol=1)
    assert labels[order].tolist() == ["$_$", "a", "b", "_c", "a"]


def test_labels_stay_text_and_absent_phones_are_named(ramp_data, caplog):
    recrep.draw_tsne(ramp_data / "ctm", ramp_data, ramp_data / "out", ["x"])
    assert (ramp_data / "out/tsne.png").read_bytes().startswith(b"\x89PNG") and "has hardly any of x" in caplog.text
    with pytest.raises(recrep.RecrepError, match="has 0 phones within"):
        recrep.draw_tsne(write_files(ramp_data, other="q 1 0 1 a\n") / "other", ramp_data, ramp_data / "out")
