"""A story with one of everything in it, and helpers that look at the lane view as a user does."""

import json
import shutil
from datetime import UTC, datetime

from playwright.sync_api import expect

from episoded.consumption.alerts.operator_actions import Ack, as_event
from episoded.daemon.demo.audited_run import EXECUTION, as_events, audited_run
from episoded.store.database import open_pool
from episoded.view.api.connections import snapshot
from tests.support.database import run
from tests.support.recordings import recording
from tests.support.story import (
    START,
    Story,
    at,
    event,
    gap,
    message,
    profile_with,
    receipt,
    record,
    watermark,
)
from tests.support.tools import missing
from tests.view.crowds import backfill, campaign

B, D, G = (f"stf_datataking-operator-{number:04d}" for number in (8, 9, 10))
AUDITED, MIXED = EXECUTION, "flow-me-1"
MARKUP = "<img src=x onerror=alert(1)></script><b id=injected>"
HOSTILE = f"a/b?c#d {MARKUP}"
HOLED, WHOLE, DOUBTFUL = "holed-1", "whole-1", "doubtful-1"
DAYS, CLOCKS_BACK = "days-me-1", datetime(2026, 11, 1, 6, tzinfo=UTC)
MANY = 105
PATIENCE_MS = 30_000
_EXPECTATIONS = """
[[expect]]
message = "order"
consumer = "cook"
within = "5s"
required = true
"""


def mixed_story():
    """Of four orders one is handled, one fails, one is taken by the wrong agent, and one by nobody. Later, a gap."""
    orders = [message(seconds, "order", "daq_simulator-agent-1", n=seconds) for seconds in (1, 11, 21, 31)]
    cook, waiter = "cook-agent-1", "waiter-agent-1"
    return [
        record(0, "agent_started", cook),
        record(0.5, "agent_started", waiter),
        orders[0],
        receipt(4, orders[0], cook, finished_at=at(9).isoformat()),
        orders[1],
        receipt(12, orders[1], cook, "failed", error="burnt", finished_at=at(13).isoformat()),
        orders[2],
        receipt(22, orders[2], cook, finished_at=at(23).isoformat()),
        receipt(24, orders[2], waiter, finished_at=at(25).isoformat()),
        orders[3],
        watermark(40),
        record(42, "agent_exited", waiter, signal="SIGKILL"),
        gap(46, 54),
        message(60, "end_run", "daq_simulator-agent-1"),
        watermark(100),
    ]


def counted_stories():
    """One run lacks 7 of its 9 numbers, one lacks none, and the only order of a third fell in a gap."""

    def run(name, start, numbers, total):
        address = {"execution_id": name, "run_id": name, "namespace": "counted"}
        return [
            message(start, "run_imminent", **address),
            *(message(start + number, "stf_gen", sequence=number, **address) for number in numbers),
            message(start + 10, "end_run", total_stf_files=total, **address),
        ]

    order = message(805, "order", execution_id=DOUBTFUL, run_id=DOUBTFUL, namespace="counted")
    return [
        *run(HOLED, 400, [1, 7], 9),
        *run(WHOLE, 600, [1, 2], 2),
        *run(DOUBTFUL, 800, [], 0),
        order,
        gap(806, 808),
    ]


def hostile_story():
    address = {"execution_id": HOSTILE, "namespace": MARKUP, "run_id": MARKUP}
    odd = b'"nul": "a\\u0000b", "lone": "\\ud800", "nan": NaN, "huge": 1e999, "long": 12345678901234567891}'
    body = message(201, "odd", MARKUP, **address).body[:-1] + b", " + odd
    return [message(200, MARKUP, MARKUP, **address, **{MARKUP: MARKUP}), event(201, body), watermark(1000)]


def past_stories():
    """Old runs that fill three pages of a list, and one that stalls across New York's change of clocks."""

    def say(seconds, msg_type, name, namespace):
        return message(
            seconds, msg_type, source="backfill", execution_id=name, run_id=name, namespace=namespace
        )

    for number in range(MANY):
        yield say(60 * number - 10**6, "end_run", f"many-me-{number}", "many" if number else "oldest")
    for minutes in (-6600, -35, 25, 6000):
        yield say((CLOCKS_BACK - START).total_seconds() + 60 * minutes, "note", DAYS, "days")


async def fill_store(url):
    async with open_pool(url) as pool:
        story = await Story(pool).begin(profile_with(_EXPECTATIONS))
        await story.tell(*mixed_story(), *counted_stories(), *hostile_story())
        [failed] = await story.column("select alert_id from alerts where kind = 'failed'")
        await story.tell(as_event(Ack(alert_id=failed, message_count=1, who="ada", why="known"), at(1001)))
        await story.import_(*map(recording, "bdg"))
    await backfill(url, (event for _, event in as_events(audited_run())))
    await backfill(url, campaign(jobs=600, tasks=2, sites=3))
    await backfill(url, past_stories())


_HITS = """(what) => plot.scene.hits.filter((hit) => hit.what === what).map((hit) => {
    const [mark, { left, top }] = [hit.mark ?? hit.flag?.mark ?? hit.tile?.mark, plot.canvas.getBoundingClientRect()];
    const [x0, y0, x1, y1] = hit.at;
    return { at: hit.at, x: left + (x0 + x1) / 2, y: top + (y0 + y1) / 2, type: mark?.type, count: hit.count,
             lane: (hit.tile ?? hit.flag ?? mark)?.lane.id, kind: hit.flag?.kind, phase: hit.tile?.phase };
})"""
_INK_ALONG = """([x0, y0, x1, y1]) => {
    const pen = plot.canvas.getContext("2d");
    const inked = (share) => {
        const { data } = pen.getImageData(x0 + share * (x1 - x0) - 1, y0 + share * (y1 - y0), 3, 1);
        return Math.min(data[0], data[4], data[8]) < 215;
    };
    return Array.from({ length: 40 }, (_, i) => inked(0.2 + i / 120)).filter(Boolean).length / 40;
}"""


def read_store(url, read, *arguments):
    """Calls `read` with a connection, in this process: a command takes seconds to start."""

    async def call():
        async with open_pool(url) as pool, snapshot(pool) as db:
            return await read(db, *arguments)

    return run(call())


def ask(url, query):
    return read_store(url, lambda db: db.fetchval(query))


def chromium_program():
    return (
        shutil.which("chromium") or shutil.which("chromium-browser") or missing("Chromium is not installed")
    )


class Screen:
    """One tab."""

    def __init__(self, page):
        self.page = page
        self.card, self.dialog = page.locator(".card"), page.locator("dialog.action")

    def open(self, address):
        self.page.goto(address)
        return self.loaded()

    def loaded(self):
        self.wait("globalThis.plot?.scene && plot.view.model.digests.links !== undefined")
        self.wait("plot.view.model.digests.verdicts !== undefined")
        # The banner of health moves the plot when it comes.
        self.wait("document.querySelector('#health[data-read], script[data-block]')")
        return self

    def wait(self, condition):
        self.page.wait_for_function(f"() => {condition}")

    def read(self, expression):
        """Evaluates the expression after any pending frame has been drawn."""
        frame = "await new Promise(requestAnimationFrame)"
        return self.page.evaluate(f"async () => {{ {frame}; {frame}; return {expression}; }}")

    def hits(self, what, **equal):
        """What the last frame drew, and where."""
        found = self.read(f"({_HITS})({json.dumps(what)})")
        return [hit for hit in found if equal.items() <= hit.items()]

    def click(self, hit):
        self.page.mouse.click(hit["x"], hit["y"])

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def button(self, name):
        return self.page.get_by_role("button", name=name).first

    def confirm(self, name):
        self.dialog.get_by_role("button", name=name, exact=True).click()

    def row(self, name):
        return self.page.locator(".row").filter(has_text=name).first

    def names(self):
        self.read("0")
        return self.page.locator(".row .name").all_inner_texts()

    def places(self):
        return self.read(
            "Object.fromEntries([...document.querySelectorAll('.row')].map("
            "(row) => [row.querySelector('.name').textContent, row.offsetTop]))"
        )

    def window(self):
        """In milliseconds."""
        return self.read("[plot.scene.scale.from, plot.scene.scale.to]")

    def cut_at(self, time):
        x = self.read(f"plot.scene.scale.x({time.timestamp() * 1000})")
        self.page.locator(".axis").click(position={"x": x, "y": 20})

    def ink_along(self, hit):
        """The share of a connector that the canvas shows as drawn."""
        return self.read(f"({_INK_ALONG})({hit['at']})")

    def shows_card(self, kind, *words):
        expect(self.card.locator("header small")).to_have_text(kind)
        for one in words:
            expect(self.card).to_contain_text(one)
