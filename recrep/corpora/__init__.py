"""Known corpora as data directories."""
