import secrets
from urllib.parse import parse_qsl, urlencode, urlsplit

import asyncpg
import pytest


@pytest.fixture
async def new_role(server_url, new_database):
    """Makes roles with no rights. Each comes with a function that turns a database's URL into its own."""
    admin = await asyncpg.connect(server_url)
    made = []

    async def make():
        name, password = f"role_{secrets.token_hex(4)}", secrets.token_hex(4)
        await admin.execute(f"create role {name} login password '{password}'")

        def as_role(url):
            made.append((name, url))
            parts = urlsplit(url)
            query = urlencode([pair for pair in parse_qsl(parts.query) if pair[0] != "user"])
            return f"postgresql://{name}:{password}@{parts.netloc.rpartition('@')[2]}{parts.path}?{query}"

        made.append((name, server_url))
        return name, as_role

    yield make
    for name, url in set(made):
        db = await asyncpg.connect(url)
        await db.execute(f"reassign owned by {name} to current_user; drop owned by {name}")
        await db.close()
    for name in {name for name, _ in made}:
        await admin.execute(f"drop role {name}")
    await admin.close()
