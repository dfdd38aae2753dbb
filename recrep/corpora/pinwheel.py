"""The pinwheel: clusters in the plane, bent into arms that no mixture of a few Gaussians can follow."""

from pathlib import Path

import numpy as np

from recrep.datadir.directory import write_tables
from recrep.features import store
from recrep.io.atomic_output import ArtifactType, stage_output
from recrep.io.ctm import Segment, write_ctm
from recrep.types import StrPath

ARMS, POINTS_PER_ARM = 5, 200
REFERENCE_FILE = "arms.ctm"
_RADIAL_STD, _TANGENTIAL_STD, _TWIST = 0.3, 0.05, 0.25


def make_pinwheel(out: StrPath) -> None:
    """Write the data directory `out`, with each point as an utterance of one frame and its arm in `arms.ctm`."""
    rng = np.random.default_rng(0)
    arms = rng.permutation(np.arange(ARMS).repeat(POINTS_PER_ARM))
    radial = rng.normal(1, _RADIAL_STD, len(arms))
    tangential = rng.normal(0, _TANGENTIAL_STD, len(arms))
    points = (radial + 1j * tangential) * np.exp(1j * (2 * np.pi * arms / ARMS + _TWIST * np.exp(radial)))
    utterance_ids = [f"pinwheel-{index:04}" for index in range(len(arms))]
    matrices = zip(utterance_ids, np.column_stack([points.real, points.imag]).astype(np.float32)[:, None], strict=True)
    utt2spk = dict.fromkeys(utterance_ids, "pinwheel")
    output_directory = Path(out).resolve()
    frame_shift = store.DEFAULT_FRAME_SHIFT
    with stage_output(Path(out), ArtifactType.FEATURES, (*store.OUTPUT_FILES, REFERENCE_FILE)) as staging_directory:
        shard = store.write_shard(matrices, utt2spk, staging_directory, output_directory / "feats.1.ark")
        write_tables(staging_directory, {"utt2spk": utt2spk} | shard.to_tables())
        store.finish_directory(
            staging_directory, output_directory, [shard.stats], store.FeatureProvenance(), frame_shift, {}
        )
        write_ctm(
            staging_directory / REFERENCE_FILE,
            {key: [Segment(0, frame_shift, f"arm{arm + 1}")] for key, arm in zip(utterance_ids, arms, strict=True)},
        )
