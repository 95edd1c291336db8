"""One STOMP connection. It never reconnects, because every disconnection must become a gap."""

import asyncio
import itertools
import re
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from episoded.capture.brokers.connections import cause_of, one_line, untrusted
from episoded.capture.brokers.settings import StompSettings
from episoded.capture.live.tasks import at_most, race
from episoded.capture.stomp.frames import Frame, FrameParser, write_frame
from episoded.schemas.errors import InputError

ANSWER_SECONDS = 10
MISSED_HEARTBEATS = 3
_CHUNK = 2**18
_BAD_LOGIN = re.compile(r"password|authenticat|validate user|security", re.IGNORECASE)


class BrokerError(ConnectionError):
    """An ERROR frame, after which the connection is of no more use."""


class StompConnection:
    def __init__(self, settings: StompSettings, reader: asyncio.StreamReader, writer: asyncio.StreamWriter):
        self._settings, self._reader, self._writer = settings, reader, writer
        self._parser = FrameParser()
        self._receipts: dict[str, asyncio.Event] = {}
        self._numbers = itertools.count()
        self._beat_seconds = self._silence_seconds = 0.0
        self.server = ""

    @property
    def is_classic(self) -> bool:
        """Artemis may be set to give no name; Classic always does."""
        return self.server.startswith("ActiveMQ/")

    def send(self, command: str, headers: dict[str, str], body: bytes = b"") -> None:
        if not self._writer.is_closing():
            self._writer.write(write_frame(command, headers, body))

    async def request(self, command: str, headers: dict[str, str], body: bytes = b"") -> None:
        """Sends a frame and waits for its RECEIPT, by which time all earlier frames are read. `run` must be running."""
        receipt = str(next(self._numbers))
        answered = self._receipts[receipt] = asyncio.Event()
        try:
            self.send(command, {**headers, "receipt": receipt}, body)
            await answered.wait()
        finally:
            del self._receipts[receipt]

    async def ping(self) -> None:
        """A round trip. STOMP has no ping, so this aborts an empty transaction, which is cheap and changes nothing."""
        self.send("BEGIN", {"transaction": "ping"})
        await self.request("ABORT", {"transaction": "ping"})

    async def run(self, take: Callable[[list[Frame]], Awaitable[None]] | None = None) -> None:
        """Passes messages to `take`, and raises when the connection ends. Heartbeats go on while `take` waits."""
        await race(self._listen(take), self._send_heartbeats())

    async def _listen(self, take: Callable[[list[Frame]], Awaitable[None]] | None) -> None:
        while True:
            frames = await self._read(self._silence_seconds)
            messages = [frame for frame in frames if frame.command == "MESSAGE"]
            if messages and take:
                await take(messages)
            if len(messages) < len(frames):
                for frame in frames:
                    if frame.command == "ERROR":
                        raise BrokerError(self._error_text(frame))
                    if frame.command == "RECEIPT" and frame.headers.get("receipt-id") in self._receipts:
                        self._receipts[frame.headers["receipt-id"]].set()

    async def _send_heartbeats(self) -> None:
        while True:
            await asyncio.sleep(self._beat_seconds / 2)
            if not self._writer.is_closing():
                self._writer.write(b"\n")

    async def _read(self, seconds: float | None) -> list[Frame]:
        try:
            async with asyncio.timeout(seconds):
                chunk = await self._reader.read(_CHUNK)
        except TimeoutError:
            raise ConnectionError(f"it was silent for {seconds or 0:g} s") from None
        if not chunk:
            raise ConnectionError("it closed the connection")
        return self._parser.feed(chunk)

    def _error_text(self, frame: Frame) -> str:
        body = frame.body.decode(errors="replace").strip().partition("\n")[0]
        return one_line(frame.headers.get("message") or body, self._settings)

    async def log_in(self, client_id: str | None) -> None:
        settings = self._settings
        beat = int(settings.heartbeat_seconds * 1000)
        headers = {"accept-version": "1.1", "host": settings.host, "heart-beat": f"{beat},{beat}"}
        if client_id:
            headers["client-id"] = client_id
        if settings.user:
            password = settings.password.get_secret_value() if settings.password else ""
            headers |= {"login": settings.user, "passcode": password}
        self.send("CONNECT", headers)
        while not (frames := await self._read(ANSWER_SECONDS)):
            continue
        answer = frames[0]
        if answer.command != "CONNECTED":
            error_text = self._error_text(answer)
            if _BAD_LOGIN.search(error_text):
                raise InputError(
                    f"the broker at {settings.address} refused the login of {settings.user or 'no user'}; "
                    "check stomp.user and password (ACTIVEMQ_USER and ACTIVEMQ_PASSWORD)"
                )
            raise BrokerError(error_text)
        self.server = answer.headers.get("server", "")
        offer = re.fullmatch(r"(\d{1,9}), ?(\d{1,9})", answer.headers.get("heart-beat", ""))
        broker_beat = int(offer[1]) if offer else 0
        self._beat_seconds = settings.heartbeat_seconds
        # A broker that promises no heartbeats still answers the pings that we send every few seconds.
        self._silence_seconds = MISSED_HEARTBEATS * max(broker_beat or 20_000, beat) / 1000

    async def log_out(self) -> None:
        """Waits for the broker to confirm, so that it has our last acknowledgements and frees our client id."""
        self.send("DISCONNECT", {"receipt": "bye"})
        try:
            async with at_most(1):
                while not any(frame.headers.get("receipt-id") == "bye" for frame in await self._read(None)):
                    continue
        except OSError:
            return


@asynccontextmanager
async def open_connection(
    settings: StompSettings, context: ssl.SSLContext | None, client_id: str | None = None
) -> AsyncIterator[StompConnection]:
    writer = None
    try:
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                reader, writer = await asyncio.open_connection(
                    settings.host, settings.port, ssl=context, limit=_CHUNK
                )
                connection = StompConnection(settings, reader, writer)
                await connection.log_in(client_id)
        except ssl.SSLCertVerificationError as error:
            raise untrusted(error, settings.address, "stomp") from None
        except BrokerError:
            raise
        except UnicodeError:
            raise InputError(f"{settings.host!r} is not a host name; check stomp.host") from None
        except OSError as error:
            reached = writer or isinstance(error, ssl.SSLError | ConnectionResetError)
            hint = "; if that lasts, check stomp.port and tls" if reached else ""
            raise ConnectionError(f"{cause_of(error)}{hint}") from None
        try:
            yield connection
        finally:
            await connection.log_out()
    finally:
        if writer:
            writer.transport.abort()
