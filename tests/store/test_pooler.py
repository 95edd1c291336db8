"""Real PgBouncer in transaction mode, where sessions and their settings are not a client's own."""

import os
import pwd
import shutil
import subprocess
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import asyncpg
import pytest

from episoded.schemas.errors import InputError
from episoded.store.database import open_pool
from episoded.store.embedded.binaries import server_account
from episoded.store.embedded.server import opened
from tests.support.tools import missing
from tests.support.waiting import until

SETTINGS = """
[databases]
pooled = host={host} port={port} dbname={database} user={user}
[pgbouncer]
unix_socket_dir = {folder}
listen_port = 6432
auth_type = any
pool_mode = transaction
ignore_startup_parameters = {ignored}
"""


@asynccontextmanager
async def pgbouncer(database_url, ignored):
    program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
    if not program:
        missing("the pooler test needs PgBouncer, and `pgbouncer` is not on the PATH")
    parts = urlsplit(database_url)
    server = {
        "port": 5432,
        "database": parts.path[1:],
        "user": parts.username,
        **dict(parse_qsl(parts.query)),
    }
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, opened(server["host"], os.O_RDONLY) as sockets:
        settings = Path(folder, "pgbouncer.ini")
        command = [program, settings]
        # Like PostgreSQL it will not run as root, and so it reaches the private socket in the same way.
        if account := server_account():
            os.chown(folder, *account)
            command[1:1] = ["--user", pwd.getpwuid(account.uid).pw_name]
            server["host"] = f"/proc/self/fd/{sockets}"
        settings.write_text(SETTINGS.format(folder=folder, ignored=ignored, **server))
        url = f"postgresql://someone:secret@/pooled?host={folder}&port=6432"
        with subprocess.Popen(command, pass_fds=[sockets]) as process:
            try:
                await until(lambda: answers(url, process))
                yield url
            finally:
                process.kill()


async def answers(url, process):
    assert process.poll() is None, "PgBouncer did not start"
    try:
        connection = await asyncpg.connect(url)
    except OSError:
        return False
    try:
        return await connection.execute("select from episoded_log.events")
    finally:
        await connection.close()


@pytest.mark.parametrize(
    "ignored",
    [
        pytest.param("", id="as shipped"),
        pytest.param(
            "search_path,jit,idle_in_transaction_session_timeout",
            id="told to drop our settings",
        ),
    ],
)
async def test_a_transaction_pooler_is_refused_at_the_start(database_url, ignored):
    async with pgbouncer(database_url, ignored) as url:
        with pytest.raises(InputError, match=r"PgBouncer.*EPISODED_DATABASE_URL") as refusal:
            async with open_pool(url):
                pass
    assert "secret" not in str(refusal.value)
    assert "\n" not in str(refusal.value)
