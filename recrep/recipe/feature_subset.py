"""Gives a set the features that were already computed for a larger one."""

from pathlib import Path

from recrep.datadir.directory import FEATURE_TABLES, DataDir, write_tables
from recrep.datadir.skipped import read_skipped
from recrep.errors import RecrepError
from recrep.features import store
from recrep.features.cmvn import cmvn_stats
from recrep.features.compute import compute_features
from recrep.io.ark import read_entry
from recrep.io.atomic_output import ArtifactType, stage_output

_MEASURED_TABLES = ("feats.scp", "utt2num_frames", "utt2dur")


def subset_features(
    source_directory: Path, data_directory: Path, output_directory: Path, nj: int | None = None, ngpu: int | None = None
) -> None:
    """Write a copy of `data_directory` whose feats.scp refers to the archives of `source_directory`.

    If the source lacks the audio of an utterance, the whole set's features are computed with the source's options.
    """
    source = DataDir(source_directory)
    source.require_table("feats.scp", "as the features to refer to")
    provenance = store.read_provenance(source)
    if provenance.options is None:
        raise RecrepError(f"{source_directory}: expected features that `recrep features` computed.")
    data = DataDir(data_directory, FEATURE_TABLES)
    data.require_table("wav.scp", "to compute features")
    source_skipped = read_skipped(source_directory)
    skipped = {key: source_skipped[key] for key in data.utterances if key in source_skipped}
    utterance_ids = [key for key in data.utterances if key not in skipped]
    if not utterance_ids or not all(_has_same_audio(source, data, key) for key in utterance_ids):
        compute_features(data_directory, output_directory, provenance.options, nj, ngpu)
        return

    tables = data.subset_tables(utterance_ids)
    for name in _MEASURED_TABLES:
        tables[name] = {key: source.tables[name][key] for key in utterance_ids}
    scp = source.tables["feats.scp"]
    stats = ({data.utt2spk[key]: cmvn_stats(read_entry(scp, key))} for key in utterance_ids)
    skipped = data.skipped_utterances | skipped
    final_directory = output_directory.resolve()
    with stage_output(output_directory, ArtifactType.FEATURES, store.OUTPUT_FILES) as staging_directory:
        write_tables(staging_directory, tables)
        store.finish_directory(staging_directory, final_directory, stats, provenance, provenance.frame_shift, skipped)


def _has_same_audio(source: DataDir, data: DataDir, utterance_id: str) -> bool:
    if utterance_id not in source.utt2spk:
        return False
    span = data.get_span(utterance_id)
    if span != source.get_span(utterance_id):
        return False
    return data.tables["wav.scp"][span.recording] == source.tables["wav.scp"][span.recording]
