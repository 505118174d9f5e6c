"""Readers of CSV, Excel and Parquet files, which tolerate what spreadsheet exports contain."""
