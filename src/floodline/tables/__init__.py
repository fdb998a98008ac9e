"""Tables on disk: labels, window tables, and writing CSV and Parquet."""
