"""Lists the public interface of a program, in the form of `interface.txt`: one name a line, after its kind."""

import gzip
import subprocess
from pathlib import Path

import asyncpg
import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.daemon import Daemon
from tests.support.waiting import until

SAVED = Path(__file__).with_name("interface.txt")
# This store has alerts, gaps and rejects, without which their metrics would have no labels.
_STORE = Path(__file__).parents[1] / "store/formats/0001.sql.gz"
# Only a broker's source reports a lag.
_LAGGING_SOURCE = """
insert into episoded_log.source_status (source, state, detail, lag, seen_at)
values ('lagging', 'connected', '', 1, now() + interval '1 hour')
"""
_COLUMNS = """
select format('column %s.%s.%s %s', n.nspname, c.relname, a.attname, format_type(a.atttypid, a.atttypmod)) as line
from pg_attribute a join pg_class c on c.oid = a.attrelid join pg_namespace n on n.oid = c.relnamespace
where n.nspname in ('episoded', 'episoded_status') and c.relkind = 'v' and a.attnum > 0
"""
# The OpenAPI document leaves these out, so they are requested.
_UNLISTED_PATHS = (
    *("/", "/alerts", "/episodes", "/episodes/stf_datataking-me-1", "/openapi.json"),
    *("/static/main.js", "/static/main.css", "/static/icon.svg"),
)


def declared(python, *options):
    """Commands, flags, export formats, settings, variables, profile keys, record fields and Python names."""
    script = Path(__file__).with_name("list_declared.py")
    done = subprocess.run([python, "-P", script, *options], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(done.stdout.splitlines())


async def served(python, empty_database_url):
    """Routes, metrics and view columns, from a running daemon."""
    db = await asyncpg.connect(empty_database_url)
    daemon = Daemon(empty_database_url, python=python)
    try:
        await db.execute(gzip.decompress(_STORE.read_bytes()).decode())
        await db.execute(_LAGGING_SOURCE)
        daemon.start()
        with httpx.Client(base_url=daemon.address, timeout=30) as client:
            # A newer program first rebuilds the views of this older store.
            await until(lambda: "\nepisoded_alerts{" in client.get("/metrics").text)
            lines = {*_routes(client), *_metrics(client)}
        return lines | {row["line"] for row in await db.fetch(_COLUMNS)}
    finally:
        daemon.stop()
        await db.close()


def _routes(client):
    for path, methods in client.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            route = f"route {method.upper()} {path}"
            yield route
            yield from (f"{route} {one['in']} {one['name']}" for one in operation.get("parameters", ()))
    for path in _UNLISTED_PATHS:
        for method in ("GET", "HEAD"):
            if client.request(method, path).is_success:
                yield f"route {method} {path}"
    for part in ("head", "lanes", "spans", "marks", "verdicts", "links", "files"):
        if client.get(f"/api/timeline/{part}", params={"episode": "stf_datataking-me-1"}).is_success:
            yield f"route GET /api/timeline/{part}"


def _metrics(client):
    for family in text_string_to_metric_families(client.get("/metrics").text):
        # The process metrics come from the client library, which has them only on Linux.
        if family.name.startswith("episoded_"):
            yield f"metric {family.name} {family.type}"
            for sample in family.samples:
                yield from (f"metric {family.name} label {label}" for label in sample.labels)
