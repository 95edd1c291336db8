"""Feeds the recordings to a program through its commands, and compares the rows of its views with saved ones."""

import gzip
import hashlib
import json
import os
import subprocess
from collections import Counter, defaultdict
from pathlib import Path

import asyncpg

from episoded.daemon.demo.audited_run import audited_run
from tests.support.recordings import COUNTS, recording
from tests.support.source_databases import source_database

SAVED = Path(__file__).with_name("rows.json.gz")
# A larger group of rows is saved as hashes.
MAX_WHOLE_ROWS = 30
# Rules that the release lacked, and that fire on the recordings.
NEW_RULES = {"fewer-follow-ups"}
_COLUMNS = """
select table_name::text as view, array_agg(column_name::text order by ordinal_position) as names
from information_schema.columns where table_schema = 'episoded' and table_name <> 'events' group by table_name
"""


def _run(python, url, *arguments, **variables):
    done = subprocess.run(
        [python, "-m", "episoded.daemon", *map(str, arguments)],
        env=os.environ | {"EPISODED_DATABASE_URL": url} | variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr


async def bus_alone(python, url, _monitor_url):
    """Like every scenario, yields the name of each stage at which the views are to be read."""
    _run(python, url, "import", *map(recording, COUNTS))
    yield "bus"


async def monitor_then_bus(python, url, monitor_url):
    async with source_database(monitor_url) as monitor:
        # Recording b comes last, because its table of slices has an older layout.
        for letter in ("a", "a2", "c2", "e", "f", "d", "d2", "b"):
            await monitor.load(letter)
            _run(python, url, "backfill", EPISODED_MONITOR_URL=monitor_url, EPISODED_PANDA_URL=monitor_url)
    yield "monitor"
    _run(python, url, "import", *map(recording, COUNTS))
    yield "monitor and bus"


async def synthetic_panda_run(python, url, monitor_url):
    """No recording has PanDA's rows or the monitor's log lines, so the demo's run fills those views."""
    async with source_database(monitor_url) as monitor:
        await monitor.play(audited_run())
    _run(python, url, "backfill", EPISODED_MONITOR_URL=monitor_url, EPISODED_PANDA_URL=monitor_url)
    yield "synthetic PanDA run"


SCENARIOS = (bus_alone, monitor_then_bus, synthetic_panda_run)


def _text(value):
    return json.dumps(value, sort_keys=True)


def _hash(value, digits):
    return hashlib.sha256(_text(value).encode()).hexdigest()[:digits]


async def read_views(url, columns=None):
    """For each view, its columns and its sorted rows by episode. By default, all that the store has."""
    db = await asyncpg.connect(url, server_settings={"timezone": "UTC", "jit": "off"})
    try:
        columns = columns or {row["view"]: row["names"] for row in await db.fetch(_COLUMNS)}
        views = {}
        for view, names in sorted(columns.items()):
            query = f"select to_json(v)::text as json from (select {', '.join(names)} from episoded.{view}) v"
            by_episode = defaultdict(list)
            for row in sorted((json.loads(row["json"]) for row in await db.fetch(query)), key=_text):
                by_episode[row.get("episode_id") or "no episode"].append(row)
            views[view] = {"columns": names, "episodes": by_episode}
        return views
    finally:
        await db.close()


def describe(rows):
    """The rows themselves if they are few. Otherwise hashes that tell which columns and which rows differ."""
    if len(rows) <= MAX_WHOLE_ROWS:
        return {"rows": rows}
    return {"column_hashes": _column_hashes(rows), "row_hashes": [_hash(row, 6) for row in rows]}


def _column_hashes(rows):
    return {name: _hash(sorted(_text(row[name]) for row in rows), 16) for name in (rows[0] if rows else ())}


async def describe_views(url):
    return {
        name: view | {"episodes": {episode: describe(rows) for episode, rows in view["episodes"].items()}}
        for name, view in (await read_views(url)).items()
    }


def difference(saved, rows):
    """Says how `rows` differ from those that `saved` describes, or returns None."""
    if "rows" in saved:
        hashes, columns = [_hash(row, 6) for row in saved["rows"]], _column_hashes(saved["rows"])
    else:
        hashes, columns = saved["row_hashes"], saved["column_hashes"]
    expected, found = Counter(hashes), Counter(_hash(row, 6) for row in rows)
    found_columns = _column_hashes(rows)
    if (expected, columns) == (found, found_columns):
        return None
    if len(rows) == len(hashes):
        changed = [name for name in columns if columns[name] != found_columns[name]]
        lines = [f"other values in {', '.join(changed) or 'the same columns, in other combinations'}"]
    else:
        lines = [f"{len(rows)} rows instead of {len(hashes)}"]
    for label, candidates, only_here in (
        ("released", saved.get("rows", []), expected - found),
        ("now", rows, found - expected),
    ):
        lines += [f"  {label}: {_text(row)[:1500]}" for row in candidates if _hash(row, 6) in only_here][:2]
    return "\n".join(lines)


def without_new_findings(rows):
    """Findings are numbered by rank, and each adds a point to the score of its cause. Both are undone here."""
    points = Counter(row["cascades_from"] for row in rows if row["rule"] in NEW_RULES)
    kept = sorted((row for row in rows if row["rule"] not in NEW_RULES), key=lambda row: row["id"])
    ids = {row["id"]: number for number, row in enumerate(kept, 1)}
    return [
        row
        | {"id": ids[row["id"]], "cascades_from": ids.get(row["cascades_from"])}
        | {"priority_score": row["priority_score"] - points[row["id"]]}
        for row in kept
    ]


async def differences(saved_views, url):
    """Reads only the saved views and columns, so additions pass."""
    views = await read_views(url, {name: view["columns"] for name, view in saved_views.items()})
    found = []
    for name, saved in saved_views.items():
        before, now = saved["episodes"], views[name]["episodes"]
        for episode in sorted(before.keys() | now.keys()):
            rows = now.get(episode, [])
            rows = without_new_findings(rows) if name == "findings" else rows
            if text := difference(before.get(episode, describe([])), rows):
                found.append(f"view {name}, {episode}: {text}")
    return found


def save(stages):
    SAVED.write_bytes(gzip.compress(json.dumps(stages, indent=0, sort_keys=True).encode(), mtime=0))


def load():
    return json.loads(gzip.decompress(SAVED.read_bytes()))
