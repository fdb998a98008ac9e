"""Where incident events go: files, notifications and a script."""
