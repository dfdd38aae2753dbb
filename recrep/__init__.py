"""Speech recognisers and learned features from little data, in the style of Kaldi."""

from importlib import import_module
from typing import Any

__version__ = "0.4.0"

# The module that defines each public name. It is imported on first use, so that a command loads only what it needs.
_MODULE_BY_NAME = {
    "Config": "config.schema",
    "DataDir": "datadir.directory",
    "Extractor": "features.extractor",
    "Model": "api",
    "RecrepError": "errors",
    "add_deltas": "features.deltas",
    "add_noise": "corpora.noise",
    "align_data": "pipelines.align",
    "apply_cmvn": "features.cmvn",
    "cmvn_stats": "features.cmvn",
    "compare_systems": "scoring.bootstrap",
    "compute_features": "features.compute",
    "decode_data": "pipelines.decode",
    "draw_spaces": "tasks.units.spaces",
    "draw_tsne": "report.tsne",
    "extract_features": "pipelines.extract",
    "feature_options": "features.options",
    "find_keywords": "pipelines.find",
    "import_corpus": "importer.writer",
    "load_config": "config.loading",
    "load_model": "tasks.registry",
    "make_pinwheel": "corpora.pinwheel",
    "make_vectors": "tasks.tagger.hub_vectors",
    "new_recipe": "recipe.copy",
    "prepare": "corpora.prepare",
    "prepare_alignments": "corpora.prepare",
    "read_matrix": "io.ark",
    "score_abx": "scoring.abx",
    "score_spans": "scoring.spans",
    "score_units": "scoring.units",
    "score_wer": "scoring.wer",
    "search_settings": "pipelines.hyperparameter_search",
    "synthesise": "corpora.demo",
    "train_model": "pipelines.train",
    "unpack": "corpora.unpack",
    "validate": "datadir.validation",
    "write_report": "report.page",
}
__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'recrep' has no attribute {name!r}")
    return getattr(import_module(f"recrep.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return __all__
