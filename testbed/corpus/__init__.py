"""Recordings of real programs over links with delay, for training and scoring the judge."""
