"""RabbitMQ and NATS on loopback, from the programs that the system has."""

import json
import os
import shutil
from contextlib import asynccontextmanager
from datetime import UTC, datetime

import aio_pika
import nats

from tests.support.broker_process import HOST, BrokerProcess, free_ports
from tests.support.tools import missing


def _program(name, *folders):
    path = os.pathsep.join([*folders, os.environ["PATH"], "/usr/sbin"])
    return shutil.which(name, path=path) or missing(f"`{name}` is not installed")


class _PortMapper(BrokerProcess):
    """Erlang would otherwise start one that outlives it, and that listens on every interface."""

    ready_line = "entering the main select() loop"

    def __init__(self, folder):
        super().__init__(folder)
        (self.port,) = free_ports(1)

    def command(self):
        return [_program("epmd"), "-d", "-d", "-address", HOST, "-port", str(self.port)]


class RabbitMQ(BrokerProcess):
    """`port` is plain, and `tls_port` has TLS. Tracing is on."""

    ready_line = "Server startup complete"

    def __init__(self, folder):
        super().__init__(folder)
        self.port, self.tls_port, self._node_port = free_ports(3)
        self._port_mapper = _PortMapper(self.folder / "epmd")
        settings = {
            "listeners.tcp.1": f"{HOST}:{self.port}",
            "listeners.ssl.1": f"{HOST}:{self.tls_port}",
            "ssl_options.certfile": self.server_pem_file,
            "ssl_options.keyfile": self.server_pem_file,
            "default_user": self.user,
            "default_pass": self.password,
        }
        (self.folder / "rabbitmq.conf").write_text(
            "".join(f"{key} = {value}\n" for key, value in settings.items())
        )

    def command(self):
        # Debian's script on the PATH insists on its own user, and on the system's folders.
        return [_program("rabbitmq-server", "/usr/lib/rabbitmq/bin")]

    def process_variables(self):
        files = {"CONFIG_FILE": "rabbitmq.conf", "MNESIA_BASE": "data", "LOG_BASE": "log"}
        files |= dict.fromkeys(("CONF_ENV_FILE", "ADVANCED_CONFIG_FILE", "ENABLED_PLUGINS_FILE"), "none")
        return {f"RABBITMQ_{name}": str(self.folder / file) for name, file in files.items()} | {
            "HOME": str(self.folder),
            "RUNNING_UNDER_SYSTEMD": "true",  # the script then becomes the server, and signals reach it
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_NODENAME": "rabbit@localhost",
            "RABBITMQ_DIST_PORT": str(self._node_port),
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": '-rabbit trace_vhosts [<<"/">>]',
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(self._port_mapper.port),
            "ERL_FLAGS": "+S 1 -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
        }

    def start(self):
        self._port_mapper.start()
        return super().start()

    def __exit__(self, *_):
        self.kill()
        self._port_mapper.kill()

    @asynccontextmanager
    async def channel(self):
        async with await aio_pika.connect(
            host=HOST, port=self.port, login=self.user, password=self.password
        ) as client:
            yield await client.channel()

    async def create(self, name, kind="topic", **options):
        async with self.channel() as channel:
            await channel.declare_exchange(name, kind, **{"durable": True} | options)

    async def publish(self, name, bodies, routing_key=None, **properties):
        """Returns once the broker has them all. They have no `message_id` unless one is given."""
        properties = {"timestamp": datetime.now(UTC), "delivery_mode": 2, "message_id": ""} | properties
        async with self.channel() as channel:
            exchange = await channel.get_exchange(name) if name else channel.default_exchange
            for body in bodies:
                await exchange.publish(aio_pika.Message(body, **properties), routing_key or name)


class Nats(BrokerProcess):
    ready_line = "Server is ready"

    def __init__(self, folder, tls=False):
        super().__init__(folder)
        (self.port,) = free_ports(1)
        self._client_tls = self.ssl_context() if tls else None
        settings = {
            "listen": f"{HOST}:{self.port}",
            "jetstream": {"store_dir": str(self.folder)},
            "authorization": {"user": self.user, "password": self.password},
        }
        if tls:
            settings["tls"] = dict.fromkeys(("cert_file", "key_file"), str(self.server_pem_file))
        (self.folder / "nats.conf").write_text(json.dumps(settings, indent=1))

    def command(self):
        return [_program("nats-server"), "--config", "nats.conf"]

    @asynccontextmanager
    async def jetstream(self):
        async with await nats.connect(
            f"{HOST}:{self.port}", user=self.user, password=self.password, tls=self._client_tls
        ) as client:
            yield client.jetstream(timeout=60)

    async def create(self, name, **config):
        """A stream with one subject of the same name."""
        async with self.jetstream() as jetstream:
            await jetstream.add_stream(name=name, subjects=[name], **config)

    async def publish(self, name, bodies, headers=None):
        async with self.jetstream() as jetstream:
            for body in bodies:
                await jetstream.publish(name, body, headers=headers)
