"""A run's report, and pictures of what a model has learned."""
