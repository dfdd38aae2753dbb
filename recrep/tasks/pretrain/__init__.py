"""Representation learning without transcripts."""
