"""The options of each feature type. Those of fbank and MFCC have Kaldi's names and defaults."""

import os
from array import array
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta
from msgspec.structs import force_setattr

from recrep.config.layers import ConfigLayers, Settings
from recrep.errors import RecrepError
from recrep.types import StrPath

WindowType = Literal["povey", "hamming", "hanning", "sine", "blackman", "rectangular"]
NonNegative = Annotated[float, Meta(ge=0)]
MAX_WINDOW = 32768  # Samples. The mel filters take memory in proportion.


class _Options(Settings, frozen=True, kw_only=True, tag_field="kind"):
    """The options that fbank and MFCC share."""

    sample_frequency: Annotated[float, Meta(ge=100, le=768000)] = 16000.0  # Hz; other audio is resampled.
    frame_length: Annotated[float, Meta(gt=0, le=1000)] = 25.0  # Milliseconds.
    frame_shift: Annotated[float, Meta(gt=0, le=1000)] = 10.0  # Milliseconds.
    snip_edges: bool = True  # False mirrors the edges, so that the frame count follows the shift alone.
    round_to_power_of_two: bool = True  # Pads each frame for the FFT.
    dither: Annotated[float, Meta(ge=0, le=32768)] = 1.0  # Standard deviation of added noise, on the 16-bit scale.
    remove_dc_offset: bool = True
    preemphasis_coefficient: Annotated[float, Meta(ge=0, le=1)] = 0.97
    window_type: WindowType = "povey"
    blackman_coeff: float = 0.42
    num_mel_bins: Annotated[int, Meta(ge=3, le=2048)] = 23
    low_freq: NonNegative = 20.0  # Hz.
    high_freq: float = 0.0  # Hz; 0 or less is an offset from the Nyquist frequency.
    vtln_low: float = 100.0  # Hz; lower knee of the warp.
    vtln_high: float = -500.0  # Hz; upper knee, and below 0 an offset from the Nyquist frequency.
    vtln_warp: Annotated[float, Meta(gt=0)] = 1.0
    raw_energy: bool = True  # Measures energy before pre-emphasis and windowing.
    energy_floor: NonNegative = 0.0
    htk_compat: bool = False  # Puts the energy, or C0, last.
    channel: Annotated[int, Meta(ge=-1)] = -1  # -1 takes the first.
    min_duration: NonNegative = 0.0  # Seconds; shorter utterances are set aside.
    subtract_mean: bool = False  # Per utterance.
    allow_downsample: bool = True  # Kaldi's default is false, and it then skips the file.
    allow_upsample: bool = True
    delta_order: Annotated[int, Meta(ge=0, le=9)] = 0  # As add-deltas; 2 appends Δ and ΔΔ.
    delta_window: Annotated[int, Meta(ge=1, le=999)] = 2
    # Without effect here, but found in Kaldi conf files.
    output_format: Literal["kaldi"] = "kaldi"
    max_feature_vectors: int = -1
    debug_mel: bool = False

    def __post_init__(self) -> None:
        if self.window_size < 2 or self.window_shift < 1:
            raise RecrepError("frame_length must cover 2 samples and frame_shift 1. Both are in milliseconds.")
        if self.window_size > MAX_WINDOW:
            raise RecrepError(f"frame_length covers {self.window_size} samples, over the limit of {MAX_WINDOW}.")
        if self.fft_size % 2:
            raise RecrepError(f"round_to_power_of_two=false needs an even window, not {self.fft_size} samples.")
        if not self.low_freq < self.top_freq <= self.nyquist:
            raise RecrepError(
                f"low_freq and high_freq give {self.low_freq:g} to {self.top_freq:g} Hz, "
                f"which is not a range within 0 to {self.nyquist:g} Hz."
            )

    @property
    def kind(self) -> str:
        """The name of the feature type: fbank or mfcc."""
        return str(self.__struct_config__.tag)

    @property
    def nyquist(self) -> float:
        """Half the sample frequency, in Hz."""
        return self.sample_frequency / 2

    @property
    def top_freq(self) -> float:
        """The upper edge of the last mel bin, in Hz."""
        return self.high_freq if self.high_freq > 0 else self.nyquist + self.high_freq

    @property
    def window_size(self) -> int:
        """The frame length in samples."""
        return self._convert_to_samples(self.frame_length)

    @property
    def window_shift(self) -> int:
        """The frame shift in samples."""
        return self._convert_to_samples(self.frame_shift)

    @property
    def fft_size(self) -> int:
        """The frame length in samples after zero padding."""
        return 1 << (self.window_size - 1).bit_length() if self.round_to_power_of_two else self.window_size

    def _convert_to_samples(self, milliseconds: float) -> int:
        # Kaldi holds options as float32 and then truncates, which can cost a sample.
        rate, milliseconds = array("f", [self.sample_frequency, milliseconds])
        return int(rate * 0.001 * milliseconds)


class FbankOptions(_Options, frozen=True, kw_only=True, tag="fbank"):
    """The options of Kaldi's compute-fbank-feats."""

    use_energy: bool = False  # Adds a first column.
    use_log_fbank: bool = True
    use_power: bool = True  # False takes magnitudes.


class MfccOptions(_Options, frozen=True, kw_only=True, tag="mfcc"):
    """The options of Kaldi's compute-mfcc-feats."""

    use_energy: bool = True  # In place of C0.
    num_ceps: Annotated[int, Meta(ge=1)] = 13
    cepstral_lifter: float = 22.0  # 0 turns it off.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.num_ceps > self.num_mel_bins:
            raise RecrepError(f"num_ceps ({self.num_ceps}) cannot exceed num_mel_bins ({self.num_mel_bins}).")


class PretrainedOptions(Settings, frozen=True, kw_only=True, tag_field="kind", tag="pretrained"):
    """The options of features from a hidden layer of Whisper's encoder or of a wav2vec2-style model."""

    # Stored features and work directories omit values that equal these defaults, so the defaults cannot change.
    model: str = "facebook/wav2vec2-base-960h"  # On the Hugging Face hub, or a directory.
    layer: Annotated[int, Meta(ge=0)] | None = None  # 0 is the transformer's input. None is three quarters up.
    channel: Annotated[int, Meta(ge=-1)] = -1
    min_duration: NonNegative = 0.0

    kind: ClassVar[str] = "pretrained"
    sample_frequency: ClassVar[int] = 16000
    window_shift: ClassVar[int] = 160

    def __post_init__(self) -> None:
        if os.path.isdir(self.model):  # A trained model must find it again from any working directory.
            force_setattr(self, "model", os.path.abspath(self.model))


SpectralOptions = FbankOptions | MfccOptions
FeatureOptions = FbankOptions | MfccOptions | PretrainedOptions
KINDS: Mapping[str, type[FeatureOptions]] = {
    "fbank": FbankOptions,
    "mfcc": MfccOptions,
    "pretrained": PretrainedOptions,
}


def get_options_class(kind: object) -> type[FeatureOptions]:
    """Return the options class of the feature type named `kind`."""
    if not isinstance(kind, str) or kind not in KINDS:
        raise RecrepError(f"unknown kind of features {kind!r}. Choose from {', '.join(KINDS)}.")
    return KINDS[kind]


def feature_options(kind: str, config: StrPath | None = None, /, **overrides: Any) -> FeatureOptions:
    """Build the options of `kind` from Kaldi's defaults, then the Kaldi conf file `config`, then `overrides`."""
    layers = ConfigLayers()
    if config is not None:
        layers.add_kaldi_conf(config)
    for name, value in overrides.items():
        layers.set_value((name,), value, f"--{name.replace('_', '-')}")
    return layers.build_settings(get_options_class(kind))
