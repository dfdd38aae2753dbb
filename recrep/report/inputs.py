"""Lists the directories that a run's report is made from."""

from pathlib import Path

from recrep.io.atomic_output import is_finished, read_manifest
from recrep.models.metadata import METADATA_FILE, read_metadata

_OUTPUT_PATTERNS = (
    "pretrain",
    "aligner",
    "aligned",
    "alignments",
    "asr",
    "asr/fold*",
    "drafts",
    "units",
    "units/decode_*",
    "tagger",
    "export/*",
    "tsne/*",
)


def list_report_inputs(run_directory: Path) -> dict[Path, str]:
    """Return the run's finished outputs, then the scores of all runs beside it, each with its artifact type."""
    directories = [directory for pattern in _OUTPUT_PATTERNS for directory in sorted(run_directory.glob(pattern))]
    if (run_directory / "conf").is_dir() and not (run_directory / "conf/pretrain.yaml").exists():
        # Any pretrained model is left over from other settings.
        directories = [directory for directory in directories if directory != run_directory / "pretrain"]
    score_directories = sorted(
        run_directory.parent.glob("*/*/decode_*/score_*"),
        key=lambda directory: (not directory.is_relative_to(run_directory), directory),
    )
    directories += [directory for directory in score_directories if not _is_obsolete_score(directory)]
    manifests = {directory: read_manifest(directory) for directory in filter(is_finished, directories)}
    return {directory: manifest.kind for directory, manifest in manifests.items() if manifest}


def _is_obsolete_score(score_directory: Path) -> bool:
    """Return whether the score is of an earlier model that output phones and not words, or the reverse."""
    model_directory = score_directory.parents[1]
    if (
        model_directory.name != "asr"
        or not (model_directory / METADATA_FILE).exists()
        or not is_finished(model_directory)
    ):
        return False
    config = read_metadata(model_directory).config
    outputs_phones = config.tokens.unit == "phone" and not config.search.phones_to_words
    return (score_directory.name == "score_phone") != outputs_phones
