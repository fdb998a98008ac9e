"""What people and programs see of a result: terminal text, JSON and HTML."""
