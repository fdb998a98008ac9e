"""The public functions: signatures and docstrings. Each imports what does its work only when it is called."""
