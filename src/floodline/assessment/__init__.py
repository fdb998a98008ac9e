"""Scoring a judge on labelled recordings, each shown as several kinds of input would show it."""
