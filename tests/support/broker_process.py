"""A broker on loopback: its certificates, and its life as a process."""

import os
import signal
import socket
import ssl
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import trustme
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.serialization import pkcs12

HOST = "127.0.0.1"
KEYSTORE, KEYSTORE_PASSWORD = "broker.p12", "changeit"


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


class BrokerProcess:
    """Keeps its ports and data over restarts. As a context manager, it starts and is killed.

    It accepts `user` with `password`. `ca_file` signs its TLS certificate.
    """

    ready_line = "broker is ready"
    host = HOST
    user = password = "admin"

    def __init__(self, folder):
        self.folder = Path(folder).resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.log_file = self.folder / "broker.log"
        self.ca_file = self.folder / "ca.pem"
        self.client_cert_file = self.folder / "client.pem"
        self.client_key_file = self.folder / "client.key"
        self.server_pem_file = self.folder / "server.pem"
        self.process = self._reaper = None
        self._write_certificates()

    def command(self):
        raise NotImplementedError

    def process_variables(self):
        return {}

    def start(self):
        if self.process:
            return self
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                self.command(),
                env=os.environ | self.process_variables(),
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        # The pipe closes however this process ends, and SIGKILL reaches even a frozen broker.
        self._reaper = subprocess.Popen(
            ["sh", "-c", f"read _; kill -9 {self.process.pid}"], stdin=subprocess.PIPE, start_new_session=True
        )
        give_up = time.monotonic() + 150
        while self.ready_line not in (said := self.log_file.read_text(errors="replace")):
            if self.process.poll() is not None or time.monotonic() > give_up:
                self.kill()
                raise RuntimeError(f"{type(self).__name__} did not start:\n{said[-3000:]}")
            time.sleep(0.05)
        return self

    def stop(self):
        """An orderly shutdown."""
        self._end(signal.SIGTERM)

    def kill(self):
        self._end(signal.SIGKILL)

    def restart(self):
        self.stop()
        self.start()

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    @contextmanager
    def frozen(self):
        self.freeze()
        try:
            yield
        finally:
            self.thaw()

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    def _end(self, how):
        if not self.process:
            return
        self.process.send_signal(how)
        self.thaw()
        try:
            self.process.wait(60)
        finally:
            self.process.kill()
            self._reaper.kill()
            self._reaper.communicate()
            self.process = self._reaper = None

    def _write_certificates(self):
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.ca_file)
        client = authority.issue_cert("client.test")
        client.cert_chain_pems[0].write_to_path(self.client_cert_file)
        client.private_key_pem.write_to_path(self.client_key_file)
        server = authority.issue_cert(HOST, "localhost")
        server.private_key_and_cert_chain_pem.write_to_path(self.server_pem_file)
        (self.folder / KEYSTORE).write_bytes(
            pkcs12.serialize_key_and_certificates(
                b"broker",
                serialization.load_pem_private_key(server.private_key_pem.bytes(), None),
                x509.load_pem_x509_certificate(server.cert_chain_pems[0].bytes()),
                None,
                serialization.BestAvailableEncryption(KEYSTORE_PASSWORD.encode()),
            )
        )

    def ssl_context(self):
        return ssl.create_default_context(cafile=self.ca_file)
