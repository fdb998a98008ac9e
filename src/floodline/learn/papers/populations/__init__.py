"""Paper C: population columns and a small set of features, for few false positives."""
