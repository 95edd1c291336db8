"""`python -m tests.store.formats` writes a small store of this version, which later versions must open.

Run it when a store format is new. A released format's dump is never written again. Its data is synthetic, and
the schema `expected` in it holds what the views showed at the time.
"""

import asyncio
import gzip
import json
import re
import subprocess
import tempfile
from pathlib import Path

from episoded.capture.databases import rows
from episoded.capture.registry.stored import Schema, put_schema
from episoded.consumption.alerts.operator_actions import Ack, Mute, Resend, as_event
from episoded.store.database import open_pool
from episoded.store.embedded.launcher import embedded_postgres, postgres_program
from episoded.store.events import Kind, encode_headers
from episoded.store.migration import REVISION, migrate
from tests.support.story import (
    Story,
    at,
    event,
    gap,
    group_change,
    member,
    message,
    receipt,
    record,
    watermark,
)

FASTMON, DATA = "fastmon-agent-me-3", "data-agent-me-2"
KEPT = {
    "events": "position, source, kind, received_at, destination, headers, body",
    "episodes": "episode_id, workflow, namespace, run_id, status, started_at, ended_at, message_count, open_alerts",
    "messages": "message_id, episode_id, msg_type, sender, sent_at, payload, position",
    "verdicts": "message_id, consumer, verdict",
    "alerts": "alert_id, episode_id, kind, msg_type, consumer, message_count, state, raised_at, "
    "acknowledged_at, acknowledged_by, acknowledged_reason",
    "gaps": "source, started_at, ended_at, reason",
    "rejects": "position",
    "logs": "episode_id, participant_id, logged_at, level, message",
}
# Remarks that name the machine's programs, and lines that only some versions of psql or PostgreSQL know.
_UNPORTABLE = re.compile(
    rb"^(-- Dumped |\\restrict |\\unrestrict |SET transaction_timeout ).*\n", re.MULTILINE
)


def _row(seconds, table, context=None, **columns):
    row = rows.make_row(table, columns, context)
    return rows.as_event(row, row.body(), rows.MONITOR, at(seconds), first_version=True)


def _notification(seconds, **headers):
    origin = json.dumps({"listening_since": at(0).isoformat(), "client_id": "episoded"})
    return event(seconds, b"", headers=json.dumps(headers), origin=origin)._replace(kind=Kind.NOTIFICATION)


async def _tell_every_kind_of_event(story):
    ours = {"execution_id": "stf_datataking-me-1"}
    files = [message(2 + n, "stf_gen", filename=f"{n}.stf", **ours) for n in range(3)]
    ready = message(6, "stf_ready", DATA, filename="0.stf", **ours)
    await story.begin()
    await story.tell(
        record(0, "agent_started", FASTMON),
        record(0, "agent_started", DATA),
        message(1, "run_imminent", **ours),
        *files,
        receipt(5, files[0], DATA),
        ready,
        event(7, b"\xff\0 unreadable", headers=encode_headers([("twice", b"\xff"), ("twice", None)])),
        event(8, None),
        _row(9, rows.EXECUTIONS, namespace="alpha", status="running", start_time=at(1).isoformat(), **ours),
        _row(9, rows.LOGS, ours, id=1, timestamp=at(8).isoformat(), instance_name=DATA, levelname="ERROR",
             message="no space left", extra_data=ours),
        group_change(10, "billing", (None, 3), readable=True, members=[member("billing-1", 10)]),
        _notification(11, _AMQ_NotifType="SESSION_CREATED", _AMQ_SessionName="1", _AMQ_Client_ID="tool"),
        watermark(60),
    )  # fmt: skip
    (alert_id,) = await story.column("select alert_id from alerts where consumer = 'data'")
    await story.tell(
        as_event(Ack(alert_id=alert_id, who="me", why="a full disk", message_count=2), at(61)),
        as_event(Mute(namespace="beta", kind=None, until=at(3600), who="me", why="tests"), at(62)),
        as_event(
            Resend(
                resend_id="1",
                number=1,
                message_id="m",
                episode_id=None,
                destination="/topic/main",
                outcome="refused",
                error="no",
                who="me",
                why="tests",
            ),
            at(62),
        ),
        receipt(63, ready, FASTMON),
        message(64, "end_run", **ours),
        gap(100, 110),
        watermark(120),
    )
    past = [message(n - 900, "stf_gen", execution_id="flow-me-0", run_id="6").body for n in range(2)]
    await story.import_(b"\n".join(past))
    await put_schema(
        story.pool, "id:1", Schema(format="AVRO", parts=['"string"']).model_dump_json().encode(), True
    )
    await story.tell()
    assert set(Kind) - set(await story.column("select kind from events")) == {Kind.SET_ASIDE}
    assert set(await story.column("select state from alerts")) == {"open", "resolved"}


async def _fill(url):
    async with open_pool(url) as pool:
        await migrate(pool, url)
        story = Story(pool)
        await story.projector.open()
        await _tell_every_kind_of_event(story)
        await pool.execute("create schema expected")
        for view, columns in KEPT.items():
            made = await pool.execute(
                f"create table expected.{view} as select {columns} from episoded.{view}"
            )
            assert made != "SELECT 0", f"nothing is in {view}"


def main():
    with tempfile.TemporaryDirectory() as folder, embedded_postgres(Path(folder)) as url:
        asyncio.run(_fill(url))
        options = ["--no-owner", "--no-privileges", "--rows-per-insert=100"]
        dump = subprocess.check_output([postgres_program("pg_dump", Path(folder)), *options, url])
    path = Path(__file__).with_name(f"{REVISION}.sql.gz")
    path.write_bytes(gzip.compress(_UNPORTABLE.sub(b"", dump), mtime=0))
    print(f"wrote {path.name}, {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
