"""Capture on a Linux network interface."""
