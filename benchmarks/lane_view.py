"""The lane view on synthetic episodes, in headless Chromium against a real daemon, all on this machine.

A load is timed from the start of navigation to the first frame with lanes and marks, with a daemon that has
not read the episode before. Panning is one drag step a frame, for three seconds.
"""

import shutil
import socket
import statistics
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from selectors import EVENT_READ, DefaultSelector
from urllib.parse import urlsplit

import httpx
from playwright.sync_api import Browser, Page, sync_playwright

from benchmarks._rig import rig
from episoded.store.database import open_pool
from episoded.store.migration import migrate
from tests.support.daemon import Daemon
from tests.support.database import create_database, run
from tests.view.crowds import CAMPAIGN, CROWD, RUNNER, backfill, campaign, crowd

MESSAGES, LANES, JOBS, TASKS = 200_000, 5_000, 100_000, 100
TABS, ROUNDS = 50, 3
_PAN = """async () => {
    const frame = () => new Promise(requestAnimationFrame);
    const began = performance.now();
    let frames = 0;
    for (; performance.now() - began < 3000; frames++) {
        plot.view.pan(frames % 80 < 40 ? 0.005 : -0.005);
        await frame();
    }
    return frames / ((performance.now() - began) / 1000);
}"""
_SEND_AND_SEE = """async (message) => {
    const began = performance.now();
    const seen = new Promise((resolve) => plot.addEventListener("drawn", () => {
        if (plot.view.model.types.has(message.msg_type)) resolve(performance.now() - began);
    }));
    await fetch("api/events", { method: "POST", body: JSON.stringify(message) });
    return (await seen) / 1000;
}"""


def _report(
    what: str, values: list[float], unit: str, target: float | None = None, most: bool = True
) -> None:
    middle = statistics.median(values)
    line = f"{what:<58}{middle:>7.2f} {unit:<4}({min(values):.2f} to {max(values):.2f})"
    if target:
        met = middle <= target if most else middle >= target
        line += f"  {middle / target:.2f} x the target of {target:g}: {'met' if met else 'NOT met'}"
    print(line, flush=True)


@contextmanager
def _daemon(url: str) -> Iterator[Daemon]:
    daemon = Daemon(url)
    try:
        yield daemon.start()
    finally:
        daemon.stop()


def _open(browser: Browser, daemon: Daemon, episode: str) -> tuple[Page, float, float]:
    """The page, and the seconds to its first frame and to the one with connectors and verdicts."""
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.set_default_timeout(120_000)
    page.goto(f"{daemon.address}/episodes/{episode}", wait_until="commit")
    wait = "() => {} && performance.now() / 1000"
    first = page.wait_for_function(wait.format("globalThis.plot?.scene")).json_value()
    complete = "plot.view.model.digests.links && plot.view.model.digests.verdicts"
    return page, first, page.wait_for_function(wait.format(complete)).json_value()


def measure_episode(browser: Browser, url: str, episode: str, title: str, target: float) -> None:
    firsts, wholes, rates = [], [], {zoom: [] for zoom in (1.5, 30, 1000)}
    for _ in range(ROUNDS):
        with _daemon(url) as daemon:
            page, first, whole = _open(browser, daemon, episode)
            firsts.append(first)
            wholes.append(whole)
            for zoom, found in rates.items():
                page.evaluate("(zoom) => { plot.view.show(null); plot.view.zoom(zoom, 0.1); }", zoom)
                found.append(page.evaluate(_PAN))
            page.close()
    _report(f"{title}: first paint", firsts, "s", target)
    _report(f"{title}: with verdicts and connectors", wholes, "s")
    for zoom, found in rates.items():
        _report(f"{title}: panning at zoom {zoom:g}", found, "fps", 30, most=False)


def _message(execution: str, namespace: str, msg_type: str, **more: object) -> dict[str, object]:
    return {"msg_type": msg_type, "sender": RUNNER, "namespace": namespace, "execution_id": execution} | more


def _count(daemon: Daemon, episode: str) -> int:
    return httpx.get(f"{daemon.address}/api/episodes/{episode}", timeout=60).json().get("message_count", 0)


def _begin(daemon: Daemon, episode: str) -> None:
    daemon.post([_message(episode, episode, "run_imminent")])
    while not _count(daemon, episode):
        time.sleep(0.05)


def measure_live(browser: Browser, url: str) -> None:
    with _daemon(url) as daemon:
        _begin(daemon, "small")
        for episode, namespace, title in (
            ("small", "small", "a new episode"),
            (CROWD, "crowd", "the large one"),
        ):
            page = _open(browser, daemon, episode)[0]
            messages = [_message(episode, namespace, f"probe-{time.time()}-{n}") for n in range(20)]
            _report(
                f"live, POST to drawn: {title}", [page.evaluate(_SEND_AND_SEE, m) for m in messages], "s", 1
            )
            page.close()


@contextmanager
def _tabs(daemon: Daemon, episode: str, count: int) -> Iterator[None]:
    """Event streams that are read to the end, as tabs on other machines would."""
    address, done = urlsplit(daemon.address), threading.Event()
    with ExitStack() as stack:
        selector = stack.enter_context(DefaultSelector())
        for _ in range(count):
            stream = stack.enter_context(socket.create_connection((address.hostname, address.port)))
            stream.sendall(f"GET /api/live?episode={episode} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            assert b" 200 " in stream.recv(64)
            selector.register(stream, EVENT_READ)

        def read() -> None:
            while not done.is_set():
                for key, _ in selector.select(0.1):
                    key.fileobj.recv(1 << 20)

        reader = threading.Thread(target=read)
        reader.start()
        stack.callback(reader.join)
        stack.callback(done.set)
        yield


def _capture_rate(daemon: Daemon, tabs: int, batches: int = 200, size: int = 100) -> float:
    episode = f"capture-{time.time_ns()}"
    _begin(daemon, episode)
    with _tabs(daemon, episode, tabs), httpx.Client(base_url=daemon.address, timeout=60) as client:
        began = time.perf_counter()
        for batch in range(batches):
            lines = [_message(episode, episode, "tick", n=batch * size + n) for n in range(size)]
            client.post("/api/events", json=lines).raise_for_status()
        while client.get(f"/api/episodes/{episode}").json()["message_count"] <= batches * size:
            time.sleep(0.02)
        return batches * size / (time.perf_counter() - began)


def measure_tabs(url: str) -> None:
    with _daemon(url) as daemon:
        ratios = [_capture_rate(daemon, TABS) / _capture_rate(daemon, 0) for _ in range(5)]
    _report(f"capture at full speed with {TABS} streams open, against none", ratios, "x")


async def fill(url: str) -> None:
    async with open_pool(url) as pool:
        await migrate(pool, url)
        await backfill(url, crowd(MESSAGES, LANES))
        await backfill(url, campaign(JOBS, TASKS))
        # Or autovacuum does it during the measures.
        await pool.execute("vacuum analyze")


def measure(url: str) -> None:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        measure_episode(browser, url, CROWD, f"{MESSAGES:,} messages, {LANES:,} lanes", 2)
        measure_episode(browser, url, CAMPAIGN, f"{JOBS:,} jobs, folded", 3)
        measure_live(browser, url)
    measure_tabs(url)


def main() -> None:
    with rig() as bench:
        url = create_database(bench.server)
        run(fill(url))
        measure(url)


if __name__ == "__main__":
    main()
