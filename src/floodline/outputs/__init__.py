"""Where news of incidents goes: files, notifications and a script."""
