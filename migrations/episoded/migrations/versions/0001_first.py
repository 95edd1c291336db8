"""The event log, the projections and the public views."""

from episoded.migrations.scripts import run_scripts

revision = "0001"
down_revision = None


def upgrade() -> None:
    run_scripts(revision)
