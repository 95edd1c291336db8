"""Real daemons and the commands, with a webhook on loopback."""

import json
from datetime import UTC, datetime

import pytest

from tests.support.daemon import episoded
from tests.support.recordings import recording
from tests.support.story import rows
from tests.support.waiting import until

PROFILE = """
extends = "swf"
[[expect]]
message = "parcel"
consumer = "data"
within = "300ms"
required = true
"""


def said(msg_type, sender, **fields):
    stamp = datetime.now(UTC).isoformat()
    return {"msg_type": msg_type, "sender": sender, "namespace": "alpha", "timestamp": stamp} | fields


async def test_raised_acknowledged_resolved_and_rebuilt_it_is_one_alert_and_nobody_is_told_twice(
    serve, database_url, pool, hook, tmp_path
):
    (tmp_path / "profile.toml").write_text(PROFILE)
    (tmp_path / "episoded.toml").write_text(
        'profile = "profile.toml"\nlog_level = "debug"\npublic_url = "http://flight.example.org"\n'
        f'[[notify]]\nurl = "{hook.url(path="sesame").replace("//", "//me:hunter2@")}"\nnamespaces = ["alpha"]\n'
    )
    env = {"EPISODED_CONFIG": str(tmp_path / "episoded.toml")}
    daemons = [serve(database_url, env=env), serve(database_url, "--role", "notifier", env=env)]
    hook.statuses = [503]
    daemons[0].post([said("agent_started", "data-agent-2")])
    daemons[0].post([said("parcel", "runner-agent-1", execution_id="flow-1", message_id="m1")])
    await until(lambda: hook.taken)
    ((alert_id,),) = await rows(pool, "select alert_id from alerts")

    episoded("ack", alert_id[:6], "--who", "shifter", "--why", "looking", url=database_url)
    daemons[0].post([said("message_consumed", "data-agent-2", consumed_id="m1", outcome="handled")])
    await until(lambda: len(hook.taken) == 2)
    episoded("rebuild", url=database_url)

    assert await rows(pool, "select alert_id, state, acknowledged_by, acknowledged_reason from alerts") == [
        (alert_id, "resolved", "shifter", "looking")
    ]
    assert [daemon.stop() for daemon in daemons] == [0, 0]
    assert hook.changes == ["Alert", "Resolved"]
    assert "http://flight.example.org/episodes/flow-1" in hook.taken[0]["message"]
    assert await pool.fetchval("select sum(waiting + held) from episoded_status.notices") == 0
    logged = [entry["event"] for daemon in daemons for entry in daemon.logs() if "alert_id" in entry]
    assert sorted(logged) == [
        "alert opened",
        "alert resolved",
        "cannot send a notice; retrying",
        "notice sent",
        "notice sent",
    ]
    assert not any(secret in daemon.output() for daemon in daemons for secret in ("sesame", "hunter2"))


async def test_check_fails_until_each_alert_is_acknowledged_or_muted(story, database_url):
    await story.import_(recording("d"), recording("d2"))

    def run(*arguments):
        return episoded(*arguments, url=database_url, check=False)

    listed = run("alerts", "--check", "--format", "json")
    assert (listed.returncode, len(json.loads(listed.stdout))) == (1, 3)
    assert run("alerts", "--check", "--namespace", "beta").returncode == 0
    assert run("ack", "stf_datataking-operator-0009").stderr.count("acknowledged") == 2
    assert run("mute", "--kind", "run_stalled", "--for", "1h").returncode == 0
    assert run("alerts", "--check").returncode == 0
    assert run("mute", "--kind", "run_stalled", "--lift").returncode == 0
    assert await story.column("select kind from alerts where acknowledged_at is null and not muted") == [
        "run_stalled"
    ]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["ack", "%"], "is no alert"),
        (["mute", "--for", "1h"], "--all"),
        (["mute", "--kind", "lost", "--for", "1h"], "agent_lost"),
        (["mute", "--all", "--for", "soon"], "write a duration"),
    ],
)
def test_a_slip_is_refused_in_one_line(database_url, arguments, cause):
    done = episoded(*arguments, url=database_url, check=False)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr
