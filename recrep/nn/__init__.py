"""Layers and operations from which encoders and objectives are built."""
