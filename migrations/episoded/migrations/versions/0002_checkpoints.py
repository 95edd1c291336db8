"""A checkpoint for each projection. From here on, rebuilds create the projections' tables and the public views."""

from episoded.migrations.scripts import run_scripts

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    run_scripts(revision)
