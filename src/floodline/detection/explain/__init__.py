"""From an open incident to its vectors, figures and evidence."""
