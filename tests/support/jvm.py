"""A broker's JVM: its jars from Maven Central, and its command."""

import fcntl
import hashlib
import os
import shutil
import subprocess
from pathlib import Path

from tests.support.broker_process import HOST, KEYSTORE, KEYSTORE_PASSWORD, BrokerProcess, free_ports
from tests.support.tools import missing

__all__ = ["HOST", "KEYSTORE", "KEYSTORE_PASSWORD", "JvmBroker", "classpath", "free_ports"]

_LOGGING = ("org.slf4j:slf4j-api:2.0.17", "org.slf4j:slf4j-simple:2.0.17")
_COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"
_QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xverify:none", "-Xms64m")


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


class JvmBroker(BrokerProcess):
    """It accepts clients with no login too."""

    main: str
    artifacts: tuple[str, ...]

    def __init__(self, folder, heap="512m"):
        super().__init__(folder)
        self.heap = heap

    def arguments(self):
        """What follows `java` and its common flags."""
        raise NotImplementedError

    def command(self):
        flags = [*_QUICK_START, f"-Xmx{self.heap}", "-cp", classpath(self.main, self.artifacts)]
        return ["java", *flags, *self.arguments()]
