"""A broker's JVM: its jars from Maven Central, its certificates, and its life as a process."""

import fcntl
import hashlib
import os
import shutil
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

from tests.support.tools import missing

HOST = "127.0.0.1"
KEYSTORE, KEYSTORE_PASSWORD = "broker.p12", "changeit"
_LOGGING = ("org.slf4j:slf4j-api:2.0.17", "org.slf4j:slf4j-simple:2.0.17")
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
_QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xms64m")


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def classpath(main, artifacts):
    """Fetches the jars and compiles the launcher, once for each version of either."""
    source = Path(__file__).parent / "java" / f"{main}.java"
    version = hashlib.sha256(repr(artifacts).encode() + source.read_bytes()).hexdigest()[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "episoded" / "brokers"
    folder = cache / f"{main}-{version}"
    built = folder / "built"
    for tool in ("java",) if built.exists() else ("java", "javac", "mvn"):
        if not shutil.which(tool):
            missing(f"a real broker needs a JDK (17 or later) and Maven, and `{tool}` is not on the PATH")
    folder.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not built.exists():
            (folder / "pom.xml").write_text(_pom((*artifacts, *_LOGGING)))
            _build(folder, "mvn", "-B", "-q", _COPY_JARS, "-DoutputDirectory=lib", "-DincludeScope=runtime")
            _build(folder, "javac", "--release", "17", "-proc:none", "-cp", "lib/*", "-d", "classes", source)
            built.touch()
    return f"{folder}/classes:{folder}/lib/*"


def _pom(artifacts):
    named = "<groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version>".format
    needs = "".join(f"<dependency>{named(*artifact.split(':'))}</dependency>" for artifact in artifacts)
    return (
        f"<project><modelVersion>4.0.0</modelVersion>{named('episoded', 'broker', '1')}"
        f"<dependencies>{needs}</dependencies></project>"
    )


def _build(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode:
        missing(f"`{command[0]}` could not prepare the broker: {(done.stdout + done.stderr)[:1000]}")


class JvmBroker:
    """Keeps its ports and data over restarts. As a context manager, it starts and is killed.

    It accepts clients with no login, and `user` with `password`. `ca_file` signs its TLS certificate.
    """

    main: str
    artifacts: tuple[str, ...]
    ready_line = "broker is ready"
    host = HOST
    user = password = "admin"

    def __init__(self, folder, heap="512m"):
        self.folder = Path(folder).resolve()
        self.folder.mkdir(parents=True, exist_ok=True)
        self.heap = heap
        self.log_file = self.folder / "broker.log"
        self.ca_file = self.folder / "ca.pem"
        self.client_cert_file = self.folder / "client.pem"
        self.client_key_file = self.folder / "client.key"
        self.process = self._reaper = None
        self._write_certificates()

    def arguments(self):
        """What follows `java` and its common flags."""
        raise NotImplementedError

    def start(self):
        if self.process:
            return self
        command = ["java", *_QUICK_START, f"-Xmx{self.heap}", "-cp", classpath(self.main, self.artifacts)]
        with self.log_file.open("w") as log:
            self.process = subprocess.Popen(
                [*command, *self.arguments()],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        # The pipe closes however this process ends, and SIGKILL reaches even a frozen JVM.
        self._reaper = subprocess.Popen(
            ["sh", "-c", f"read _; kill -9 {self.process.pid}"], stdin=subprocess.PIPE, start_new_session=True
        )
        give_up = time.monotonic() + 150
        while self.ready_line not in (said := self.log_file.read_text(errors="replace")):
            if self.process.poll() is not None or time.monotonic() > give_up:
                self.kill()
                raise RuntimeError(f"{self.main} did not start:\n{said[-3000:]}")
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
