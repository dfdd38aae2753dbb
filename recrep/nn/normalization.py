"""Input normalisation with statistics that are stored in the model."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from recrep.features.cmvn import compute_mean_and_std
from recrep.features.pca import CovarianceAccumulator
from recrep.types import FloatArray

_MIN_STD = 1e-5


class GlobalMvn(nn.Module):
    """Global mean and variance normalisation of vectors of size `dim`. It is the identity until `fit` is called."""

    mean: Tensor
    std: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("std", torch.ones(dim))

    def fit(self, stats: FloatArray) -> None:
        """Set the mean and standard deviation from `stats` (2, dim + 1), which have the layout of `cmvn_stats`."""
        mean, std = compute_mean_and_std(stats)
        self.mean[:] = torch.from_numpy(mean)
        self.std[:] = torch.from_numpy(std)

    def forward(self, x: Tensor) -> Tensor:
        """Standardise `x` (..., dim), on whichever device it is."""
        return (x - self.mean.to(x.device)) / self.std.to(x.device)


class GlobalMvnPca(GlobalMvn):
    """Standardises, and then projects onto the first `num_components` principal components."""

    components: Tensor  # (dim, num_components)

    def __init__(self, dim: int, num_components: int) -> None:
        super().__init__(dim)
        self.register_buffer("components", torch.zeros(dim, num_components))

    def fit_pca(self, matrices: Iterable[FloatArray]) -> None:
        """Estimate the projection from `matrices` (T_i, dim), after `fit`. Its outputs' mean std is 1."""
        standardized = (GlobalMvn.forward(self, torch.from_numpy(matrix)).numpy() for matrix in matrices)
        pca = CovarianceAccumulator(standardized).compute_pca()
        num_components = self.components.size(1)
        scale = max(pca.stds[:num_components].mean(), _MIN_STD)
        self.components[:] = torch.from_numpy(pca.directions[:, :num_components] / scale)

    def forward(self, x: Tensor) -> Tensor:
        """Map `x` (..., dim) to (..., num_components)."""
        return super().forward(x) @ self.components
