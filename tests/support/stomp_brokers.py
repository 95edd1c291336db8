"""ActiveMQ Artemis and ActiveMQ Classic on loopback, speaking STOMP."""

import asyncio
from contextlib import asynccontextmanager

from tests.support.jvm import HOST, KEYSTORE, KEYSTORE_PASSWORD, JvmBroker, free_ports


class StompBroker(JvmBroker):
    """Listens on `port` and `tls_port`.

    The user guest (password guest) may not subscribe durably, nor at all to topics named forbidden.* or to the
    broker's notifications.
    """

    def __init__(self, folder, heap="512m"):
        super().__init__(folder, heap)
        self.port, self.tls_port, self.bare_port = free_ports(3)

    @property
    def environment(self):
        """The testbed's variables for this broker."""
        return {
            "ACTIVEMQ_HOST": self.host,
            "ACTIVEMQ_PORT": str(self.port),
            "ACTIVEMQ_USER": self.user,
            "ACTIVEMQ_PASSWORD": self.password,
        }

    @asynccontextmanager
    async def producer(self, port=None):
        reader, writer = await asyncio.open_connection(self.host, port or self.port)
        try:
            producer = StompProducer(reader, writer)
            await producer.connect(self.user, self.password)
            yield producer
        finally:
            writer.close()

    async def publish(self, destination, bodies, headers=None, port=None):
        """Returns once the broker has them all."""
        async with self.producer(port) as producer:
            await producer.publish(destination, bodies, headers)


class StompProducer:
    """Sends as the testbed's agents do: STOMP 1.1, with no content-length unless the body needs one."""

    def __init__(self, reader, writer):
        self._reader, self._writer = reader, writer

    async def connect(self, user, password):
        self._writer.write(
            f"CONNECT\naccept-version:1.1\nhost:{HOST}\nlogin:{user}\npasscode:{password}\n\n\0".encode()
        )
        await self._expect(b"CONNECTED")

    async def publish(self, destination, bodies, headers=None):
        """Header values go as given, so escape them first."""
        head = "".join(f"{k}:{v}\n" for k, v in {"destination": destination, **(headers or {})}.items())
        bodies = [body.encode() if isinstance(body, str) else body for body in bodies]
        for number, body in enumerate(bodies, 1):
            length = f"content-length:{len(body)}\n" if b"\0" in body or not body.isascii() else ""
            receipt = "receipt:sent\n" if number == len(bodies) else ""
            self._writer.write(f"SEND\n{head}{length}{receipt}\n".encode() + body + b"\0")
            await self._writer.drain()
        if bodies:
            await self._expect(b"RECEIPT")

    async def _expect(self, command):
        frame = (await self._reader.readuntil(b"\0")).lstrip()
        assert frame.startswith(command), frame


class Artemis(StompBroker):
    """`port` maps /topic/ and /queue/ to routing types. On `bare_port`, as on a stock broker, a prefix is
    just part of the address."""

    main = "ArtemisMain"
    artifacts = (
        "org.apache.activemq:artemis-server:2.40.0",
        "org.apache.activemq:artemis-stomp-protocol:2.40.0",
    )

    def arguments(self):
        prefixes = "anycastPrefix=/queue/;multicastPrefix=/topic/"
        tls = f"sslEnabled=true;keyStorePath={KEYSTORE};keyStorePassword={KEYSTORE_PASSWORD}"
        return [
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            self.main,
            f"tcp://{HOST}:{self.port}?protocols=STOMP;{prefixes}",
            f"tcp://{HOST}:{self.tls_port}?protocols=STOMP;{prefixes};{tls}",
            f"tcp://{HOST}:{self.bare_port}?protocols=STOMP",
        ]


class Classic(StompBroker):
    main = "ClassicMain"
    artifacts = (
        "org.apache.activemq:activemq-broker:6.1.7",
        "org.apache.activemq:activemq-stomp:6.1.7",
        "org.apache.activemq:activemq-jaas:6.1.7",
        "org.apache.activemq:activemq-kahadb-store:6.1.7",
        # The distribution has these. Without them, no advisory can be sent over STOMP.
        "com.thoughtworks.xstream:xstream:1.4.21",
        "org.codehaus.jettison:jettison:1.5.4",
    )

    def arguments(self):
        return [
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            f"-Djavax.net.ssl.keyStore={KEYSTORE}",
            f"-Djavax.net.ssl.keyStorePassword={KEYSTORE_PASSWORD}",
            self.main,
            f"stomp://{HOST}:{self.port}",
            f"stomp+ssl://{HOST}:{self.tls_port}",
        ]
