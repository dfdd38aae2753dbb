"""The tasks. Each subpackage holds one task's model, data, training and inference."""
