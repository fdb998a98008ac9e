"""CSV and Parquet files as people save them: finding, reading and writing them."""
