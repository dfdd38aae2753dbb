"""`recrep report`: one HTML page that needs no other file and no network, and its tables as Markdown."""

import math
import os
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import jinja2

from recrep import __version__
from recrep.datadir.directory import FEATURE_TABLES, TEXT_TABLES, DataDir
from recrep.errors import RecrepError
from recrep.io.atomic_output import ArtifactType, stage_output
from recrep.io.text import read_text, write_lines
from recrep.models.metadata import read_metadata
from recrep.report.alignments import describe_alignments
from recrep.report.clips import Clip, encode_audio_url, encode_data_url, read_clip_samples
from recrep.report.curves import build_charts
from recrep.report.errors import UtteranceErrors, compute_error_rates, find_worst_utterances
from recrep.report.inputs import list_report_inputs
from recrep.report.rounds import build_rounds_table
from recrep.report.tables import build_tables, format_markdown, get_run_and_set
from recrep.report.units import UnitInventory, describe_units
from recrep.types import StrPath

_PAGE_FILE = "report.html"
_RESULTS_FILE = "RESULTS.md"


class _WorstUtterances(NamedTuple):
    set_name: str
    utterances: list[UtteranceErrors]
    audio_urls: dict[str, str]  # By utterance id.


def write_report(exp: StrPath) -> None:
    """Write `exp/report.html` and `exp/RESULTS.md`, with the scores of the runs beside `exp` for comparison."""
    run_directory = Path(os.path.abspath(exp))
    artifacts = list_report_inputs(run_directory)
    own_artifacts = {path: value for path, value in artifacts.items() if path.is_relative_to(run_directory)}
    if not own_artifacts:
        raise RecrepError(f"{exp}: has no finished model or score; expected a run's directory, such as exp/default.")
    work_directory = run_directory.parents[1]
    summary_path = work_directory / "data/all/summary"
    tables = build_tables(artifacts)
    rounds_table = build_rounds_table(run_directory.parent)
    charts = [
        chart
        for model_directory in _select_artifacts(own_artifacts, ArtifactType.MODEL)
        for chart in build_charts(model_directory.name, read_metadata(model_directory).training)
    ]
    plot_urls = {
        directory.name: encode_data_url((directory / "tsne.png").read_bytes(), "image/png")
        for directory in _select_artifacts(own_artifacts, ArtifactType.PLOT)
    }
    template_source = files(__package__).joinpath("page.html").read_text("utf-8")
    page = jinja2.Template(template_source, autoescape=True, trim_blocks=True).render(
        ArtifactType=ArtifactType,
        run=run_directory.name,
        project=work_directory.name,
        version=__version__,
        summary=read_text(summary_path) if summary_path.is_file() else None,
        rates=compute_error_rates(_select_artifacts(artifacts, ArtifactType.SCORES)),
        tables=tables,
        rounds_table=rounds_table,
        charts=charts,
        worst=_describe_worst_utterances(_select_artifacts(own_artifacts, ArtifactType.SCORES), work_directory),
        alignments=describe_alignments(own_artifacts, work_directory / "data/all"),
        plot_urls=plot_urls,
        units=_describe_decoded_units(_select_artifacts(own_artifacts, ArtifactType.UNITS)),
    )
    markdown_tables = [*tables, rounds_table] if rounds_table else tables
    with stage_output(Path(exp), ArtifactType.RESULTS, (_PAGE_FILE, _RESULTS_FILE)) as staging_directory:
        (staging_directory / _PAGE_FILE).write_text(page, "utf-8", "replace")
        write_lines(staging_directory / _RESULTS_FILE, format_markdown(run_directory.name, markdown_tables))


def _select_artifacts(artifacts: Mapping[Path, str], artifact_type: ArtifactType) -> list[Path]:
    return [directory for directory in artifacts if artifacts[directory] == artifact_type]


def _describe_decoded_units(decode_directories: list[Path]) -> UnitInventory | None:
    if not decode_directories:
        return None
    return describe_units(min(decode_directories, key=lambda path: path.name not in ("decode_all", "decode_test")))


def _describe_worst_utterances(score_directories: list[Path], work_directory: Path) -> _WorstUtterances | None:
    """They come from dev if there is one, because inspecting the errors on test would tune on it."""
    if not score_directories:
        return None
    score_directory = min(
        score_directories, key=lambda path: (path.name == "score_char", get_run_and_set(path)[1] not in ("tune", "dev"))
    )
    _, set_name = get_run_and_set(score_directory)
    utterances = find_worst_utterances(score_directory)
    data_directory = work_directory / "data" / set_name
    if not (data_directory / "wav.scp").exists():
        return _WorstUtterances(set_name, utterances, {})
    data = DataDir(data_directory, (*TEXT_TABLES, *FEATURE_TABLES))
    clips = {}
    for utterance_id, _ in utterances:
        if span := data.spans.get(utterance_id):
            clips[utterance_id] = Clip(span.recording, span.start, span.end or math.inf)
    samples = read_clip_samples(data, clips.values())
    audio_urls = {key: encode_audio_url(samples[clip]) for key, clip in clips.items() if clip in samples}
    return _WorstUtterances(set_name, utterances, audio_urls)
