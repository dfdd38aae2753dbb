"""gmm.safetensors: the GMM-HMM of a model directory."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from recrep.errors import RecrepError
from recrep.hmm.gmm_hmm import GmmHmm
from recrep.models.metadata import GMM_FILE, ModelMetadata
from recrep.types import FloatArray

_PRIORS_KEY = "log_priors"


class StoredGmm(NamedTuple):
    """A GMM-HMM, and the log frequency (num_pdfs,) of each of its tied states in the training alignments."""

    model: GmmHmm
    log_priors: FloatArray


def save_gmm(model_directory: Path, gmm: StoredGmm) -> None:
    """Write `gmm` into `model_directory`."""
    arrays = gmm.model.to_arrays() | {_PRIORS_KEY: gmm.log_priors}
    (model_directory / GMM_FILE).write_bytes(safetensors.numpy.save(arrays))


def load_gmm(model_directory: Path, metadata: ModelMetadata) -> StoredGmm:
    """Read the GMM-HMM of `model_directory`, and check that it has the phones and states that `metadata` lists."""
    path = model_directory / GMM_FILE
    try:
        arrays = safetensors.numpy.load(path.read_bytes())
        gmm = StoredGmm(GmmHmm.from_arrays(arrays), arrays[_PRIORS_KEY])
    except (SafetensorError, KeyError, RecrepError) as error:
        raise RecrepError(f"{path}: damaged ({str(error).rstrip('.')}).") from None
    tying = gmm.model.tying
    has_expected_shapes = len(tying.roots) == len(metadata.phones) + 1 and gmm.log_priors.shape == (
        tying.num_pdfs,
    ) == (metadata.num_labels,)
    if not has_expected_shapes or not np.isfinite(gmm.log_priors).all():
        raise RecrepError(f"{path}: damaged, or not the GMM-HMM of this model.")
    return gmm
