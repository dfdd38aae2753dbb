"""Tokens, batches and augmentation."""
