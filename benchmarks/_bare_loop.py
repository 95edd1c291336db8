"""The least that an import in Python could cost: parse, hash and COPY, with no rule, no check and no lookup."""

import itertools
from datetime import datetime
from hashlib import blake2b, sha256
from pathlib import Path

import asyncpg
import orjson

from benchmarks._rig import Stopwatch

_TABLES = """
create table public.log (
    position bigint primary key, key bytea unique, received_at timestamptz, destination text, headers text, body bytea);
create table public.messages (
    position bigint primary key, message_id text, digest bytea, run_id text, sent_at timestamptz,
    msg_type text, sender text, file_name text);
create index on public.messages (message_id);
create index on public.messages (digest);
create index on public.messages (run_id, sent_at);
create table public.verdicts (position bigint primary key, match_key bytea, received_at timestamptz, verdict text);
create index on public.verdicts (match_key);
"""
_BATCH = 5_000


async def bare_loop(url: str, path: Path) -> float:
    """Messages a second. Each gives a row in each of three tables, which have 2, 4 and 2 indexes."""
    db = await asyncpg.connect(url)
    await db.execute(_TABLES)
    watch, position = Stopwatch(), 0
    with path.open("rb") as file:
        lines = enumerate(file, start=1)
        while batch := list(itertools.islice(lines, _BATCH)):
            log, messages, verdicts = [], [], []
            for position, line in batch:
                frame = orjson.loads(line)
                body, headers = frame["body"].encode(), orjson.dumps(frame["headers"])
                fields, at = orjson.loads(body), datetime.fromisoformat(frame["received_at"])
                key, digest = sha256(headers + body).digest()[:16], sha256(body).digest()
                content = blake2b(orjson.dumps(fields, option=orjson.OPT_SORT_KEYS), digest_size=16)
                names = fields["msg_type"], fields.get("sender"), fields.get("filename")
                log.append((position, key, at, frame["destination"], headers.decode(), body))
                messages.append((position, content.hexdigest(), digest, fields.get("run_id"), at, *names))
                verdicts.append((position, content.digest(), at, "pending"))
            async with db.transaction():
                for table, rows in {"log": log, "messages": messages, "verdicts": verdicts}.items():
                    await db.copy_records_to_table(table, records=rows, schema_name="public")
    rate = watch.rate(position)
    await db.close()
    return rate
