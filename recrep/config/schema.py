"""Every setting of a model and its training. Config files mirror these classes, section by section."""

from typing import Annotated, Any, Literal

from msgspec import Meta, field

from recrep.config.layers import Settings
from recrep.errors import RecrepError

Count = Annotated[int, Meta(ge=0)]
Size = Annotated[int, Meta(ge=1, le=16384)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]
Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Speed = Annotated[float, Meta(ge=0.5, le=2)]
TaskName = Literal["pretrain", "asr", "units", "tagger", "aligner"]
TokenType = Literal["char", "phone", "word", "sentencepiece"]
Cmvn = Literal["speaker", "utterance", "none"]
Cell = Literal["lstm", "gru"]
Connections = Literal["none", "forward", "both"]
ModuleName = Annotated[str, Meta(pattern=r"^([a-z][a-z0-9_]*)?$")]
SetName = Annotated[str, Meta(pattern=r"^[\w.+-]*$")]


class InputConfig(Settings, frozen=True, kw_only=True):
    """Normalisation. The model then standardises with the training set's statistics."""

    cmvn: Cmvn = "speaker"  # The scope over which the mean is subtracted.
    norm_vars: bool = True  # Also divides by the standard deviation over that scope.


class EncoderConfig(Settings, frozen=True, kw_only=True):
    """The encoder: by default a pyramid of bidirectional LSTMs or GRUs."""

    type: ModuleName = ""  # A module of recrep.encoders. Empty is birnn, or mlp if window is set.
    options: dict[str, Any] = {}  # Further settings of an encoder that was added to the package.
    input_dim: Count = 0  # Wider input is reduced to this many principal components; 0 disables this.
    delta_order: Annotated[int, Meta(ge=0, le=3)] = 0  # Time derivatives that are appended to the input.
    cell: Cell = "lstm"
    hidden_dim: Size = 128  # Cells in each direction.
    strides: tuple[Size, ...] = (2, 2, 1)  # One for each layer: the number of input steps that it stacks.
    latent_layer: Size = 2  # The layer, from 1, that carries the ELBO and gives the exported features.
    dropout: Fraction = 0.2  # On each layer's output.
    window: Annotated[int, Meta(ge=0, le=201)] = 0  # Above 0, the lower layers are feed-forward over this many steps.
    window_dims: Annotated[tuple[Size, ...], Meta(min_length=1)] = (
        512,
        512,
        512,
    )  # The sizes of those feed-forward layers.

    def __post_init__(self) -> None:
        if self.latent_layer > len(self.strides):
            raise RecrepError(f"latent_layer is {self.latent_layer}, but strides lists {len(self.strides)} layers.")


class RecRepConfig(Settings, frozen=True, kw_only=True):
    """The latent layer and its objective (Sections 2 and 3 of the paper)."""

    enabled: bool = True  # False leaves a plain recogniser.
    z_dim: Size = 50  # Size of z, from which the input is reconstructed.
    hierarchical: bool = True  # +H: the recogniser reads a second latent, y, and z depends on it.
    y_dim: Size = 40
    update_prior: bool = True  # +P: the posterior becomes the prior. Otherwise that stays N(0, I).
    prior_update_epochs: Annotated[int, Meta(ge=1)] = 25  # The interval between prior updates.
    delta: NonNegative = 1.0  # Variance of the target's offset, in latent steps²; 0 reconstructs step t only.
    beta: NonNegative = 0.1  # Weight of the KL terms; 1 gives the true ELBO.
    sigma: Positive = 2.0  # Standard deviation of p(x | z), for standardised features.
    alpha: Annotated[float, Meta(gt=0, le=1)] = 0.999  # Weight of CTC in Eq. 8; the ELBO gets 1 - alpha.
    decoder_dim: Count = 128  # Hidden size of the decoder; 0 makes it linear.
    connections: Connections = "none"  # StocCon: each latent depends on the one before (forward), or after too (both).

    def __post_init__(self) -> None:
        if self.connections == "both" and min(self.z_dim, self.y_dim) < 2:
            raise RecrepError("connections is both, which needs 2 dimensions or more in each latent.")

    @property
    def prior_period(self) -> int:
        """The number of epochs between prior updates, or 0 if the prior is fixed."""
        return self.prior_update_epochs if self.enabled and self.update_prior else 0


class ViewConfig(Settings, frozen=True, kw_only=True):
    """Multi-view learning (Eq. 9): y is shared, z is private to the input, and o to the second view."""

    enabled: bool = False
    o_dim: Annotated[int, Meta(ge=2, le=16384)] = 2
    hidden_dim: Size = 8  # Size of the two private encoders. Smaller ones leave more information to y.
    sigma: Positive = 0.3  # Standard deviation of p(u | o, y), for a standardised view.


class SemiConfig(Settings, frozen=True, kw_only=True):
    """Unlabelled audio in the ELBO."""

    ratio: Annotated[float, Meta(ge=0, le=100)] = 1.0  # Unlabelled frames for each labelled one in an update.


class PseudoConfig(Settings, frozen=True, kw_only=True):
    """After its training, a recogniser transcribes the unlabelled audio, and trains on with that in CTC too."""

    rounds: Annotated[int, Meta(ge=0, le=100)] = 0
    epochs: Annotated[int, Meta(ge=1)] = 16  # Epochs of each round, which has the schedule of the asr section.
    ratio: Annotated[float, Meta(gt=0, le=100)] = 2.0
    order: Annotated[int, Meta(ge=1, le=12)] = 7  # Order of the token n-gram that guides the transcription.
    weight: NonNegative = 0.4  # The weight of that n-gram.
    bonus: float = 1.2  # Token insertion bonus, in nats. At 0, deletion errors accumulate over the rounds.


class SetsConfig(Settings, frozen=True, kw_only=True):
    """For recipes that offer a choice: the data directories that stages 3 and 4 learn from."""

    train: SetName = "train"
    unlabelled: SetName = ""


class AugmentConfig(Settings, frozen=True, kw_only=True):
    """Speed perturbation, SpecAugment and splicing, in training only."""

    speeds: Annotated[tuple[Speed, ...], Meta(min_length=1)] = (
        0.85,
        0.925,
        1.0,
        1.075,
        1.15,
    )  # One is drawn per sample.
    freq_masks: Count = 2
    freq_mask_width: Fraction = 0.1  # The widest mask, as a fraction of the dimensions.
    time_masks_per_second: NonNegative = 1.0  # A second is 100 frames.
    time_mask_width: Count = 15  # The widest mask, in frames; never over a fifth of the utterance.
    splice: Annotated[float, Meta(ge=0, le=1)] = 0.0  # Probability that a word is swapped for another by its speaker.


class LabelsConfig(Settings, frozen=True, kw_only=True):
    """A second supervised loss, on a label for each frame."""

    align: bool = False  # Without --alignments, the labels are the states of monophone HMMs that are trained first.
    weight: Positive = 0.1  # Weight of a frame's cross-entropy, beside the utterance's CTC loss.
    dim: Size = 40  # Size of the bottleneck that predicts them, at the input's frame rate.


class HybridConfig(Settings, frozen=True, kw_only=True):
    """A recogniser that predicts the tied states of a speaker-adapted GMM-HMM, and decodes with that HMM."""

    enabled: bool = False
    chunk_frames: Annotated[int, Meta(ge=20)] = 150  # Aligned utterances are cut between words into chunks this long.
    paste_input: bool = False  # The network reads the input features beside the fMLLR features.


class TokensConfig(Settings, frozen=True, kw_only=True):
    """The recogniser's output tokens."""

    unit: TokenType = "char"  # Phones come from the lexicon if one is given; else the transcripts are phones.
    vocab_size: Annotated[int, Meta(ge=1, le=1_000_000)] = 100  # For sentencepiece, at most; counts blank and <unk>.


class OptimizerConfig(Settings, frozen=True, kw_only=True):
    """Gradient descent, with a linear warm-up and then a cosine decay to zero."""

    optimizer: Literal["adam", "sgd"] = "adam"
    learning_rate: Positive = 0.004  # The peak of the schedule.
    warmup: Fraction = 0.05  # Fraction of all steps.
    weight_decay: NonNegative = 0.15  # Decoupled, as in AdamW.
    clip_norm: Positive = 5.0  # Largest gradient norm.


class ScheduleConfig(OptimizerConfig, frozen=True, kw_only=True):
    """The epochs and batches of a speech model."""

    epochs: Count = 60  # In the pretrain section, 0 leaves out the recipe's stage 3.
    batch_frames: Annotated[int, Meta(ge=1)] = 2000  # Input frames in a batch, padding included.


class PretrainConfig(ScheduleConfig, frozen=True, kw_only=True):
    """The schedule of pretraining."""

    epochs: Count = 3


class AsrConfig(ScheduleConfig, frozen=True, kw_only=True):
    """The schedule of a recogniser, and the selection of its epochs."""

    dev_unit: Literal["word", "char"] = "word"  # The error rate that selects epochs; char counts spaces.
    average: Annotated[int, Meta(ge=1, le=100)] = 1  # The weights of this many best epochs are averaged.
    adaptation_scale: Positive | None = None  # Multiplies the learning rate after --init. None follows the data.
    freeze_encoder: bool = False  # Only the layers above the latent learn, from the model given by --init.


class SearchConfig(Settings, frozen=True, kw_only=True):
    """How a recogniser decodes. A change here tunes the search again, and keeps the trained network."""

    lm: Literal["auto", "word", "token", "none"] = "auto"  # The n-gram's symbols; auto chooses on dev.
    word_order: Annotated[int, Meta(ge=1, le=12)] = 4
    token_order: Annotated[int, Meta(ge=1, le=12)] = 7
    weight: NonNegative | None = None  # Language-model weight. None is tuned on dev.
    bonus: float | None = None  # Word insertion bonus. None is tuned on dev.
    frame_weight: NonNegative | None = None  # Weight of the frame labels in rescoring. None is tuned on dev.
    ctc_weight: NonNegative | None = None  # Weight of CTC when a hybrid model rescores. None is tuned on dev.
    beam: Annotated[int, Meta(ge=1, le=10_000)] = 24
    phones_to_words: bool = False  # A phone recogniser writes the lexicon's words.


class ExportConfig(Settings, frozen=True, kw_only=True):
    """For recipes: the options of `recrep extract` in stage 8."""

    layer: Annotated[str, Meta(pattern=r"^\w*$")] | int = ""
    dim: Count = 0  # 0 keeps all.
    paste: bool = False


class TaggerConfig(OptimizerConfig, frozen=True, kw_only=True):
    """The text tagger: its input, its output and its training. The encoder and recrep sections apply too."""

    learning_rate: Positive = 0.003
    weight_decay: NonNegative = 0.05
    epochs: Annotated[int, Meta(ge=1)] = 20
    batch_words: Annotated[int, Meta(ge=1)] = 600  # Padding included.
    char_dim: Size = 32  # Size of a character's vector.
    char_hidden_dim: Size = 48  # Size of the character GRU, in each direction.
    word_dim: Count = 0  # Size of a vector that is learned for each training word, beside the given one.
    input_dropout: Fraction = 0.3
    word_dropout: Fraction = 0.05  # Probability that a word's vectors are hidden, which leaves its spelling.
    decoder_words: Annotated[int, Meta(ge=1, le=1_000_000)] = 1000  # The most frequent words; the rest are one class.
    crf: bool = False  # A CRF over the tags, instead of a softmax at each word.
    helper_weight: NonNegative = 0.0  # Weight of an auxiliary loss on the second column, such as parts of speech.


class VectorsConfig(Settings, frozen=True, kw_only=True):
    """For text recipes without --embeddings: where word vectors come from."""

    model: str = "FacebookAI/roberta-base"  # On the Hugging Face hub, or a directory.
    dim: Size = 256


class UnitsConfig(Settings, frozen=True, kw_only=True):
    """The loop of acoustic units, and its training."""

    source: Literal["features", "recrep"] = "features"  # recrep: those of the model given by --init.
    delta_order: Annotated[int, Meta(ge=0, le=3)] = 2  # Time derivatives that are appended to the input.
    encoder: Literal["identity", "vae", "matched"] = "matched"  # What the loop observes.
    bayesian: bool = True  # False fits by maximum likelihood.
    count: Annotated[int, Meta(ge=1, le=1000)] = 100  # U, the maximum number of units.
    states: Annotated[int, Meta(ge=1, le=10)] = 3  # In each unit, from left to right.
    covariance: Literal["diag", "full"] = "diag"
    concentration: Annotated[float, Meta(ge=1e-6)] = 0.1  # Dirichlet concentration for each unit.
    silence: bool = True  # Finds pauses by energy, and gives the units that fill them one label.
    init: Literal["frames", "cluster", "pretrain"] = "frames"
    epochs: Count = 4
    batch_frames: Annotated[int, Meta(ge=1)] = 30_000
    svi_rate: Annotated[float, Meta(gt=0, le=1)] = 0.5  # The step size of SVI.
    min_updates: Count = 60  # On a small corpus, an epoch takes more passes to reach this many in all.
    max_hours: Positive = 10.0  # Of a larger corpus, a random part is used.


class VaeConfig(OptimizerConfig, frozen=True, kw_only=True):
    """The networks of the HMM-VAE."""

    learning_rate: Positive = 0.001
    weight_decay: NonNegative = 0.0
    latent_dim: Annotated[int, Meta(ge=1, le=256)] = 16
    hidden_dims: tuple[Size, ...] = (256, 256)  # Layer sizes of the encoder and of the decoder.
    sigma: Positive = 0.6  # Standard deviation of p(y | x), for standardised features.
    init_epochs: Count = 1  # Epochs for the networks alone, before the loop is inferred.


class MatchedConfig(OptimizerConfig, frozen=True, kw_only=True):
    """The network that turns a frame into its match in another, similar segment of speech."""

    learning_rate: Positive = 0.003
    weight_decay: NonNegative = 0.05
    hidden_dims: tuple[Size, ...] = (384, 384, 384)
    context: Annotated[int, Meta(ge=0, le=50)] = 8  # Frames that it reads on each side.
    match_context: Annotated[int, Meta(ge=0, le=50)] = 10  # Frames on each side that a match is judged by.
    other_speaker: Annotated[float, Meta(ge=0, le=1)] = 0.5  # Fraction of the matches that must be by another speaker.
    epochs: Annotated[int, Meta(ge=1)] = 10
    batch_frames: Annotated[int, Meta(ge=1)] = 512
    min_updates: Count = 500


class Config(Settings, frozen=True, kw_only=True):
    """All settings. Each task reads the sections that its `list_sections` names."""

    task: TaskName = "asr"  # asr: CTC, jointly with the ELBO. pretrain: the ELBO alone. units: unit discovery. tagger.
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    features: dict[str, Any] = {}  # `kind` and Kaldi options, for features that are computed on the way.
    input: InputConfig = field(default_factory=InputConfig)
    encoder: EncoderConfig = field(default_factory=EncoderConfig)
    recrep: RecRepConfig = field(default_factory=RecRepConfig)
    objectives: dict[str, Positive] = {}  # Further modules of recrep.objectives, each with its weight in the loss.
    view: ViewConfig = field(default_factory=ViewConfig)
    semi: SemiConfig = field(default_factory=SemiConfig)
    pseudo: PseudoConfig = field(default_factory=PseudoConfig)
    augment: AugmentConfig = field(default_factory=AugmentConfig)
    labels: LabelsConfig = field(default_factory=LabelsConfig)
    hybrid: HybridConfig = field(default_factory=HybridConfig)
    tokens: TokensConfig = field(default_factory=TokensConfig)
    pretrain: PretrainConfig = field(default_factory=PretrainConfig)
    asr: AsrConfig = field(default_factory=AsrConfig)
    search: SearchConfig = field(default_factory=SearchConfig)
    export: ExportConfig = field(default_factory=ExportConfig)
    tagger: TaggerConfig = field(default_factory=TaggerConfig)
    vectors: VectorsConfig = field(default_factory=VectorsConfig)
    sets: SetsConfig = field(default_factory=SetsConfig)
    units: UnitsConfig = field(default_factory=UnitsConfig)
    vae: VaeConfig = field(default_factory=VaeConfig)
    matched: MatchedConfig = field(default_factory=MatchedConfig)

    def __post_init__(self) -> None:
        if self.view.enabled and not self.recrep.enabled:
            raise RecrepError("view.enabled needs recrep.enabled: a second view is learned through the ELBO.")

    @property
    def elbo_uses_unlabelled(self) -> bool:
        """Whether a recogniser's ELBO is also computed on unlabelled audio."""
        return self.recrep.enabled and self.semi.ratio > 0 and not self.asr.freeze_encoder

    @property
    def uses_unlabelled(self) -> bool:
        """Whether a recogniser learns from unlabelled audio in any way."""
        return self.elbo_uses_unlabelled or self.pseudo.rounds > 0
