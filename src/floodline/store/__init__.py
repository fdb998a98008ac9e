"""What a sensor keeps on disk: incidents, baselines, templates and packet samples."""
