"""The hyperparameter grids of the RecRep paper."""

from collections.abc import Collection

from recrep.config.schema import Config

_LEARNING_RATES = (0.001, 0.0005, 0.0001)
_ELBO_GRID: dict[str, tuple[float, ...]] = {
    "recrep.sigma": (0.1, 1.0, 10.0),
    "recrep.beta": (0.1, 1.0, 10.0),
    "recrep.alpha": (0.3, 0.5, 0.7, 0.9, 0.99),
    # The paper lists the square root of delta.
    "recrep.delta": tuple(round(std**2, 4) for std in (0, 0.05, 0.1, 0.5, 1, 2, 5, 10, 20)),
}


def get_paper_grid(config: Config, schedule_section: str, unused: Collection[str]) -> dict[str, tuple[float, ...]]:
    """Return the values of each setting, without the `unused` ones. `schedule_section` holds the learning rate."""
    grid = {name: values for name, values in _ELBO_GRID.items() if config.recrep.enabled and name not in unused}
    return grid | {f"{schedule_section}.learning_rate": _LEARNING_RATES}
