"""`find`, the flow map and `compare`, on a tenth of a store and on the whole of it, for three shapes of traffic.

`python -m benchmarks.find [MESSAGES [SHAPE...]]`. Pages read, from EXPLAIN, do not depend on the machine's load.
"""

import itertools
import json
import statistics
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import uvloop

from benchmarks._rig import Rig, rig
from benchmarks._traffic import traffic, write
from episoded.daemon.operations.file_import import import_files
from episoded.daemon.wiring import Store
from episoded.store.database import Connection
from episoded.view.api.connections import snapshot
from episoded.view.compare.comparison import compare
from episoded.view.find.search import find
from episoded.view.flows import Selection, read_flows

_TARGET_MS = 200
_ORDERS = Path(__file__).parents[1] / "examples/orders.toml"
_INDEX_BYTES = """
select sum(pg_relation_size(indexrelid)) from pg_stat_user_indexes where indexrelname like '%words'
"""
Question = Callable[[Connection], Awaitable[object]]


class Shape(NamedTuple):
    lines: Callable[[int], Iterator[dict[str, Any]]]
    profile: str
    texts: tuple[str, ...]
    absent: str
    episode: str | None
    """To compare. That reads an episode whole, so it is left out where the store is one episode."""


def _orders(count: int) -> Iterator[dict[str, Any]]:
    """Three messages each. One order in a hundred is never shipped."""
    start = datetime(2026, 3, 2, tzinfo=UTC)
    steps = (
        ("order.placed", "shop@web1"),
        ("payment.taken", "billing@pay1"),
        ("parcel.shipped", "warehouse@lyon"),
    )
    lines = (
        {
            "event": event,
            "order": {"number": f"ORD-{100000 + number}"},
            "meta": {
                "uid": f"uid-{number}-{step}",
                "region": "eu",
                "service": service,
                "at": (start + timedelta(seconds=number + step)).isoformat(),
            },
        }
        for number in itertools.count()
        for step, (event, service) in enumerate(steps if number % 100 else steps[:2])
    )
    return itertools.islice(lines, count)


_FILES = ("swf.200001.000123.stf", "000123 stf 200001", "200001 123", "fastmon-agent-operator-35", "swf")
SHAPES = {
    "runs": Shape(traffic, "swf", ("200001", *_FILES), "swf.200001.900123.stf", "200001"),
    "one-run": Shape(partial(traffic, one_episode=True), "swf", _FILES, "swf.200001.900123.stf", None),
    "orders": Shape(
        _orders,
        str(_ORDERS),
        ("ORD-100200", "100200 order", "warehouse@lyon", "ord"),
        "ORD-1002000",
        "ORD-100200",
    ),
}


async def _milliseconds(store: Store, question: Question) -> float:
    times = []
    for _ in range(5):
        began = time.perf_counter()
        async with snapshot(store.pool) as db:
            await question(db)
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


async def _pages(store: Store, question: Question) -> int:
    """Runs the question's statements again, each query under EXPLAIN."""
    logged: list[Any] = []
    async with snapshot(store.pool) as db:
        with db.query_logger(logged.append):
            await question(db)
        await db.execute("select")  # the logger is called in a later turn of the event loop
    pages = 0
    async with snapshot(store.pool) as db:
        for each in logged:
            if each.query.startswith("set "):
                await db.execute(each.query)
                continue
            explained = await db.fetchval(f"explain (analyze, buffers, format json) {each.query}", *each.args)
            plan = json.loads(explained)[0]["Plan"]
            pages += plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]
    return pages


async def _questions(store: Store, shape: Shape) -> dict[str, Question]:
    ids = {
        "a message's id": await store.pool.fetchval("select message_id from episoded.messages limit 1"),
        "an alert's id": await store.pool.fetchval("select alert_id from episoded.alerts limit 1"),
    }
    texts = {text: text for text in shape.texts} | {name: text for name, text in ids.items() if text}
    for text in (*texts.values(), shape.absent):
        async with snapshot(store.pool) as db:
            assert bool((await find(db, text)).rows) == (text != shape.absent), text
    texts[f"{shape.absent}, which is absent"] = shape.absent
    questions: dict[str, Question] = {
        f"find {name}": partial(find, text=text) for name, text in texts.items()
    }
    questions["flows"] = partial(read_flows, selection=Selection())
    return questions | ({"compare": partial(compare, name=shape.episode)} if shape.episode else {})


async def measure(bench: Rig, name: str, count: int) -> None:
    shape = SHAPES[name]
    lines, stages = shape.lines(count), []
    async with bench.store() as store:
        store.settings = store.settings.model_copy(update={"profile": shape.profile})
        for size in (count // 10, None):
            await import_files(store, [write(bench.folder / "traffic.jsonl", itertools.islice(lines, size))])
            await store.pool.execute("analyze")
            stages.append(
                {
                    what: (await _milliseconds(store, question), await _pages(store, question))
                    for what, question in (await _questions(store, shape)).items()
                }
            )
        index_bytes = await store.pool.fetchval(_INDEX_BYTES)
    print(
        f"\n{name}: {count // 10:,}, then {count:,} messages; word indexes {index_bytes / count:.0f} bytes a message"
    )
    small, large = stages
    for what, (ms, pages) in large.items():
        ms_before, pages_before = small.get(what, (0, 0))
        line = f"  {what:<48}{ms_before:>6.0f} →{ms:>6.0f} ms{pages_before:>9,} →{pages:>9,} pages"
        target = f"  (target {_TARGET_MS} ms: {'met' if ms < _TARGET_MS else 'NOT met'})"
        print(line + target * what.startswith("find"), flush=True)


def main() -> None:
    count = int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000
    with rig() as bench:
        for name in sys.argv[2:] or SHAPES:
            uvloop.run(measure(bench, name, count))


if __name__ == "__main__":
    main()
