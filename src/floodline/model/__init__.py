"""The model file: read, check, write and predict."""
