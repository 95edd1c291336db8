import signal
import socket

import httpx
import pytest
from playwright.sync_api import expect

from episoded.daemon.demo.play import RECORDING
from tests.support.daemon import episoded
from tests.support.database import run
from tests.support.recordings import recording
from tests.support.waiting import until
from tests.view.support import D, ask

FIRST, SECOND = (f"prompt_processing-simulated-000{number}" for number in (1, 2))
_LOG_SIZE = "select (count(*), max(position)) from episoded_log.events"


def rows(daemon, view, **params):
    return httpx.get(f"{daemon.address}/api/{view}", params=params, timeout=30).json()


def play_to_the_end(daemon, episode):
    run(until(lambda: len(rows(daemon, "jobs", episode_id=episode, status="finished")) == 30))
    run(until(lambda: "The simulated run is over" in daemon.output()))
    # It is over before the episode's drain time is, and until then the integrity is pending.
    (own,) = run(until(lambda: rows(daemon, "episodes", q=episode, status="completed")))
    (lost,) = rows(daemon, "alerts", episode_id=episode, kind="unconsumed")
    (incident,) = rows(daemon, "incidents", incident_id=lost["incident_id"])
    assert (own["integrity"], incident["resolution"]) == ("intact", "done")
    # A second demo within a minute has the same cause, so its alerts join the first one's incident.
    alerts = rows(daemon, "alerts", episode_id=episode)
    assert [alert["incident_id"] for alert in alerts] == 2 * [incident["incident_id"]]


def test_the_demo_ships_the_real_recording():
    assert RECORDING.read_bytes() == recording("d").read_bytes()


@pytest.fixture
def users_settings(tmp_path):
    """Variables that name servers and a folder. Fails the test if the demo touches one."""
    with socket.create_server(("127.0.0.1", 0)) as bystander:
        place = f"127.0.0.1:{bystander.getsockname()[1]}"
        config = tmp_path / "episoded.toml"
        config.write_text(
            f'database_url = "postgresql://{place}/x"\n'
            f'[kafka]\nbootstrap_servers = ["{place}"]\ntopics = ["x"]\n[[notify]]\nurl = "json://{place}"\n'
        )
        yield {
            "EPISODED_CONFIG": str(config),
            "EPISODED_MONITOR_URL": f"postgresql://{place}/x",
            "ACTIVEMQ_HOST": "127.0.0.1",
            "ACTIVEMQ_PORT": place.partition(":")[2],
            "XDG_DATA_HOME": str(tmp_path / "usual"),
        }
        bystander.setblocking(False)
        with pytest.raises(BlockingIOError):
            bystander.accept()
    assert not (tmp_path / "usual").exists()


def test_the_demo_plays_its_whole_story_and_leaves_a_real_database_alone(serve, filled_url, users_settings):
    before = ask(filled_url, _LOG_SIZE)
    demo = serve(filled_url, "--speed", 20, command="demo", env=users_settings)
    play_to_the_end(demo, FIRST)
    sampled = rows(demo, "consumptions", episode_id=FIRST, consumer="sampler-agent-simulated-1")
    assert sum(row["evidence"] == "recorded" for row in sampled) == 15
    assert "the demo uses a temporary one" in demo.output()
    assert demo.address in demo.output().splitlines()
    assert demo.stop(signal.SIGINT) == 0
    assert ask(filled_url, _LOG_SIZE) == before


@pytest.mark.slow
def test_the_demo_fans_out_loses_an_agent_and_waits_for_a_manual_resend(screen, serve, users_settings):
    screen.page.set_viewport_size({"width": 1440, "height": 1100})  # only rows that fit are drawn
    daemon = serve(None, "--speed", 8, "--manual", command="demo", env=users_settings)
    screen.page.goto(f"{daemon.address}/episodes")
    expect(screen.page.get_by_role("link", name=D)).to_be_visible()
    screen.page.get_by_role("link", name=FIRST).click()
    expect(screen.page.locator(".title .badge").filter(has_text="simulated")).to_be_visible()
    expect(screen.page.locator(".row").filter(has_text="job-")).to_have_count(30)
    expect(screen.page.locator("aside")).to_contain_text("was ended by SIGKILL")
    expect(screen.page.locator("aside")).to_contain_text("4 stf_gen unconsumed by sampler")
    assert {row["evidence"] for row in rows(daemon, "consumptions", episode_id=FIRST)} == {"recorded"}
    run(until(lambda: "The sampler is back" in daemon.output()))
    screen.page.goto(f"{daemon.address}/alerts?q=unconsumed by sampler")
    screen.button("Resend…").click()
    screen.dialog.get_by_label("Your name").fill("ann")
    screen.confirm("Resend 4 messages")
    play_to_the_end(daemon, FIRST)
    assert daemon.stop(signal.SIGINT) == 0


@pytest.mark.slow
def test_each_demo_in_one_store_is_an_episode_of_its_own_that_a_resend_repairs(serve, database_url):
    for episode in (FIRST, SECOND):
        daemon = serve(database_url, "--speed", 20, command="demo")
        play_to_the_end(daemon, episode)
        counts = {row["episode_id"]: row["message_count"] for row in rows(daemon, "episodes")}
        first_jobs = rows(daemon, "jobs", episode_id=FIRST)
        daemon.stop()
    assert counts == {FIRST: 41, SECOND: 41, D: 90}
    assert len(first_jobs) == 30


@pytest.mark.slow
def test_the_demo_leaves_a_daemons_data_folder_alone(serve, tmp_path):
    store = {"EPISODED_DATA_DIR": str(tmp_path)}
    serve(None, env=store)
    count = ["sql", "select count(*), max(position) from events", "--format", "csv"]
    before = episoded(*count, env=store).stdout

    demo = serve(None, "--speed", 20, command="demo", env=store)
    run(until(lambda: rows(demo, "episodes", episode_id=FIRST)))
    assert "the demo uses a temporary one" in demo.output()
    assert episoded(*count, env=store).stdout == before
