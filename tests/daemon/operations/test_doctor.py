import json
import socket
from datetime import timedelta

from episoded.capture.profiles import ALL_HISTORY, LIVE, put_in_force
from episoded.daemon.operations.doctor import examine
from episoded.daemon.settings import Settings
from episoded.schemas.profile import load_profile
from tests.support.daemon import episoded
from tests.support.story import at, message
from tests.support.webhook import Webhook


async def results(**settings):
    return {each.check: each for each in await examine(Settings(**settings), notify=False)}


def test_a_sound_installation_passes(database_url):
    found = json.loads(episoded("doctor", "--format", "json", url=database_url).stdout)
    assert {"database", "grants", "clock", "time zone"} <= {
        row["check"] for row in found if row["result"] == "ok"
    }


def test_what_cannot_be_reached_is_reported_and_the_rest_is_still_tried():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        done = episoded(
            "doctor",
            "--format=json",
            url=f"postgresql://me:sesame@127.0.0.1:{port}/db",
            env={
                "ACTIVEMQ_HOST": "127.0.0.1",
                "ACTIVEMQ_PORT": str(port),
                "EPISODED_MONITOR_URL": f"postgresql://me:sesame@127.0.0.1:{port}/monitor",
            },
            check=False,
        )
    assert done.returncode == 1
    assert [row["check"] for row in json.loads(done.stdout) if row["result"] == "failed"] == [
        "database",
        "stomp",
        "monitor",
    ]
    assert "sesame" not in done.stdout + done.stderr


async def test_a_misspelt_variable_is_named_but_not_its_value(database_url, monkeypatch):
    for name in ("DATABSE_URL", "KAFKA_PASSWORD", "TOKEN", "RECORDS_URL"):
        monkeypatch.setenv(f"EPISODED_{name}", "sesame")
    found = await examine(Settings(database_url=database_url), notify=False)
    told = "\n".join(each.detail for each in found if each[:2] == ("settings", "warning"))
    assert "did you mean EPISODED_DATABASE_URL?" in told
    assert "did you mean EPISODED_KAFKA__PASSWORD?" in told
    assert not any(word in told for word in ("sesame", "TOKEN", "RECORDS_URL"))


async def test_a_missing_grant_is_named(database_url, pool, new_role):
    name, as_role = await new_role()
    await pool.execute(f"grant pg_read_all_data to {name}")
    grants = (await results(database_url=as_role(database_url)))["grants"]
    assert grants.result == "failed"
    assert "insert on episoded_log.events" in grants.detail


async def test_stamps_in_another_zone_than_the_profiles_are_noticed(story, database_url):
    def stamped(second, hours):
        local = (at(second) + timedelta(hours=hours)).replace(tzinfo=None)
        return message(second, "hello", timestamp=local.isoformat())

    await story.begin()
    await story.tell(stamped(0, -5))
    assert (await results(database_url=database_url))["time zone"].result == "ok"
    await story.tell(stamped(1, 1), stamped(2, 1))
    zone = (await results(database_url=database_url))["time zone"]
    assert zone.result == "failed"
    assert "+6.0 h" in zone.detail


async def test_episodes_of_an_earlier_profile_with_no_counts_are_pointed_out(story, pool, database_url):
    await story.begin()
    await put_in_force(pool, load_profile("swf").model_copy(update={"count": ()}), LIVE, at(0))
    await story.tell(message(1, "start_run"))
    assert "1 episode is judged by an earlier" in (await results(database_url=database_url))["counts"].detail
    assert "`episoded rebuild --profile swf`" in episoded("show", "7", url=database_url).stdout
    await put_in_force(pool, load_profile("swf"), ALL_HISTORY, at(2))
    await story.projector.rebuild()
    assert "counts" not in await results(database_url=database_url)


async def test_a_route_is_tried_only_when_asked(database_url):
    with Webhook() as hook:
        settings = Settings(database_url=database_url, notify=[{"url": hook.url()}])
        hook.statuses = [403]
        tried = [(await examine(settings, asked))[-1] for asked in (False, True, True)]
    assert [each.result for each in tried] == ["ok", "failed", "ok"]
    assert len(hook.tries) == 2


async def test_a_mistyped_type_in_the_profile_is_named(story, database_url, tmp_path):
    await story.begin()
    await story.tell(message(0, "stf_gen"))
    (tmp_path / "p.toml").write_text('[[expect]]\nmessage = "stf_gne"\nconsumer = "data"')
    found = await examine(Settings(database_url=database_url, profile=str(tmp_path / "p.toml")), notify=False)
    assert 'did you mean "stf_gen"?' in next(
        each.detail for each in found if each[:2] == ("names", "warning")
    )
