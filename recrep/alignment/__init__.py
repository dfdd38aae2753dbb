"""Forced alignment: the times of transcript lines, words and phones."""
