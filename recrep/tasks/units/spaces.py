"""`recrep draw`: a unit model's observation and latent spaces, side by side."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from recrep.datadir.directory import TEXT_TABLES, DataDir
from recrep.errors import RecrepError
from recrep.features.pca import CovarianceAccumulator
from recrep.io.atomic_output import ArtifactType, stage_output
from recrep.tasks.inference_io import open_session
from recrep.tasks.registry import open_model_directory
from recrep.tasks.units.task import UnitsTask
from recrep.types import FloatArray, IntArray, StrPath

if TYPE_CHECKING:
    from recrep.data.dataset import Dataset
    from recrep.models.inference_session import InferenceSession
    from recrep.tasks.units.model import UnitModel

PLOT_FILE = "spaces.png"
_MAX_POINTS = 5000


def draw_spaces(model: StrPath, data: StrPath, out: StrPath) -> None:
    """Write `out/spaces.png`: the first frames of the data directory `data`, coloured by their units in `model`."""
    task, _ = open_model_directory(model)
    if not isinstance(task, UnitsTask):
        raise RecrepError(f"{model}: is not a unit model, but {task.description}.")
    data_directory = DataDir(data, TEXT_TABLES)

    # matplotlib and torch take seconds to load, so their imports follow the checks.
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    with (
        stage_output(Path(out), ArtifactType.PLOT, (PLOT_FILE,)) as staging_directory,
        open_session(Path(model)) as session,
    ):
        dataset = session.create_dataset(session.open_directory(data_directory, staging_directory))
        observations, codes, labels = _collect_points(session, dataset)
        used_labels, label_indices = np.unique(labels, return_inverse=True)
        colormap = colormaps["tab10" if len(used_labels) <= 10 else "tab20"]
        figure = Figure(figsize=(10, 5), layout="constrained")
        panels = {"Observation space": observations, "Latent space": codes}
        for axes, (title, points) in zip(figure.subplots(1, 2), panels.items(), strict=True):
            axes.scatter(*_project_to_plane(points).T, s=6, c=colormap(label_indices % 20))
            axes.set_title(title)
        figure.suptitle(f"{len(used_labels)} units")
        figure.savefig(staging_directory / PLOT_FILE)


def _collect_points(
    session: "InferenceSession[UnitModel]", dataset: "Dataset"
) -> tuple[FloatArray, FloatArray, IntArray]:
    """Return the observations, the codes and the label indices of the first `_MAX_POINTS` frames."""
    from recrep.tasks.units.inputs import iterate_unit_inputs, to_frames

    network = session.network
    parameters = network.loop.compute_parameters()
    observations = []
    codes = []
    labels = []
    frame_count = 0
    for utterance in iterate_unit_inputs(network, dataset, session.metadata.features, dataset.lengths):
        frames = to_frames(network, utterance)
        observations.append(utterance.features)
        codes.append(network.compute_codes(frames).numpy())
        labels.append(network.label_frames(frames, parameters)[0])
        frame_count += len(frames)
        if frame_count >= _MAX_POINTS:
            break
    kept = slice(_MAX_POINTS)
    return np.concatenate(observations)[kept], np.concatenate(codes)[kept], np.concatenate(labels)[kept]


def _project_to_plane(points: FloatArray) -> FloatArray:
    """Return `points` (N, D) in two dimensions: the first two principal components if D exceeds 2."""
    if points.shape[1] <= 2:
        return np.pad(points, ((0, 0), (0, 2 - points.shape[1])))
    return CovarianceAccumulator([points]).compute_pca().keep_components(2).project(points)
