"""Tables with a known meaning: flow tables of each dialect, window tables, and labels files."""
