"""Error rates, and scores of units, features and spans."""
