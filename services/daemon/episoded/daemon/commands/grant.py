from typing import TYPE_CHECKING, Annotated

import typer

from episoded.daemon.terminal.options import ConfigFile
from episoded.schemas.errors import InputError

if TYPE_CHECKING:
    from episoded.daemon.wiring import Store

# The role also needs alembic_version, because every command checks the store's format before it reads.
_GRANT = """
grant usage on schema episoded, episoded_status, episoded_log to {role};
grant select on all tables in schema episoded, episoded_status to {role};
grant select on episoded_log.alembic_version to {role};
alter default privileges in schema episoded, episoded_status grant select on tables to {role}
"""
_IS_OWNER = "select pg_has_role(nspowner, 'usage') from pg_namespace where nspname = 'episoded'"


def command(
    role: Annotated[str, typer.Argument(help="A PostgreSQL role that exists.")], _config: ConfigFile = None
) -> None:
    """Give a role read-only access to the views, including those that later versions add."""
    from episoded.daemon.terminal.progress import say
    from episoded.daemon.wiring import with_store
    from episoded.store.events import storable

    async def grant(store: "Store") -> None:
        name = storable(role)
        quoted = await store.pool.fetchval(
            "select quote_ident(rolname) from pg_roles where rolname::text = $1", name
        )
        if quoted is None:
            raise InputError(
                f'there is no role "{name}"; have an administrator run CREATE ROLE … LOGIN first'
            )
        # For anyone but the owner, GRANT does nothing and gives only a warning.
        if not await store.pool.fetchval(_IS_OWNER):
            raise InputError(
                "only the owner of the views can grant them; connect as the owner of the database"
            )
        await store.pool.execute(_GRANT.format(role=quoted))
        say(f"{name} may now read the schemas episoded and episoded_status")

    with_store(grant)
