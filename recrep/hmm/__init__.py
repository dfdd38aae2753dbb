"""A loop of left-to-right units: inference, and conjugate distributions over its parameters."""
