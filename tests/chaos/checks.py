"""Compares the database with the producer's ledger. Each check gives its complaints, so none means a pass."""

from collections import Counter

from tests.chaos.ledger import PLANTS

LOST, DOUBLED, ALERTS, REBUILT = (
    "none lost",
    "none doubled",
    "exactly the planted alerts",
    "rebuilt rows equal",
)
_ALERTS = "select episode_id, kind, msg_type, consumer, message_count, state, alert_id from episoded.alerts"
_FAULTY_JOBS = """
select (m.payload ->> 'number')::int, v.episode_id, v.verdict
from episoded.verdicts v join episoded.messages m using (position) where v.verdict not in ('consumed', 'late')
"""
_UNKNOWN_IN_A_GAP = """
select (m.payload ->> 'number')::int from episoded.verdicts v join episoded.messages m using (position)
where v.verdict = 'unknown'
  and exists (select from episoded.gaps g where g.started_at <= v.deadline and g.ended_at >= m.sent_at)
"""


async def _count(db, query):
    counts = Counter()
    async with db.transaction():
        async for row in db.cursor(query, prefetch=20_000):
            counts[row[0]] += 1
    return counts


def _complain(what, found):
    return [f"{len(found):,} {what}, such as {sorted(found, key=repr)[:3]}"] if found else []


async def check_counts(db, ledger, gaps_allowed=False):
    logged = "select substr(sha256(body), 1, 12) from episoded.events where kind = 'message'"
    jobs = "select (payload ->> 'number')::int from episoded.messages where msg_type = 'job'"
    receipts = "select episode_id from episoded.consumptions"
    totals = "select episode_id from episoded.episodes, generate_series(1, message_count)"
    lost, doubled = [], []
    for what, query, sent in [
        ("bodies in the log", logged, ledger.bodies),
        ("jobs in `messages`", jobs, range(ledger.jobs)),
        ("episodes' receipts", receipts, ledger.receipts),
        ("episodes' totals", totals, ledger.messages),
    ]:
        found, expected = await _count(db, query), Counter(sent)
        lost += _complain(f"{what} fall short", expected - found)
        doubled += _complain(f"{what} are in excess", found - expected)
    # Nothing is deleted from the broker, so Kafka may leave no gap. STOMP leaves one for each lost connection.
    if not gaps_allowed:
        lost += _complain("gaps", [tuple(row) for row in await db.fetch("table episoded.gaps")])
    lost += _complain("rejects", [tuple(row) for row in await db.fetch("table episoded.rejects")])
    return {LOST: lost, DOUBLED: doubled}


async def false_alerts(db, ledger):
    """Those that are wrong whenever they are seen, even while the run goes on."""
    found, planted = await db.fetch(_ALERTS), ledger.alerts()
    return {tuple(row) for row in found if row["state"] != "open" or row["message_count"] > planted[row[:4]]}


async def excused_by_gaps(db, ledger):
    """The jobs whose receipt was withheld, and is rightly `unknown` because a gap may have hidden it."""
    unknown = {number for (number,) in await db.fetch(_UNKNOWN_IN_A_GAP)}
    return {number for number in unknown & ledger.planted.keys() if ledger.planted[number][1] == "unconsumed"}


async def check_alerts(db, ledger, seen_false=frozenset(), excused=frozenset()):
    alerts = await db.fetch(_ALERTS)
    counted = Counter({row[:4]: row["message_count"] for row in alerts})
    notices = Counter(map(tuple, await db.fetch("select alert_id, change from episoded_log.notices")))
    opened_once = Counter((row["alert_id"], "opened") for row in alerts)
    verdicts = {tuple(row) for row in await db.fetch(_FAULTY_JOBS)}
    planted = {
        (number, episode, "unknown" if number in excused else kind)
        for number, (episode, kind) in ledger.planted.items()
    }
    return {
        ALERTS: [
            *_complain("false alerts", seen_false | await false_alerts(db, ledger)),
            *_complain("alerts are missing or count too few", ledger.alerts(excused) - counted),
            *_complain("notices are in excess", notices - opened_once),
            *_complain("notices are missing", opened_once - notices),
            *_complain("verdicts differ from the planted faults", verdicts ^ planted),
            *_complain(
                "kinds of fault were never planted",
                PLANTS.keys() - {kind for _, kind in ledger.planted.values()},
            ),
        ]
    }


async def digests(db):
    """Of every row of every public view that is projected."""
    views = "select viewname from pg_views where schemaname = 'episoded' and viewname <> 'events'"
    digest = "select count(*), sum(hashtextextended(v::text, 0)) from episoded.{} v"
    return {view: tuple(await db.fetchrow(digest.format(view))) for (view,) in await db.fetch(views)}


def check_rebuilt(live, rebuilt):
    return {
        REBUILT: [
            f"`{view}` differs: {live[view][0]:,} rows live, {rebuilt[view][0]:,} rebuilt"
            for view in live
            if live[view] != rebuilt[view]
        ]
    }
