"""Kaldi's filterbanks and MFCCs, CMVN and deltas."""
