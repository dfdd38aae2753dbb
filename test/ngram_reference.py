"""A reference implementation of back-off scoring, for the tests of both decoders."""

import math


def compute_arpa_score(arpa, words, has_end=True):
    """Return the natural log-probability of the sentence `words`, by the recursive definition of back-off."""
    entries = {}
    for table in arpa.orders:
        for word_ids, log_prob, backoff_weight in zip(*table, strict=True):
            entries[tuple(arpa.words[word_id] for word_id in word_ids)] = float(log_prob), float(backoff_weight)

    def compute_log_prob(ngram):
        if ngram in entries:
            return entries[ngram][0]
        return entries.get(ngram[:-1], (0, 0))[1] + compute_log_prob(ngram[1:])

    padded = ("<s>", *(word if (word,) in entries else "<unk>" for word in words), *(["</s>"] if has_end else []))
    ngrams = (padded[: end + 1][-len(arpa.orders) :] for end in range(1, len(padded)))
    return math.log(10) * sum(map(compute_log_prob, ngrams))
