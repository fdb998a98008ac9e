"""The settings: their schema, loading them, the messages about mistakes, and the commented template."""
