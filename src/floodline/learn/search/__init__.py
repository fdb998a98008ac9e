"""Searches for the settings of a method."""
