"""Reads a Parquet export with DuckDB, as a user would."""

import duckdb


def query(folder, sql):
    """Each of the export's folders is a view."""
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as db:
        for view in folder.iterdir():
            if view.name in sql.split() and any(view.glob("day=*/*.parquet")):
                db.read_parquet(f"{view}/*/*.parquet", hive_partitioning=True).create_view(view.name)
        return [tuple(row.values()) for row in db.sql(sql).to_arrow_table().to_pylist()]


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
