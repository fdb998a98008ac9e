"""Fuzzing of Floodline's own parsers. See docs/limits.md."""
