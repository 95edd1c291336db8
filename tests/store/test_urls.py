"""Database URLs as people copy them from libpq's manual, or from a hosted service."""

import asyncio
import re
from urllib.parse import parse_qs, urlsplit

import pytest

from episoded.capture.databases.remote import Remote
from episoded.schemas.errors import InputError
from episoded.store.database import backend_of, open_pool
from tests.support.daemon import episoded

OPTIONS = (
    "connect_timeout=3&keepalives=1&keepalives_idle=30&keepalives_interval=5&keepalives_count=3&tcp_user_timeout=9000"
    "&gssencmode=disable&channel_binding=prefer&client_encoding=UTF8&fallback_application_name=x&application_name=y"
    "&target_session_attrs=read-write&sslmode=prefer&options=-c%20work_mem%3D9MB"
)


async def test_libpqs_usual_options_work_in_every_database_url(new_database, tmp_path):
    url = f"{new_database(migrated=False)}&{OPTIONS}"
    assert "9MB" in episoded("sql", "show work_mem", url=url).stdout
    remote = Remote("monitor", url, [], 15)
    assert [tuple(row) for row in await remote.fetch("select 1")] == [(1,)]
    remote.close()


@pytest.mark.parametrize(
    "option", ["connect_timeout=soon", "gssencmode=require", "require_auth=scram-sha-256"]
)
async def test_an_option_that_cannot_be_honoured_is_named(database_url, option):
    with pytest.raises(InputError, match=option.partition("=")[0]):
        async with open_pool(f"{database_url}&{option}"):
            pass


async def test_a_session_proxy_with_its_own_cancel_keys_is_no_pooler(database_url):
    parts = urlsplit(database_url)
    server = {name: value for name, (value,) in parse_qs(parts.query).items()}

    async def copy(reader, writer, change=lambda data: data):
        while data := await reader.read(2**16):
            writer.write(change(data))
        writer.close()

    def own_key(data):
        return re.sub(rb"(?s)K\0\0\0\x0c....", lambda _: b"K\0\0\0\x0c\x7f\0\0\1", data)

    async def relay(from_client, client):
        from_server, to_server = await asyncio.open_unix_connection(
            f"{server['host']}/.s.PGSQL.{server['port']}"
        )
        await asyncio.gather(
            copy(from_client, to_server), copy(from_server, client, own_key), return_exceptions=True
        )

    async with await asyncio.start_server(relay, "127.0.0.1", 0) as proxy:
        port = proxy.sockets[0].getsockname()[1]
        url = f"postgresql://{parts.username}@127.0.0.1:{port}{parts.path}?sslmode=disable"
        async with open_pool(url) as pool, pool.acquire() as db:
            assert db.get_server_pid() != backend_of(db).pid == await db.fetchval("select pg_backend_pid()")
            assert await db.fetchval("select count(*) from checkpoints")
