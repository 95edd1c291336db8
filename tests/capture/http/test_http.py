import gzip
from datetime import UTC, datetime

import httpx
import pytest
from fastapi import FastAPI

from episoded.capture.http.body import MOST_BYTES, MOST_EVENTS
from episoded.capture.http.source import HttpSource
from episoded.store.database import open_pool
from tests.support.sources import bodies, gaps, numbered, running, settled

LINES = b"\n".join(numbered(3))


async def post(source, content, **headers):
    app = FastAPI()
    app.include_router(source.router)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test") as client:
        return await client.post("/api/events", content=content, headers=headers)


async def test_the_answer_counts_what_was_committed_and_a_retry_adds_nothing(pool):
    source = HttpSource(pool)
    lines = LINES + b"\nnot JSON\n"
    assert (await post(source, lines)).json() == {"received": 4, "new": 4, "unreadable": 1}
    assert await bodies(pool) == [*numbered(3), b"not JSON"]
    assert (await post(source, lines)).json() == {"received": 4, "new": 0, "unreadable": 1}
    assert (await post(source, b"")).json() == {"received": 0, "new": 0, "unreadable": 0}


@pytest.mark.parametrize(
    ("content", "headers"),
    [
        (gzip.compress(LINES), {"content-encoding": "gzip"}),
        (gzip.compress(LINES), {}),
        (gzip.compress(gzip.compress(LINES)), {"content-encoding": "gzip"}),
        (LINES.replace(b"\n", b"\r\n").decode().encode("utf-16"), {}),
        (b"[%s]" % b", ".join(numbered(3)), {}),
    ],
    ids=["gzip", "a gzipped file", "both", "utf-16", "an array"],
)
async def test_any_form_of_the_same_lines_gives_the_same_events(pool, content, headers):
    assert (await post(HttpSource(pool), content, **headers)).status_code == 200
    assert await bodies(pool) == numbered(3)


async def endless():
    while True:
        yield b"x" * 2**20


@pytest.mark.parametrize(
    ("content", "headers", "code"),
    [
        (lambda: LINES, {"content-length": str(MOST_BYTES + 1)}, 413),
        (endless, {}, 413),
        (lambda: gzip.compress(b"\n" * (MOST_BYTES + 1), 1), {}, 413),
        (lambda: b"{}\n" * (MOST_EVENTS + 1), {}, 413),
        (lambda: gzip.compress(LINES)[:-9], {}, 400),
        (lambda: gzip.compress(gzip.compress(gzip.compress(LINES))), {}, 400),
        (lambda: LINES, {"content-encoding": "br"}, 415),
    ],
    ids=["declared", "streamed", "unzipped", "too many", "cut gzip", "nested gzip", "brotli"],
)
async def test_a_request_that_cannot_be_taken_whole_is_refused_whole(pool, content, headers, code):
    assert (await post(HttpSource(pool), content(), **headers)).status_code == code
    assert await bodies(pool) == []


async def test_a_database_that_is_away_is_503_and_then_a_gap(database_url, server_url):
    async with open_pool(database_url) as pool, open_pool(server_url) as admin:
        name = await pool.fetchval("select current_database()")
        async with running(HttpSource(pool)) as source:
            await post(source, b"{}")
            await admin.execute(f"alter database {name} allow_connections false")
            await admin.execute(
                "select pg_terminate_backend(pid, 5000) from pg_stat_activity where datname = $1", name
            )
            refused_at = datetime.now(UTC)
            refused = await post(source, LINES)
            await admin.execute(f"alter database {name} allow_connections true")
            assert (refused.status_code, refused.headers["retry-after"]) == (503, "2")
            assert (await post(source, LINES)).json()["new"] == 3
            await settled(source)
        [gap] = await gaps(pool)
        assert gap["started_at"] < refused_at < gap["ended_at"]


async def test_downtime_is_a_gap_only_once_the_route_has_carried_an_event(pool):
    async with running(HttpSource(pool)):
        pass
    async with running(HttpSource(pool)) as source:
        await post(source, LINES)
        stopped_at = datetime.now(UTC)
    assert await gaps(pool) == []
    away_at = datetime.now(UTC)
    async with running(HttpSource(pool)):
        [gap] = await gaps(pool)
    assert stopped_at < gap["started_at"] < away_at < gap["ended_at"]
