"""The running service: its inputs, its settings, and the loop that joins them to the detector."""
