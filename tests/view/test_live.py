"""Following a running episode. The tests share a daemon, and each has a namespace of its own."""

import json
import time
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from playwright.sync_api import expect

from episoded.view.api.connections import CONNECTIONS
from tests.support.daemon import Daemon
from tests.support.database import create_database, drop_database, run
from tests.support.waiting import until
from tests.view.proxy import proxied
from tests.view.support import ask

RUNNER = "daq_simulator-agent-1"


@pytest.fixture(scope="module")
def url(server_url, template):
    url = create_database(server_url, template)
    yield url
    drop_database(server_url, url)


@pytest.fixture(scope="module")
def daemon(url):
    daemon = Daemon(url)
    yield daemon.start()
    daemon.stop()


class Run:
    def __init__(self, daemon, name):
        self.daemon, self.name = daemon, name
        self.page = f"{daemon.address}/episodes/{name}"
        self.stream = f"{daemon.address}/api/live?episode={name}"

    def say(self, msg_type, sender=RUNNER, **fields):
        address = {"namespace": self.name, "execution_id": self.name}
        self.daemon.post([{"msg_type": msg_type, "sender": sender} | address | fields]).raise_for_status()

    def begin(self):
        self.say("run_imminent")
        run(until(lambda: httpx.get(f"{self.daemon.address}/api/episodes/{self.name}").is_success))
        return self


@pytest.fixture
def running(daemon):
    return Run(daemon, f"live-{time.time_ns()}").begin()


def next_marks(lines):
    """The id of the next `marks` event with anything in it, and its message types."""
    for line in lines:
        if line.startswith("id: "):
            assert next(lines) == "event: marks"
            if groups := json.loads(next(lines).removeprefix("data: "))["groups"]:
                return line.removeprefix("id: "), [group["msg_type"] for group in groups]
    return None


def test_an_empty_database_says_how_to_fill_it_and_a_stopped_daemon_is_reported(screen, serve, database_url):
    daemon, page = serve(database_url), screen.page
    page.goto(daemon.address)
    expect(page.locator(".notice")).to_contain_text("episoded demo")
    page.get_by_role("link", name="All episodes").click()
    expect(page.get_by_label("Any namespace")).to_have_text("Any namespace")
    running = Run(daemon, "first").begin()
    page.get_by_role("link", name="first").click()
    screen.loaded()
    with httpx.stream("GET", running.stream, timeout=30) as response:
        lines = response.iter_lines()
        next_marks(lines)
        assert daemon.stop() == 0
        # A stream that was cut off rather than ended would raise.
        assert next_marks(lines) is None
    expect(page.get_by_role("alert")).to_contain_text("Lost the connection")
    assert len(screen.hits("mark")) == 1


def test_new_messages_lanes_and_alerts_appear_and_no_lane_moves(screen, running):
    screen.open(running.page)
    running.say("hello", "second-agent-1")
    screen.wait("plot.scene.hits.some((hit) => hit.mark?.type === 'hello')")
    places = screen.places()
    earlier = (datetime.now(UTC) - timedelta(seconds=30)).isoformat()
    running.say("agent_started", "elder-agent-1", timestamp=earlier, execution_id=None)
    expect(screen.row("elder-agent-1")).to_be_visible()
    assert places.items() < screen.places().items()
    running.say("agent_exited", "elder-agent-1", signal="SIGKILL", timestamp=datetime.now(UTC).isoformat())
    expect(screen.page.locator("aside")).to_contain_text("elder-agent-1 was ended by SIGKILL")
    expect(screen.row("elder-agent-1")).to_contain_text("lost")
    # A fresh page orders the lanes by start time, which shows that the server did renumber them.
    assert screen.names()[2:] == ["second-agent-1", "elder-agent-1"]
    assert screen.open(running.page).names()[2:] == ["elder-agent-1", "second-agent-1"]


def test_the_window_follows_the_present_until_the_reader_moves_it(screen, running):
    screen.open(running.page).press("w")
    held = screen.window()
    expect(screen.button("Live")).to_have_attribute("aria-pressed", "false")
    screen.wait(f"plot.scene.end > {held[1]} + 300")
    assert screen.window() == held
    screen.press("l")
    screen.wait(f"plot.scene.scale.from > {held[1]}")


def test_a_message_that_joins_late_behind_the_position_is_drawn(screen, running):
    running.say("orphan", execution_id=None, run_id="77")
    running.say("later")
    screen.open(running.page).wait("plot.view.model.marks.size === 2")
    running.say("start_run", run_id="77")
    screen.wait("plot.view.model.types.has('orphan') && plot.view.model.marks.size === 4")


def test_under_a_path_prefix_a_dropped_connection_resumes_from_its_position(screen, running):
    with proxied(running.daemon.address) as proxy:
        screen.page.goto(f"{proxy.address}/")
        screen.page.get_by_role("link", name="All episodes").click()
        screen.page.get_by_role("link", name=running.name).click()
        screen.loaded()
        running.say("before")
        screen.wait("plot.view.model.marks.size === 2")
        position = screen.read("plot.view.model.position")
        proxy.cut()
        expect(screen.page.get_by_role("alert")).to_contain_text("Lost the connection")
        running.say("meanwhile")
        proxy.asked.clear()
        proxy.is_cut = False
        screen.wait("plot.view.model.marks.size === 3")
        expect(screen.page.get_by_role("alert")).to_be_hidden()
        [request] = [path for path in proxy.asked if not path.endswith("/api/status")]
        assert f"after={position}&" in request
        screen.page.get_by_role("link", name="Alerts").click()
        expect(screen.page.locator("h1")).to_have_text("Alerts")


def test_openapi_gives_the_body_errors_and_security_of_posted_events(screen, daemon):
    document = screen.page.goto(f"{daemon.address}/openapi.json").json()
    operation = document["paths"]["/api/events"]["post"]
    assert set(operation["responses"]) == {"200", "400", "401", "403", "408", "413", "415", "503"}
    schemes = document["components"]["securitySchemes"]
    assert {schemes[name]["scheme"] for one in operation["security"] for name in one} == {"bearer", "basic"}
    assert "security" not in document["paths"]["/healthz"]["get"]
    example = operation["requestBody"]["content"]["application/x-ndjson"]["example"]
    post = "async (body) => (await fetch('api/events', { method: 'POST', body })).json()"
    answer = screen.page.evaluate(post, example)
    assert set(answer) == set(
        operation["responses"]["200"]["content"]["application/json"]["schema"]["required"]
    )


def test_the_last_event_id_resumes_a_stream(running):
    with httpx.stream("GET", running.stream, timeout=30) as response:
        last, types = next_marks(response.iter_lines())
    assert types == ["run_imminent"]
    running.say("missed")
    with httpx.stream("GET", running.stream, headers={"Last-Event-ID": last}, timeout=30) as response:
        assert next_marks(response.iter_lines())[1] == ["missed"]


def test_fifty_streams_share_one_listener_and_a_few_connections_and_outlive_the_listener(running, url):
    listeners = (
        "from pg_stat_activity where datname = current_database() and application_name like '%view listener'"
    )
    count = "select count(*) from pg_stat_activity where datname = current_database()"
    before = ask(url, count)
    with ExitStack() as stack:
        client = stack.enter_context(httpx.Client(timeout=30))
        streams = [stack.enter_context(client.stream("GET", running.stream)).iter_lines() for _ in range(50)]
        assert all(next_marks(lines)[1] == ["run_imminent"] for lines in streams)
        assert ask(url, count) <= before + CONNECTIONS + 1
        assert run(until(lambda: ask(url, f"select count(pg_terminate_backend(pid)) {listeners}"))) == 1
        running.say("news")
        assert all(next_marks(lines)[1] == ["news"] for lines in streams)
