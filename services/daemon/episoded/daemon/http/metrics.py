"""`GET /metrics`, for Prometheus."""

import asyncio
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from fastapi import APIRouter, Response
from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.metrics_core import Metric

from episoded.capture.live.intake import REFUSALS
from episoded.daemon.http.agent_metrics import agent_gauges
from episoded.daemon.operations.health import Health, read_health
from episoded.daemon.wiring import Store
from episoded.store.events import PAST_SOURCES
from episoded.store.projector.checkpoints import Checkpoints

_CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_TIMEOUT_SECONDS = 5
_SAMPLE_SECONDS = 0.25
_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 15, 60, 300)
_OLDEST_MESSAGE = """
select min(received_at) from (
    select * from episoded_log.events where position > $1 and position <= $2 order by position limit 100
) first where kind = 'message' and split_part(source, ':', 1) <> all($3::text[])
"""


class Metrics:
    """Gauges are read from the database, so every daemon gives the same. Latency is this process's own."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._registry = CollectorRegistry()
        ProcessCollector(registry=self._registry)
        self._latency = Histogram(
            "episoded_latency_seconds",
            "From capture to the views, for the oldest message of up to four batches a second.",
            buckets=_BUCKETS,
            registry=self._registry,
        )
        self._position: int | None = None
        self._batches: asyncio.Queue[tuple[int, int, datetime]] = asyncio.Queue(1)
        self.router = APIRouter()
        self.router.add_api_route("/metrics", self.scrape, summary="Metrics for Prometheus")

    def note_step(self, checkpoint: Checkpoints) -> None:
        if self._position is not None and checkpoint.position > self._position and self._batches.empty():
            self._batches.put_nowait((self._position, checkpoint.position, datetime.now(UTC)))
        self._position = checkpoint.position

    async def sample_latency(self) -> None:
        """Until cancelled."""
        while True:
            after, through, visible_at = await self._batches.get()
            with suppress(*REFUSALS):
                if oldest := await self._store.pool.fetchval(_OLDEST_MESSAGE, after, through, PAST_SOURCES):
                    self._latency.observe(max(0, (visible_at - oldest).total_seconds()))
            await asyncio.sleep(_SAMPLE_SECONDS)

    async def scrape(self) -> Response:
        # A task of its own, because cancelling a query here would wait for a frozen server to confirm it.
        reading = asyncio.create_task(self._read())
        await asyncio.wait([reading], timeout=_TIMEOUT_SECONDS)
        read = [] if reading.cancel() else reading.result()
        gauges = _Gauges(
            [_gauge("database_up", "Whether the database answered this scrape.", bool(read)), *read]
        )
        return Response(generate_latest(gauges) + generate_latest(self._registry), media_type=_CONTENT_TYPE)

    async def _read(self) -> list[Metric]:
        try:
            return [*_gauges(await read_health(self._store)), *await agent_gauges(self._store.pool)]
        except REFUSALS:
            return []


@dataclass
class _Gauges:
    families: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def _gauges(health: Health) -> Iterator[Metric]:
    projector, storage = health.projector, health.storage

    def by_source(name: str, summary: str, values: Mapping[str, float | None]) -> Metric:
        return _labelled(name, summary, ["source"], {(key,): value for key, value in values.items()})

    sources, gaps = ({row["source"]: row for row in rows}.items() for rows in (health.sources, health.gaps))
    yield by_source(
        "source_up", "Whether the source is connected.", {s: r["state"] == "connected" for s, r in sources}
    )
    yield by_source(
        "source_lag", "What the source holds that is not yet in the log.", {s: r["lag"] for s, r in sources}
    )
    yield by_source("gaps", "Periods in which the source was blind.", {s: r["gaps"] for s, r in gaps})
    yield by_source("gaps_open", "The gaps that are still open.", {s: r["open"] for s, r in gaps})
    yield by_source("gap_seconds", "The total length of its gaps.", {s: r["seconds"] for s, r in gaps})
    yield _gauge("log_position", "The position of the newest event.", projector["head"])
    yield _gauge("projector_up", "Whether any daemon is projecting.", health.followed)
    yield _gauge("projector_lag", "Positions of the log that are not yet in the views.", projector["lag"])
    yield _gauge(
        "projector_lag_seconds",
        "The age of the oldest live event that is not yet in the views.",
        projector["lag_seconds"],
    )
    yield _gauge(
        "deadline_overdue_seconds",
        "How long a deadline has waited to be decided.",
        projector["overdue_seconds"],
    )
    yield _gauge(
        "projector_stalled_seconds",
        "How long the projector has made no progress; 0 until that is 30 s.",
        projector.get("stalled_seconds"),
    )
    yield _gauge(
        "watermark_ahead_seconds",
        "How far a watermark or a source's clock is ahead of the database's clock.",
        projector.get("ahead_seconds"),
    )
    yield by_source(
        "source_incomplete",
        "Whether it cannot read all that it should.",
        {s: r.get("incomplete") for s, r in sources},
    )
    set_aside = health.last_set_aside["events"] if health.last_set_aside else 0
    yield _gauge("set_aside", "Events that could not be projected.", set_aside)
    yield _gauge("rejects", "Events that could not be read; an estimate past 100,000.", storage["rejects"])
    rejected_at = health.last_reject and health.last_reject["received_at"]
    yield _gauge(
        "last_reject_timestamp_seconds",
        "When the last reject arrived.",
        rejected_at.timestamp() if rejected_at else None,
    )
    yield _labelled(
        "alerts",
        "Unresolved alerts. The state is open, acknowledged or muted.",
        ["namespace", "kind", "state", "live"],
        {(r["namespace"], r["kind"], r["state"], str(r["live"]).lower()): r["alerts"] for r in health.alerts},
    )
    waiting: dict[tuple[str, ...], int] = {(row["route"],): row["waiting"] for row in health.notices}
    yield _labelled("notices_waiting", "Notices that are due and not yet sent.", ["route"], waiting)
    yield _gauge("database_bytes", "The size of the database.", storage["bytes"])
    yield _gauge(
        "disk_free_bytes", "The free space for the database, where that is known.", health.free_bytes
    )
    days = health.days_left
    yield _gauge(
        "disk_left_seconds", "How long the free space lasts at the last day's growth.", days and days * 86400
    )


def _gauge(name: str, summary: str, value: float | None) -> Metric:
    return _labelled(name, summary, [], {(): value})


def _labelled(
    name: str, summary: str, labels: list[str], values: Mapping[tuple[str, ...], float | None]
) -> Metric:
    family = GaugeMetricFamily(f"episoded_{name}", summary, labels=labels)
    for key, value in values.items():
        if value is not None:
            family.add_metric(key, float(value))
    return family
