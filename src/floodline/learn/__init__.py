"""Fitting models to labelled tables, and scoring them on rows they did not see."""

import os

# Read when OpenMP is loaded. By default a thread that waits for another spins for milliseconds, and training
# takes twenty times as long once any other program wants a core.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
