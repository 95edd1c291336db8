"""Uploads that stall, against the real HTTP server."""

import asyncio
import socket

import httpx
import pytest
from fastapi import FastAPI

from episoded.capture.http import body
from episoded.capture.http.source import HttpSource
from episoded.daemon.http.server import serve_http
from tests.support.waiting import until

SIZE = 15_000_000


@pytest.fixture
async def served(pool):
    source, app, stop = HttpSource(pool), FastAPI(), asyncio.Event()
    app.include_router(source.router)
    listener = socket.create_server(("127.0.0.1", 0))
    serving = asyncio.create_task(serve_http(app, listener, stop))
    yield source, listener.getsockname()[1]
    stop.set()
    await serving


async def stall(port, sent):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(f"POST /api/events HTTP/1.1\r\nHost: localhost\r\nContent-Length: {SIZE}\r\n\r\n".encode())
    writer.write(b" " * sent)
    return reader, writer


async def test_thirty_stalled_uploads_share_one_bound_and_small_posts_still_pass(served, monkeypatch):
    monkeypatch.setattr(body, "STALL_SECONDS", 600)
    source, port = served
    uploads = [await stall(port, SIZE - 1) for _ in range(30)]

    def taken():
        return sum(writer.transport.get_write_buffer_size() == 0 for _, writer in uploads)

    await until(lambda: taken() >= 4)
    async with httpx.AsyncClient(timeout=60) as client:
        answer = await client.post(f"http://127.0.0.1:{port}/api/events", content=b'{"n": 1}')
    assert answer.json()["new"] == 1
    assert (taken(), source.bodies.held_bytes) == (4, 4 * SIZE)
    for _, writer in uploads:
        writer.transport.abort()
    await until(lambda: source.bodies.held_bytes == 0)


@pytest.mark.parametrize("limit", ["STALL_SECONDS", "UPLOAD_SECONDS"])
async def test_an_upload_that_stalls_is_ended_and_frees_its_room(served, monkeypatch, limit):
    monkeypatch.setattr(body, limit, 0.3)
    source, port = served
    reader, writer = await stall(port, 200_000)
    assert (await reader.read()).startswith(b"HTTP/1.1 408")
    assert source.bodies.held_bytes == 0
    writer.close()
