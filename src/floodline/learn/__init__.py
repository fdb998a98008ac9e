"""Fitting models to labelled tables, and scoring them on rows they did not see."""
