"""Files as people have them. Each gives one episode, with each message at its own time."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from episoded.daemon.operations.file_import import import_files
from episoded.daemon.settings import Settings
from episoded.daemon.wiring import Store

TIMES = [datetime(2026, 3, 2, 9, tzinfo=UTC) + timedelta(seconds=n) for n in (0, 4, 60)]


def bare(written):
    def line(body, moment, _offset):
        return json.dumps(body | {"created_at": written(moment)})

    return line


def kcat(body, moment, offset):
    record = {"topic": "main", "partition": 0, "offset": offset, "tstype": "create", "broker": 1, "key": None}
    given = {"ts": int(moment.timestamp() * 1000), "headers": ["content-type", "application/json"]}
    return json.dumps(record | given | {"payload": json.dumps(body)})


def console(columns):
    def line(body, moment, offset):
        return columns.format(int(moment.timestamp() * 1000), offset) + json.dumps(body)

    return line


# The second item is how the file ends.
FILES = {
    "kcat": (kcat, ""),
    "console consumer": (
        console("CreateTime:{}\tPartition:0\tOffset:{}\tNO_HEADERS\tnull\t"),
        "Processed a total of 3 messages\n",
    ),
    "console consumer with a key": (
        console("LogAppendTime:{}\tk{}\t"),
        "^CProcessed a total of 3 messages\r\n",
    ),
    "microseconds": (bare(lambda moment: int(moment.timestamp()) * 10**6), ""),
    "nanoseconds as text": (bare(lambda moment: f"{moment.timestamp():.0f}000000000"), ""),
    "slashed dates": (bare(lambda moment: f"{moment:%Y/%m/%d %H:%M:%S}"), ""),
    "dates as in mail": (
        bare(lambda moment: f"{moment + timedelta(hours=1):%a, %d %b %Y %H:%M:%S} +0100"),
        "",
    ),
}


@pytest.mark.parametrize("name", FILES)
async def test_a_file_gives_one_episode_at_its_own_times(story, database_url, tmp_path, name):
    line, end = FILES[name]
    run = {"execution_id": "flow-1", "run_id": 13, "namespace": "n", "sender": "daq_simulator-agent-u-1"}
    bodies = [run | {"msg_type": msg_type} for msg_type in ("run_imminent", "start_run", "end_run")]
    path = tmp_path / "dump"
    path.write_text("".join(f"{each}\n" for each in map(line, bodies, TIMES, range(3))) + end)
    await import_files(Store(Settings(), database_url, story.pool, story.projector, None), [path])
    assert await story.rows("select episode_id, sent_at from messages order by 2") == [
        ("flow-1", moment) for moment in TIMES
    ]
    assert await story.rows("select reason from rejects") == []
