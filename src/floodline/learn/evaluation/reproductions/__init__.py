"""Each paper's own experiment, as data, and our scores beside the published ones."""
