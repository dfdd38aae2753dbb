"""Checks that a recogniser's inputs match its settings."""

from recrep.config.schema import Config
from recrep.errors import RecrepError
from recrep.tasks.inputs import TrainingInputs


def check_recogniser_inputs(config: Config, inputs: TrainingInputs) -> None:
    """Raise RecrepError if an input that `config` needs is missing, or if a given one would be ignored."""
    _check_decoder_inputs(config, inputs)
    if config.asr.freeze_encoder and (inputs.init is None or inputs.view is not None):
        raise RecrepError("asr.freeze_encoder takes the encoder from --init MODEL as it is, and so takes no --view.")
    if config.hybrid.enabled and inputs.alignments is not None:
        raise RecrepError(
            "a hybrid recogniser aligns the transcripts itself, so --alignments would go unused. "
            "Set hybrid.enabled to false, as `--variant ctc` does."
        )
    if config.pseudo.rounds and inputs.unlabelled is None:
        raise RecrepError("pseudo.rounds needs --unlabelled DATA to transcribe.")
    if inputs.unlabelled is not None and not config.uses_unlabelled:
        raise RecrepError("nothing would learn from --unlabelled. It needs the ELBO and semi.ratio, or pseudo.rounds.")


def _check_decoder_inputs(config: Config, inputs: TrainingInputs) -> None:
    search = config.search
    has_phone_tokens = config.tokens.unit == "phone"
    if search.phones_to_words and has_phone_tokens and inputs.lexicon is None and inputs.init is None:
        raise RecrepError("search.phones_to_words needs --lexicon FILE.")
    if search.lm == "none" and (inputs.lm is not None or inputs.lm_text is not None):
        raise RecrepError(f"search.lm is none, so {'--lm' if inputs.lm else '--lm-text'} would go unused.")
    if inputs.lm is not None and inputs.lm_text is not None:
        raise RecrepError("--lm replaces the estimated n-gram, so --lm-text would go unused. Give one of them.")
    if search.lm == "token" and inputs.lexicon is not None and (search.phones_to_words or not has_phone_tokens):
        raise RecrepError("with a lexicon the search finds words, so search.lm cannot be token.")
