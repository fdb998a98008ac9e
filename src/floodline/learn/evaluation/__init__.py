"""Fitting and scoring methods without leaks: experiments, metrics and reproductions."""
