"""Each trial on the real testbed gives what its ledger says."""

import json
import os
import re
from pathlib import Path

import pytest

from episoded.capture.databases import rows
from tests.support.story import snapshot

ORIGINALS = os.environ.get("EPISODED_TEST_TRIALS")
FOLDER = Path(ORIGINALS or Path(__file__).parent)
TRUTH = json.loads((FOLDER / "truth.json").read_text())
_MISSING = """
select generate_series(sequence, last_sequence) from missing_messages join alerts a using (alert_id)
where a.episode_id = $1 and state = 'open'
"""
_ACCUSED = """
select coalesce(m.payload ->> 'stf_filename', m.payload ->> 'filename'), exists (
    select from alerts a where (a.episode_id, a.kind, a.msg_type, a.consumer, a.state)
                             = (m.episode_id, v.verdict, m.msg_type, v.consumer, 'open'))
from verdicts v join messages m using (message_id) where m.episode_id = $1 and v.verdict in ('unconsumed', 'failed')
"""


def log_line_of_rest_403():
    columns = {
        "id": 1,
        "instance_name": "data-agent-operator-20",
        "levelname": "ERROR",
        "message": "PATCH http://127.0.0.1:42919/api/stf-files/1/ answered 403",
        "timestamp": "2026-12-26T08:56:47.9+00:00",
    }
    line = {
        "received_at": columns["timestamp"],
        "source": rows.MONITOR,
        "kind": "row",
        "destination": rows.LOGS,
    }
    return json.dumps(
        line | {"headers": {}, "body": rows.make_row(rows.LOGS, columns).body().decode()}
    ).encode()


@pytest.mark.parametrize("name", TRUTH)
async def test_a_trial_agrees_with_its_ledger(story, name):
    truth = TRUTH[name]
    needs_log_line = name.startswith("rest-403-plain") and not ORIGINALS
    await story.import_(FOLDER / name, *([log_line_of_rest_403()] if needs_log_line else []))
    ((episode, integrity),) = await story.rows(
        "select episode_id, integrity from episodes where run_id = $1", truth["run"]
    )

    accused = await story.rows(_ACCUSED, episode)
    assert all(has_alert for _, has_alert in accused)
    flagged = {int(filename.split(".")[2]) for filename, _ in accused} | set(
        await story.column(_MISSING, episode)
    )
    assert flagged - set(truth["either"]) == set(truth["lost"])
    assert integrity == "lossy" or not truth["lost"]

    if truth["innocent"]:
        named = await story.column("select consumer from alerts where consumer is not null")
        assert not [kind for kind in named if re.fullmatch(truth["innocent"], kind)]

    findings = await story.rows(
        "select title, severity from findings where episode_id = $1 order by id", episode
    )
    if truth["cause"]:
        assert re.search(truth["cause"], findings[0][0]), findings
    if name.startswith("healthy"):
        assert (integrity, {severity for _, severity in findings} - {"low"}) == ("intact", set())
    if name.startswith(("rest-403", "broker-restart")):
        assert not [title for title, _ in findings if "was up" in title]

    live = await snapshot(story.pool)
    await story.projector.rebuild()
    assert await snapshot(story.pool) == live
