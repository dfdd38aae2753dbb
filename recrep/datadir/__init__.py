"""Kaldi data directories: their tables, recordings and validation."""
