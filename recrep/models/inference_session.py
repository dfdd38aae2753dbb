"""A loaded model, and the conversion of any input source into its normalised input."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import torch
from torch import nn

from recrep.data.dataset import Dataset
from recrep.data.input_source import DirectorySource, InputSource, Waveform, WaveformSource
from recrep.datadir.directory import DataDir
from recrep.errors import RecrepError
from recrep.features.options import FeatureOptions
from recrep.features.recording_features import create_extractor
from recrep.features.source import ensure_features
from recrep.features.store import FeatureProvenance
from recrep.io.atomic_output import compute_file_digest
from recrep.models.metadata import WEIGHTS_FILE, ModelMetadata
from recrep.runtime.launcher import Launcher

if TYPE_CHECKING:
    from recrep.models.gmm_storage import StoredGmm

Network = TypeVar("Network", bound=nn.Module)
Resource = TypeVar("Resource")


class InferenceSession(Generic[Network]):
    """The `network` of `model_directory` on `device`, with its metadata and the resources built for it.

    With a `launcher`, features and batches are computed in that launcher's jobs.
    """

    def __init__(
        self,
        model_directory: Path,
        network: Network,
        metadata: ModelMetadata,
        device: torch.device,
        launcher: Launcher | None = None,
    ) -> None:
        self.model_directory = model_directory
        self.network = network.to(device)
        self.metadata = metadata
        self.device = device
        self.launcher = launcher
        self._resources: dict[Hashable, Any] = {}

    @property
    def feature_options(self) -> FeatureOptions:
        """The options with which the model's input is computed from audio."""
        options = self.metadata.features.options
        if options is None:
            raise RecrepError(
                f"{self.model_directory}: was trained on features that it cannot compute from audio. "
                "Compute them as you did for training."
            )
        return options

    @property
    def frame_shift(self) -> float:
        """The time between input frames that are computed from audio, in seconds."""
        return self.feature_options.window_shift / self.feature_options.sample_frequency

    def create_dataset(self, source: InputSource) -> Dataset:
        """Return the features of `source`, normalised as the network requires.

        Every inference path gets the network's input here, whether from a directory, a stream or memory. `source`
        holds all utterances of each of its speakers, so a per-speaker transform can be estimated from it.
        """
        dataset = Dataset(source, self.metadata.input_config, self.metadata.input_dim)
        if not self.metadata.adapted_dim:
            return dataset
        from recrep.models.adapted_dataset import AdaptedDataset

        return AdaptedDataset(dataset, self.get_gmm().model, self.metadata.config.hybrid.paste_input)

    def get_gmm(self) -> "StoredGmm":
        """Return the model's GMM-HMM. Its modules load numba, which models without one may not need."""
        from recrep.models.gmm_storage import load_gmm

        return self.get_resource("gmm", partial(load_gmm, self.model_directory, self.metadata))

    def open_directory(self, data: DataDir, staging_directory: Path, nj: int | None = None) -> DirectorySource:
        """Return `data` as a source. If it has no features, they are computed into `staging_directory`."""
        ngpu = int(self.device.type == "cuda")
        features_directory = staging_directory / ".features"
        data, _ = ensure_features(data, self.metadata.features, features_directory, (), nj, ngpu, self.launcher)
        return DirectorySource(data)

    def open_waveforms(
        self, name: str, waveforms: Mapping[str, Waveform], utt2spk: Mapping[str, str]
    ) -> WaveformSource:
        """Return `waveforms` as a source with the model's features. `name` identifies it in messages."""
        options = self.feature_options
        extractor = self.get_resource("extractor", partial(create_extractor, options, self.device.type))
        return WaveformSource(name, waveforms, utt2spk, extractor, options.min_duration)

    def get_resource(self, key: Hashable, create_resource: Callable[[], Resource]) -> Resource:
        """Return the result of `create_resource`, which is called only once for each `key`."""
        if key not in self._resources:
            self._resources[key] = create_resource()
        resource: Resource = self._resources[key]
        return resource

    def describe_output(self, *details: str) -> FeatureProvenance:
        """Return the provenance of features that the model computes. `details` tell its exports apart."""
        weights_digest = compute_file_digest(self.model_directory / WEIGHTS_FILE)
        return FeatureProvenance(learned_by=", ".join([weights_digest, *details]))
