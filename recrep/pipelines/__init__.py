"""One function for each command that trains or applies a model."""
