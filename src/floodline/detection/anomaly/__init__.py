"""Surges unlike the site's own traffic, found beside the judge."""
