"""Revisions keep their SQL in files, one folder each, so that the schema reads as SQL."""

from importlib.resources import files

from alembic import op


def run_scripts(revision: str) -> None:
    folder = files("episoded.migrations") / "sql" / revision
    for script in sorted(folder.iterdir(), key=lambda script: script.name):
        text = script.read_text(encoding="utf-8")
        # asyncpg takes several statements at once only outside its prepared protocol.
        driver = op.get_bind().connection.dbapi_connection
        driver.run_async(lambda connection, text=text: connection.execute(text))  # type: ignore[union-attr]
