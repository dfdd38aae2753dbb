"""Conversion of a user's recordings and transcripts into a data directory."""
