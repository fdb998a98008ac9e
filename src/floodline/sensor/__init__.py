"""The sensor: the service that reads live inputs, runs the detector on them, and reports."""
