"""The daemon: sources, projector and HTTP, until a signal stops them."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Collection, Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import structlog
from starlette.routing import Route

from episoded.capture.http.source import HttpSource
from episoded.capture.live.clock_steps import watch_clock
from episoded.capture.live.failover import through_failovers
from episoded.capture.live.tasks import now
from episoded.capture.live.watermarks import Ticker, announce_sources
from episoded.capture.profiles import LIVE, put_in_force
from episoded.consumption.notify.health import HealthNotifier
from episoded.consumption.notify.notifier import Notifier
from episoded.daemon.http.actions import action_routes
from episoded.daemon.http.metrics import Metrics
from episoded.daemon.http.server import listen, make_app, serve_http
from episoded.daemon.http.status import status_routes
from episoded.daemon.operations.archives.retention import keep_level
from episoded.daemon.operations.health import keep_measuring_size, read_health
from episoded.daemon.operations.late_schemas import keep_reading_waiting, open_supply
from episoded.daemon.operations.resend import Resender
from episoded.daemon.operations.stalls import StallWatch
from episoded.daemon.operations.status import problems_in
from episoded.daemon.sources import broker_sources, database_sources
from episoded.daemon.terminal.options import Role
from episoded.daemon.wiring import Store, projections
from episoded.schemas.errors import InputError
from episoded.schemas.profile import load_profile
from episoded.store.database import UNAVAILABLE
from episoded.store.embedded.launcher import ensure_running
from episoded.store.projector.checkpoints import Checkpoints
from episoded.store.projector.follower import wait_for
from episoded.store.projector.thread import FollowerThread
from episoded.store.watchdog import watch_connections
from episoded.view.mcp.endpoint import McpEndpoint
from episoded.view.routes import View

logger = structlog.get_logger()
_GRACE_SECONDS = 5
Companion = Callable[[str], Awaitable[None]]


async def serve(
    store: Store,
    roles: Collection[Role] = tuple(Role),
    companion: Companion | None = None,
    resender: Resender | None = None,
) -> None:
    """A `companion` is given the daemon's address, and runs beside it."""
    settings, pool = store.settings, store.pool
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGQUIT, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    profile = load_profile(settings.profile)
    schemas = await open_supply(settings)
    http, brokers = HttpSource(pool, schemas), broker_sources(store, schemas)
    sources = [http, *brokers] if Role.CAPTURE in roles else []
    databases = database_sources(store) if sources else []
    ticker = Ticker(pool, sources)
    metrics = Metrics(store)
    notifiers = [Notifier(pool, settings.notify, settings.public_url)] if Role.NOTIFIER in roles else []

    def stepped(checkpoints: Checkpoints) -> None:
        ticker.note_due(checkpoints.due_at)
        metrics.note_step(checkpoints)

    follower = FollowerThread(store.url, projections, stepped)
    stalls = StallWatch(store, lambda: follower.fault)

    def problems() -> dict[str, str]:
        found = {source.name: "not connected" for source in sources if not source.ready}
        cause = follower.fault or stalls.cause
        return found | ({"projector": cause} if cause else {})

    async def read_problems() -> dict[str, str]:
        return problems_in(await read_health(store))

    view = View(store.url, stop)
    routers = {Role.CAPTURE: http.router, Role.VIEW: view.router}
    app = make_app(store, problems, [router for role, router in routers.items() if role in roles])
    app.include_router(metrics.router)
    mcp = McpEndpoint(store.url, store.url_for_users)
    if Role.VIEW in roles:
        app.include_router(action_routes(store, resender or Resender(store)))
        app.router.routes.append(Route("/mcp", mcp))
    app.include_router(status_routes(store))
    listener, address = listen(settings)

    async def announce() -> None:
        await put_in_force(pool, profile, LIVE, now())
        await announce_sources(pool, [source.name for source in sources], now())

    if Role.CAPTURE in roles and not await _unless_stopped(stop, announce()):
        return

    background: list[Coroutine[Any, Any, None]] = (
        [
            through_failovers(pool, announce, ticker.run),
            watch_clock(pool, [source.name for source in sources]),
        ]
        if sources
        else []
    )
    background.append(watch_connections(pool, store.url))
    if Role.VIEW in roles:
        background.append(mcp.run())
    if Role.PROJECTOR in roles:
        background += [follower.run(), stalls.run(), metrics.sample_latency(), keep_measuring_size(pool)]
        background += [keep_level(store, settings.retain)] if settings.retain else []
    if notifiers and any(route.health for route in settings.notify):
        background.append(HealthNotifier(pool, settings.notify, read_problems).run())
    if store.data_dir:
        background.append(_keep_embedded_running(store.data_dir))
    if companion:
        background.append(_accompany(companion, address))
    logger.info(
        "serving",
        url=address,
        sources=[source.name for source in (*sources, *databases)],
        profile=profile.name,
    )
    parts = [source.run(stop) for source in sources]
    parts += [_once_projecting(store, stop, source.run) for source in databases]
    parts += [_once_projecting(store, stop, notifier.run) for notifier in notifiers]
    if sources and schemas.has_sources:
        parts.append(_once_projecting(store, stop, partial(keep_reading_waiting, pool, schemas)))
    await _supervise(stop, [serve_http(app, listener, stop), view.run(), *parts], background)
    logger.info("stopped")


async def _once_projecting(
    store: Store, stop: asyncio.Event, run: Callable[[asyncio.Event], Awaitable[None]]
) -> None:
    """For a part that reads the projections' tables. After an upgrade, a rebuild may first have to replace them."""
    while not stop.is_set():
        with suppress(*UNAVAILABLE):
            if await store.projector.can_project():
                break
        await wait_for(stop, 0.5)
    await run(stop)


async def _unless_stopped(stop: asyncio.Event, work: Coroutine[Any, Any, None]) -> bool:
    """Returns whether the work was done."""
    working, stopping = asyncio.create_task(work), asyncio.create_task(stop.wait())
    await asyncio.wait([working, stopping], return_when=asyncio.FIRST_COMPLETED)
    stopping.cancel()
    if working.cancel():
        return False
    working.result()
    return True


async def _supervise(
    stop: asyncio.Event, parts: list[Coroutine[Any, Any, None]], background: list[Coroutine[Any, Any, None]]
) -> None:
    """`parts` get a while to finish once `stop` is set; `background` are then cancelled. One failure stops all."""
    graceful = [asyncio.create_task(part) for part in parts]
    tasks = graceful + [asyncio.create_task(task) for task in background]
    await asyncio.wait([*tasks, asyncio.create_task(stop.wait())], return_when=asyncio.FIRST_COMPLETED)
    stop.set()
    await asyncio.wait(graceful, timeout=_GRACE_SECONDS)
    failures = [task.exception() for task in tasks if task.done() and not task.cancelled()]
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks, timeout=1)
    for failure in filter(None, failures):
        raise failure


async def _accompany(companion: Companion, address: str) -> None:
    await companion(address)
    await asyncio.Event().wait()


async def _keep_embedded_running(data_dir: Path) -> None:
    while True:
        await asyncio.sleep(2)
        try:
            if await asyncio.to_thread(ensure_running, data_dir):
                logger.warning("the embedded PostgreSQL had died, and was started again")
        except InputError as error:
            logger.error("cannot start the embedded PostgreSQL; retrying", cause=str(error))
