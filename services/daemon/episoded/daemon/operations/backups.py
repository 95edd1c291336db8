"""Backing up and restoring the whole database, with PostgreSQL's own programs."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO
from urllib.parse import unquote, urlsplit

import asyncpg

from episoded.schemas.errors import InputError
from episoded.store.database import OLDEST_SERVER, Pool, open_pool
from episoded.store.embedded.binaries import SETTING, client_program
from episoded.store.migration import REVISION, stored_revision
from episoded.store.tables import REBUILD

_MAJORS_TRIED = 10
_IN_USE = """
select exists (select from pg_stat_activity
               where datname = current_database() and application_name = 'episoded listener')
    or exists (select from episoded_log.source_status where state <> 'stopped' and seen_at > now() - interval '35 s')
"""
# A daemon that has merely started and stopped leaves these kinds behind.
_HAS_HISTORY = """
exists (select from episoded_log.events where kind not in ('profile', 'sources', 'watermark', 'settle', 'gap'))
"""
# What belongs to another role may be unreadable, and pg_dump would stop at it. Each name is quoted as a pattern.
_UNREADABLE = """
with schemas as (
    select oid, '"' || replace(nspname, '"', '""') || '"' as name, has_schema_privilege(oid, 'usage') as usable
    from pg_namespace where nspname !~ '^pg_'
      and nspname not in ('information_schema', 'episoded', 'episoded_status', 'episoded_state', 'episoded_log'))
select 'schema' as kind, name from schemas where not usable
union all
select 'table', name || '."' || replace(relname, '"', '""') || '"'
from pg_class c join schemas s on s.oid = relnamespace
where usable and relkind in ('r', 'p', 'S')
  and (not has_table_privilege(c.oid, 'select') or row_security_active(c.oid))
order by 2
"""
# A line of `pg_restore --list`: an id, two object ids, a type, and then the schema, or a dash and the schema's name.
_OUR_ENTRY = re.compile(rb"\d+; \d+ \d+ [A-Z ]+? (- (SCHEMA )?)?episoded(_status|_state|_log)? ")
_CLEAR = f"""
lock episoded_log.events;
do $$ begin if {_HAS_HISTORY} then raise 'the database is no longer empty'; end if; end $$;
drop schema if exists episoded, episoded_status, episoded_state, episoded_rebuild, episoded_log cascade;
"""


async def back_up(pool: Pool, url: str, file: Path, replace: bool) -> list[str]:
    """One snapshot, taken while capture goes on. The file appears whole, or not at all.

    Returns the other roles' schemas and tables that were left out, because this role may not read them.
    """
    major = int(await pool.fetchval("show server_version_num")) // 10_000
    program = next((found for found in _programs("pg_dump", major) if _major(found) >= major), None)
    if program is None:
        raise InputError(f"found no pg_dump {major} or later; install it, and put it on PATH or in {SETTING}")
    if file.exists() and not (replace and file.is_file()):
        raise InputError(f"{file} exists; name a new file, or replace a file with --force")
    address, environment = _login(url)
    unreadable = await pool.fetch(_UNREADABLE)
    try:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".episoded-backup-") as folder:
            draft = Path(folder, "dump")
            draft.touch(0o600)
            command: list[str | Path] = [
                program,
                "-w",
                "--format=custom",
                f"--exclude-schema={REBUILD}",
                *(f"--exclude-{row['kind']}={row['name']}" for row in unreadable),
                "--file",
                draft,
                "--dbname",
                address,
            ]
            done = subprocess.run(command, env=environment, capture_output=True)
            if done.returncode:
                raise InputError(f"{_error_text(done.stderr)}; nothing was written")
            draft.replace(file)
    except OSError as error:
        raise InputError(f"cannot write {file}: {error.strerror}") from error
    return [row["name"] for row in unreadable]


async def restore(url: str, file: Path) -> list[str]:
    """Into a database with no history. All of episoded's schemas are restored, or nothing is.

    Returns the errors of other objects that this role or server could not create, such as an extension.
    """
    program = _reader_of(file)
    try:
        async with open_pool(url) as pool:
            migrated = await _check_target(pool)
    except asyncpg.InsufficientPrivilegeError as error:
        raise InputError(f"{error}; connect as the owner of the database") from error
    with suppress(InputError):
        _restore_at_once(program, url, file, migrated)
        return []
    listed = subprocess.run([program, "--list", file.absolute()], capture_output=True).stdout.splitlines()
    with tempfile.TemporaryDirectory() as folder:
        ours, others = Path(folder, "ours"), Path(folder, "others")
        ours.write_bytes(b"\n".join(line for line in listed if _OUR_ENTRY.match(line)))
        others.write_bytes(b"\n".join(line for line in listed if not _OUR_ENTRY.match(line)))
        _restore_at_once(program, url, file, migrated, [f"--use-list={ours}"])
        return _restore_what_is_allowed(program, url, file, others)


def _restore_what_is_allowed(program: Path, url: str, file: Path, entries: Path) -> list[str]:
    address, environment = _login(url)
    options = ["-w", "--no-owner", "--no-acl", "--no-data-for-failed-tables", f"--use-list={entries}"]
    done = subprocess.run(
        [program, *options, "--dbname", address, file.absolute()], env=environment, capture_output=True
    )
    printed = done.stderr.decode(errors="replace")
    errors = re.findall(r"(?m)^pg_restore: error: (?:.*ERROR: +)?(.*)", printed)
    return [error for error in dict.fromkeys(errors) if "transaction_timeout" not in error]


def _restore_at_once(
    program: Path, url: str, file: Path, migrated: bool, options: Sequence[str] = ()
) -> None:
    """In one transaction, which the first error ends."""
    address, environment = _login(url)
    psql: list[str | Path] = [program.with_name("psql"), "-Xqw", "-v", "ON_ERROR_STOP=1", "--dbname", address]
    unpack: list[str | Path] = [program, "--no-owner", "--no-acl", "--file=-", *options, file.absolute()]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile() as errors,
        subprocess.Popen(unpack, stdout=pipe, stderr=errors) as reading,
        subprocess.Popen(
            psql, env=environment, stdin=pipe, stdout=subprocess.DEVNULL, stderr=errors
        ) as writing,
    ):
        assert reading.stdout
        assert writing.stdin
        with suppress(BrokenPipeError):
            writing.stdin.write(f"set client_min_messages = error; begin; {_CLEAR * migrated}\n".encode())
            _copy_script(reading.stdout, writing.stdin)
            # Without this line, psql rolls back: a damaged file leaves nothing behind.
            if reading.wait() == 0:
                writing.stdin.write(b"commit; analyze;\n")
        reading.kill()
        with suppress(BrokenPipeError):
            writing.stdin.close()
        if writing.wait() or reading.wait():
            errors.seek(0)
            raise InputError(f"{_error_text(errors.read())}; nothing was restored from {file}")


async def _check_target(pool: Pool) -> bool:
    """Refuses a database that must not take a backup. Returns whether it has episoded's schemas."""
    if (encoding := await pool.fetchval("show server_encoding")) != "UTF8":
        raise InputError(f"the database is in {encoding}; create it with encoding 'UTF8', then restore")
    if await stored_revision(pool) is None:
        return False
    if await pool.fetchval(f"select {_HAS_HISTORY}"):
        raise InputError(
            "the database already holds events, and restore never replaces any; "
            "point EPISODED_DATABASE_URL at a new database, or EPISODED_DATA_DIR at a new folder"
        )
    if await pool.fetchval(_IN_USE):
        raise InputError("a daemon is using the database; stop it, then restore")
    return True


def _copy_script(script: IO[bytes], psql: IO[bytes]) -> None:
    """PostgreSQL 17 added a setting to the preamble, which an older server refuses."""
    for line in script:
        if not line.startswith(b"SET transaction_timeout"):
            psql.write(line)
        if line.startswith(b"-- Name: "):
            break
    shutil.copyfileobj(script, psql)


def _reader_of(file: Path) -> Path:
    """A pg_restore that is new enough for the file, which must be a backup that this version can use."""
    try:
        with file.open("rb") as opened:
            is_dump = opened.read(5) == b"PGDMP"
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error
    if not is_dump:
        raise InputError(
            f"{file} was not written by `episoded backup`; for a recording, use `episoded import`"
        )
    cause = "found no pg_restore"
    only_format = ["--data-only", "--schema=episoded_log", "--table=alembic_version", "--file=-"]
    for program in _programs("pg_restore", OLDEST_SERVER):
        done = subprocess.run([program, *only_format, file.absolute()], capture_output=True)
        if done.returncode == 0:
            found = re.search(rb"FROM stdin;\n(\w+)\n", done.stdout)
            if not found:
                raise InputError(
                    f"{file} holds no episoded database; name a file that `episoded backup` wrote"
                )
            if (revision := found[1].decode()) > REVISION:
                raise InputError(
                    f"{file} has store format {revision}, newer than {REVISION}; upgrade episoded"
                )
            return program
        cause = _error_text(done.stderr)
    raise InputError(
        f"cannot read {file}: {cause}; it is damaged, or needs a newer PostgreSQL client on PATH"
    )


def _programs(name: str, oldest: int) -> Iterator[Path]:
    """Oldest first, because an older program may be unable to read what a newer one writes."""
    for major in range(oldest, oldest + _MAJORS_TRIED):
        with suppress(InputError):
            yield client_program(name, major)
    if on_path := shutil.which(name):
        yield Path(on_path)


def _major(program: Path) -> int:
    found = re.search(rb"\) (\d+)", subprocess.run([program, "--version"], capture_output=True).stdout)
    return int(found[1]) if found else 0


def _login(url: str) -> tuple[str, dict[str, str]]:
    """Moves the password from the URL to a variable, because every user of the machine can read a command line."""
    password = urlsplit(url).password
    if password:
        url = url.replace(f":{password}@", "@", 1)
    if given := re.search(r"(?<=[?&])password=([^&]*)&?", url):
        url, password = url.replace(given[0], "", 1), password or given[1]
    return url.rstrip("?&"), dict(os.environ) | ({"PGPASSWORD": unquote(password)} if password else {})


def _error_text(printed: bytes) -> str:
    return " ".join(printed.decode(errors="replace").splitlines()[:2]) or "PostgreSQL's program was ended"
