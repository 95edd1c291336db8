"""What the benchmarks of the store share: an embedded PostgreSQL with fsync on, and a table of results."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from episoded.daemon.settings import Settings
from episoded.daemon.wiring import Store, open_store
from episoded.store.database import Pool
from episoded.store.embedded.launcher import embedded_postgres
from tests.support.daemon import Daemon, forget_settings
from tests.support.database import create_database, drop_database


@dataclass
class Rig:
    folder: Path
    server: str

    @asynccontextmanager
    async def store(self) -> AsyncIterator[Store]:
        """A new, empty one."""
        url = create_database(self.server)
        async with open_store(Settings(database_url=url)) as store:
            await store.projector.catch_up()
            # So that no measure pays for writing out the one before.
            await store.pool.execute("checkpoint")
            yield store
        drop_database(self.server, url)


@contextmanager
def rig() -> Iterator[Rig]:
    forget_settings()
    with tempfile.TemporaryDirectory() as folder, embedded_postgres(Path(folder, "postgres")) as server:
        yield Rig(Path(folder), server)


class Stopwatch:
    def __init__(self) -> None:
        self._start = time.perf_counter()

    def rate(self, count: int) -> float:
        return count / (time.perf_counter() - self._start)


async def until_projected(pool: Pool, count: int) -> None:
    async with asyncio.timeout(600):
        while await pool.fetchval("select coalesce(sum(message_count), 0) from episoded.episodes") < count:
            await asyncio.sleep(0.05)


def daemon_peak_megabytes(daemon: Daemon) -> float:
    """As Linux has recorded it. The daemon's workers are threads, and so are included."""
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def outcome(target: str, is_met: bool) -> str:
    return f"(target {target}: {'met' if is_met else 'NOT met'})"


def report(
    what: str, rate: float, baseline: tuple[str, float] | None = None, target: float | None = None
) -> None:
    line = f"{what:<46}{rate:>10,.0f}/s"
    if baseline:
        ratio = rate / baseline[1]
        line += f"  {ratio:>6.2f} x {baseline[0]}"
        if target:
            line += " " + outcome(f"{target:g}", ratio >= target)
    print(line, flush=True)
