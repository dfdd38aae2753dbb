"""Training objectives, of which a model's loss is a weighted sum."""
