"""`recrep align`: from recordings and their transcripts to the times of lines, words and phones."""

import logging
from collections.abc import Sequence
from pathlib import Path

from recrep.alignment.inputs import AlignmentInput
from recrep.alignment.writer import OUTPUT_FILES, UNKNOWN_WORDS_FILE, AlignmentWriter
from recrep.datadir.skipped import log_skipped
from recrep.errors import ErrorCollector, RecrepError
from recrep.importer.options import ImportOptions, is_data_directory
from recrep.io.atomic_output import ArtifactType, check_distinct_paths, check_output_directory, stage_output
from recrep.io.lexicon import read_pronunciations
from recrep.tasks.inference_io import (
    AUDIO_DIRECTORY,
    check_audio_input,
    check_device_options,
    import_data,
    open_session,
    publish_imported_audio,
)
from recrep.tasks.inputs import TrainingInputs
from recrep.tasks.registry import open_model_directory
from recrep.types import StrPath

log = logging.getLogger(__name__)


def align_data(
    model: StrPath,
    data: StrPath,
    out: StrPath,
    *,
    lexicon: StrPath | None = None,
    keep_going: bool = False,
    tier: str | Sequence[str] = (),
    channel: int | None = None,
    encoding: str = "utf-8",
    normalize: bool = True,
    ngpu: int | None = None,
    nj: int | None = None,
) -> None:
    """Find the times of the words and phones of `data` with the aligner or recogniser `model`, and write them to `out`.

    `data` is a data directory, a directory with wav.scp and `lines`, or anything that `import_corpus` takes, with its
    `tier`, `channel`, `encoding` and `normalize`. `lexicon` adds to the model's pronunciations. The lines that are
    found make `out` a data directory. A line or a recording that cannot be read does not stop the others. It raises
    RecrepError after `out` is written, or with `keep_going` it is logged as a warning.
    """
    model_directory = Path(model)
    output_directory = Path(out)
    import_options = ImportOptions(tier, channel, encoding, normalize)
    check_device_options(ngpu, nj)
    check_output_directory(out)
    check_audio_input([Path(data)], import_options)
    check_distinct_paths(data, out)
    TrainingInputs(lexicon=lexicon).check_paths()
    task, metadata = open_model_directory(model_directory)
    task.check_alignment(model_directory, metadata)
    extra_lexicon = {} if lexicon is None else read_pronunciations(lexicon)
    is_imported = not is_data_directory(data)
    output_files = (*OUTPUT_FILES, AUDIO_DIRECTORY) if is_imported else OUTPUT_FILES
    errors = ErrorCollector()

    with stage_output(output_directory, ArtifactType.ALIGNED_LINES, output_files) as staging_directory:
        data_directory = import_data(data, staging_directory, import_options, nj, for_inference=False)
        alignment_input = AlignmentInput(data_directory, is_imported)
        if alignment_input.lines:
            task.check_line_alignment()
        alignment_input.check_recordings(errors)
        if not alignment_input.durations:
            errors.raise_if_any()
        writer = AlignmentWriter(staging_directory, alignment_input)

        # torch and numba take seconds to load, so these imports follow the checks.
        from recrep.alignment.aligner import AlignmentJob
        from recrep.alignment.utterance_features import FeatureLoader

        with open_session(model_directory, ngpu, nj) as session:
            loader = FeatureLoader(
                alignment_input, str(data), staging_directory, nj, int(session.device.type == "cuda")
            )
            aligner = task.create_aligner(AlignmentJob(session, loader, extra_lexicon))
            for recording_id, lines in alignment_input.lines.items():
                if recording_id in alignment_input.durations:
                    with errors.catch_error():
                        recording = alignment_input.recordings[recording_id]
                        writer.add_lines(recording_id, aligner.locate_lines(recording, lines, errors))
            if not writer.utterances:
                errors.add_message(f"{data}: no line was found in its audio.")
                errors.raise_if_any()
            alignments, unknown_words = aligner.align_utterances(writer.utterances, writer.located_lines)
        writer.set_alignments(alignments)
        if not (writer.alignments or writer.located_lines):
            raise RecrepError(f"{data}: no transcript fits its audio. Each phone needs at least three frames.")
        if is_imported and writer.located_lines:
            publish_imported_audio(writer.tables["wav.scp"], staging_directory, output_directory)
        writer.write_files(unknown_words)

    skipped_utterances = writer.list_skipped()
    total_count = len(alignment_input.utterances) + sum(map(len, alignment_input.lines.values()))
    log.info("%s: aligned %d of %d utterances and lines", out, total_count - len(skipped_utterances), total_count)
    log_skipped(output_directory, skipped_utterances)
    if unknown_words:
        path = output_directory / UNKNOWN_WORDS_FILE
        log.warning("%s lists %d words that have no usable pronunciation", path, len(unknown_words))
    if not keep_going:
        errors.raise_if_any()
    for message in errors.messages:
        log.warning("%s", message)
