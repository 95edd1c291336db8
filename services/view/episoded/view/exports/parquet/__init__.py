"""The public views as Parquet files, by day. `export.py` calls the rest. It needs the extra `parquet`."""
