"""Measures the mean average precision (MAP) of `recrep find` over the utterances of a transcribed data directory.

The queries are words of five letters or more. Each utterance of DATA must be a whole recording.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import soundfile

import recrep
from recrep.audio.reader import AudioReader
from recrep.data.input_source import DirectorySource
from recrep.datadir.directory import DataDir, group_by_speaker
from recrep.io.ctm import read_ctm
from recrep.io.records import load_record
from recrep.io.table import read_table
from recrep.keyword_search.example_search import align_subsequences, normalize_rows
from recrep.keyword_search.index import INDEX_DIRECTORY, RECORD_FILE, Hit, IndexRecord, SearchIndex
from recrep.types import FloatArray

MIN_LETTERS = 5
NUM_CEPSTRA = 13
FRAMES_PER_SECOND = 100

Scores = Mapping[str, Mapping[str, float]]  # By query, then by utterance id.


def read_occurrences(text_path: Path) -> dict[str, set[str]]:
    """Return the utterance ids of each word of a Kaldi text file that has at least MIN_LETTERS."""
    occurrences = defaultdict(set)
    for utterance_id, transcript in read_table(text_path).items():
        for word in transcript.split():
            if sum(map(str.isalpha, word)) >= MIN_LETTERS:
                occurrences[word].add(utterance_id)
    return dict(sorted(occurrences.items()))


def compute_map(scores: Scores, relevant: Mapping[str, set[str]]) -> float:
    """Return the mean average precision of the queries of `relevant`. An utterance without a score is never found."""
    average_precisions = []
    for query, utterance_ids in relevant.items():
        query_scores = scores.get(query, {})
        is_relevant = np.array([key in utterance_ids for key in query_scores], bool)
        values = np.array(list(query_scores.values()))
        # Tied utterances all get the precision of the last of them.
        precisions = [is_relevant[values >= value].mean() for value in values[is_relevant]]
        average_precisions.append(sum(precisions) / len(utterance_ids))
    return float(np.mean(average_precisions))


def collect_scores(hits: Iterable[Hit]) -> Scores:
    """Return the score of the best of `hits` for each query and recording."""
    scores: dict[str, dict[str, float]] = defaultdict(dict)
    for hit in hits:
        scores[hit.query][hit.recording] = max(hit.score, scores[hit.query].get(hit.recording, -np.inf))
    return scores


def search_transcripts(index_directory: Path) -> Scores:
    """Return the score 1 for each word and recording of the best hypotheses, which an index holds too."""
    index = SearchIndex(index_directory, load_record(index_directory / RECORD_FILE, IndexRecord))
    words = index.words[index.words["is_best"]]
    scores: dict[str, dict[str, float]] = defaultdict(dict)
    for word_id, utterance_index in zip(words["word"], index.find_utterances(words["start"]), strict=True):
        scores[index.record.vocabulary[word_id]][index.record.utterances[utterance_index].recording_id] = 1.0
    return scores


def evaluate_written(args: argparse.Namespace) -> None:
    """Print the MAP of `find` and of a text search of the recogniser's transcripts, for known and new words."""
    relevant = read_occurrences(args.data / "text")
    hits = recrep.find_keywords(args.model, args.data, args.out / "find", query=list(relevant), nj=args.nj)
    systems = {"find": collect_scores(hits), "text search": search_transcripts(args.out / "find" / INDEX_DIRECTORY)}
    training_words = read_occurrences(args.train_text)
    for group, is_known in (("in the training text", True), ("not in it", False)):
        subset = {word: keys for word, keys in relevant.items() if (word in training_words) == is_known}
        for name, scores in systems.items():
            print(f"{name}: MAP {compute_map(scores, subset):.3f} for {len(subset)} words {group}")


def compute_normalized_mfccs(data: DataDir) -> dict[str, FloatArray]:
    """Return unit vectors of 13 MFCCs and their derivatives, with each speaker's mean and variance normalised."""
    source = DirectorySource(data)
    vectors = {}
    for utterance_ids in group_by_speaker(data.utt2spk).values():
        features = {key: recrep.add_deltas(source.read_features(key)[:, :NUM_CEPSTRA]) for key in utterance_ids}
        stats = sum(map(recrep.cmvn_stats, features.values()))
        vectors |= {key: normalize_rows(recrep.apply_cmvn(matrix, stats, True)) for key, matrix in features.items()}
    return vectors


def evaluate_spoken(args: argparse.Namespace) -> None:
    """Print the MAP of `find` and of DTW on MFCCs, with one example of each of a random sample of the words."""
    data = DataDir(args.data)
    example_data = DataDir(args.example_data)
    if set(data.utt2spk.values()) & set(example_data.utt2spk.values()):
        raise SystemExit("error: DATA and EXAMPLE_DATA must have no speaker in common.")
    occurrences = read_occurrences(args.data / "text")
    instances = defaultdict(list)
    for recording_id, segments in read_ctm(args.words_ctm).items():
        for segment in segments:
            if segment.label in occurrences and recording_id in example_data.utt2spk:
                instances[segment.label].append((recording_id, segment))
    generator = np.random.default_rng(0)
    (args.out / "examples").mkdir(parents=True, exist_ok=True)
    examples = {}
    for number, word in enumerate(generator.permutation(sorted(instances))[: args.count]):
        recording_id, segment = instances[word][generator.integers(len(instances[word]))]
        path = str(args.out / "examples" / f"{number}.wav")
        with AudioReader(example_data.tables["wav.scp"][recording_id]) as audio:
            samples = audio.read(*audio.get_sample_range(segment.start, segment.end, 0))
            soundfile.write(path, samples.astype(np.int16), audio.rate)
        examples[path] = recording_id, segment
    relevant = {path: occurrences[segment.label] for path, (_, segment) in examples.items()}
    hits = recrep.find_keywords(args.model, args.data, args.out / "find", example=list(examples), nj=args.nj)
    print(f"find: MAP {compute_map(collect_scores(hits), relevant):.3f} for {len(relevant)} examples", flush=True)

    # The baseline's examples are normalised with all speech of their speakers, which `find` does not get.
    example_vectors = compute_normalized_mfccs(example_data)
    vectors = compute_normalized_mfccs(data)
    offsets = np.cumsum([0, *map(len, vectors.values())])
    corpus = np.concatenate(list(vectors.values()))
    scores = {}
    for path, (recording_id, segment) in examples.items():
        frames = slice(round(segment.start * FRAMES_PER_SECOND), round(segment.end * FRAMES_PER_SECOND))
        costs, _ = align_subsequences(corpus @ -example_vectors[recording_id][frames].T, offsets)
        scores[path] = dict(zip(vectors, -np.minimum.reduceat(costs, offsets[:-1]), strict=True))
    print(f"DTW on MFCCs: MAP {compute_map(scores, relevant):.3f}")


def main() -> None:
    """Run the evaluation that the command line names."""
    parser = argparse.ArgumentParser(description=__doc__)
    subparsers = parser.add_subparsers(required=True)
    written = subparsers.add_parser("written")
    written.set_defaults(run=evaluate_written)
    written.add_argument("--train-text", type=Path, required=True, help="the text file that the model was trained on")
    spoken = subparsers.add_parser("spoken", description="Both data directories need MFCCs, with a shift of 10 ms.")
    spoken.set_defaults(run=evaluate_spoken)
    spoken.add_argument("--example-data", type=Path, required=True, help="a data directory of other speakers")
    spoken.add_argument("--words-ctm", type=Path, required=True, help="its word times, from `recrep align`")
    spoken.add_argument("--count", type=int, default=200, help="the number of examples")
    for subparser in (written, spoken):
        subparser.add_argument("--nj", type=int)
        for name in ("model", "data", "out"):
            subparser.add_argument(name, type=Path, metavar=name.upper())
    args = parser.parse_args()
    args.run(args)


if __name__ == "__main__":
    main()
