"""From measured windows to incidents: judge, vectors, evidence and filters."""
