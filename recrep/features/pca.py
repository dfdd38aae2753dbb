"""Principal component analysis: a rotation that decorrelates features, ordered by decreasing variance."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from recrep.types import FloatArray


class Pca(NamedTuple):
    """The first K principal components of features with D dimensions."""

    mean: FloatArray  # (D,)
    directions: FloatArray  # (D, K), with one component in each column.
    stds: FloatArray  # (K,) standard deviations along the components.

    def keep_components(self, count: int | None) -> "Pca":
        """Return the first `count` components, or all of them for None."""
        return Pca(self.mean, self.directions[:, :count], self.stds[:count])

    def project(self, features: FloatArray) -> FloatArray:
        """Center `features` (T, D) and project them onto the components, which gives (T, K)."""
        return (features - self.mean) @ self.directions


class CovarianceAccumulator:
    """Accumulates the mean and covariance of frames in one pass, starting with those of `matrices`."""

    def __init__(self, matrices: Iterable[FloatArray] = ()) -> None:
        self._frame_count = 0
        self._sum = np.zeros(1)
        self._outer_product_sum = np.zeros(1)
        for matrix in matrices:
            self.add_frames(matrix)

    def add_frames(self, matrix: FloatArray) -> None:
        """Add the frames of `matrix` (T, D)."""
        values = matrix.astype(np.float64)
        self._frame_count += len(values)
        self._sum = self._sum + values.sum(0)
        self._outer_product_sum = self._outer_product_sum + values.T @ values

    def compute_pca(self) -> Pca:
        """Return all principal components of the frames so far, as float32."""
        mean = self._sum / self._frame_count
        covariance = self._outer_product_sum / self._frame_count - np.outer(mean, mean)
        variances, directions = np.linalg.eigh(covariance)  # In increasing order.
        directions = directions * np.where(directions.sum(0) < 0, -1, 1)  # The sign is otherwise arbitrary.
        stds = np.sqrt(variances.clip(min=0))
        return Pca(*(np.ascontiguousarray(array, np.float32) for array in (mean, directions[:, ::-1], stds[::-1])))
