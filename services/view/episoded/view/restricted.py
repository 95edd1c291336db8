"""The restrictions under which a user's own SQL runs."""

from episoded.store.database import Connection

_SETTINGS = "set local search_path = episoded, public; set local idle_in_transaction_session_timeout = 0"
# A read-only transaction does not keep a superuser from running programs or reading the server's files.
_STEP_DOWN = (
    "select set_config('role', 'pg_read_all_data', true) where current_setting('is_superuser') = 'on'"
)


async def restrict(db: Connection) -> None:
    """Call it first in a read-only transaction."""
    # The `select` also locks the mode: after its first query, a transaction cannot be set to read-write.
    await db.execute(f"{_SETTINGS}; {_STEP_DOWN}")
