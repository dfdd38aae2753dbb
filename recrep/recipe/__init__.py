"""Support for recipes: work directories, step stamps and automatic settings."""
