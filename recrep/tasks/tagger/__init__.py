"""Sequence tagging of text."""
