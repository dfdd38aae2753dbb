"""Searches that turn acoustic scores into word sequences."""
