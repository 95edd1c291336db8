"""Alembic's entry point. `episoded.store.migration` hands it an open connection."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table_schema="episoded_log")
with context.begin_transaction():
    context.run_migrations()
