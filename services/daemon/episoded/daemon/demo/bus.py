"""Stands in for the broker. episoded and each subscriber get a copy of a message; one that is away gets none."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from datetime import UTC, datetime

import orjson

from episoded.consumption.resend.publishers.publisher import Outgoing, Publish, Refused
from episoded.daemon.demo.audited_run import TOPIC
from episoded.daemon.demo.script import NAMESPACE
from episoded.recorder import HttpTransport


class SimulatedBus:
    def __init__(self) -> None:
        self.to_daemon: HttpTransport | None = None
        """None until the daemon listens, and after Ctrl-C, when no recorder should wait for it."""
        self._inboxes: list[asyncio.Queue[bytes]] = []

    def post(self, lines: Sequence[bytes]) -> None:
        if to_daemon := self.to_daemon:
            to_daemon(lines)

    @contextmanager
    def subscription(self) -> Iterator[asyncio.Queue[bytes]]:
        inbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._inboxes.append(inbox)
        try:
            yield inbox
        finally:
            self._inboxes.remove(inbox)

    async def publish(self, body: bytes) -> None:
        frame = {"received_at": datetime.now(UTC), "destination": TOPIC, "headers": {}, "body": body.decode()}
        for inbox in self._inboxes:
            inbox.put_nowait(body)
        await asyncio.to_thread(self.post, [orjson.dumps(frame)])

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Publish]:
        """For a resend."""

        async def publish(message: Outgoing) -> None:
            if message.destination != TOPIC:
                raise Refused(f"the demo has only {TOPIC}")
            if not message.body or orjson.loads(message.body).get("namespace") != NAMESPACE:
                raise Refused("the demo has no agents for this namespace")
            await self.publish(message.body)

        yield publish
