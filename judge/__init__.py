"""Rebuilds and scores the shipped judge, through the public functions."""
