"""Opens the data sets of a training run, all with the same features."""

from collections.abc import Mapping
from functools import partial

from recrep.config.schema import Config, InputConfig
from recrep.data.dataset import Dataset
from recrep.datadir.directory import TEXT_TABLES, DataDir
from recrep.features.options import feature_options
from recrep.features.source import ensure_features
from recrep.features.store import FeatureProvenance
from recrep.models.metadata import ModelMetadata
from recrep.runtime import distributed
from recrep.training.phases import TrainingContext


def open_datasets(
    context: TrainingContext,
    directories: Mapping[str, DataDir],
    input_config: InputConfig,
    initial_metadata: ModelMetadata | None,
    requested: FeatureProvenance | None,
) -> tuple[dict[str, Dataset], FeatureProvenance]:
    """Return a Dataset for each of `directories`, and the provenance of their features.

    The features are those of the initial model, else the `requested` ones, else those of the first directory.
    Where a directory has none, they are computed into the staging directory.
    """
    provenance = initial_metadata.features if initial_metadata else requested
    dim = initial_metadata.input_dim if initial_metadata else None
    datasets = {}
    for name, data in directories.items():
        feature_directory = context.staging_directory / f".{name}.features"
        ensure = partial(ensure_features, data, provenance, feature_directory, TEXT_TABLES, context.nj, context.ngpu)
        data, provenance = distributed.run_on_main(ensure)
        datasets[name] = Dataset(data, input_config, dim)
        dim = datasets[name].dim
    assert provenance is not None
    return datasets, provenance


def get_configured_features(config: Config) -> FeatureProvenance | None:
    """Return the features that the section `features` of `config` describes, or None if it is empty."""
    if not config.features:
        return None
    options = dict(config.features)
    return FeatureProvenance(feature_options(options.pop("kind", "fbank"), **options))
