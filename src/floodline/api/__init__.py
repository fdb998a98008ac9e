"""The public functions, one module for each. `floodline` exports them by name."""
