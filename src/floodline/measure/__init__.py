"""Traffic to each target, counted and sampled. Nothing here gives a verdict."""
