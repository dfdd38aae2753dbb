"""Encoders that map feature sequences to hidden layers."""
