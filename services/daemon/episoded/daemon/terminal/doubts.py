"""What `alerts --check` cannot vouch for: the lack of an alert shows nothing where we could not see."""

from collections.abc import AsyncIterator

from episoded.consumption.account_report import GAP_TOUCHES_EPISODE, CaptureGap, Unknown
from episoded.daemon.operations.unchecked import find_unchecked
from episoded.daemon.terminal.output import printable
from episoded.store.database import Pool

_MOST_ROWS = 10
_IN_NAMESPACE = "($1::text is null or namespace = $1)"
_NEWEST = f"desc limit {_MOST_ROWS}"
# Where no verdict is unknown, only the account says what is wrong with a count.
_UNVERIFIED = f"""
select episode_id, total, coalesce((
    select string_agg(distinct reason, '; ') from episoded.accounts a where a.episode_id = e.episode_id
), integrity_reason) as reason
from (select episode_id, integrity_reason, started_at, count(*) over () as total from episoded.episodes
      where integrity = 'unverified' and {_IN_NAMESPACE} order by started_at {_NEWEST}) e
order by started_at desc
"""
_UNKNOWN = f"""
select v.episode_id, v.msg_type, consumer, reason, count(*) as messages, count(*) over () as total
from episoded.verdicts v join episoded.messages m using (position) where verdict = 'unknown' and {_IN_NAMESPACE}
group by 1, 2, 3, 4 order by max(position) {_NEWEST}
"""
# A whole run may have passed unseen in a gap, so one that touches no episode counts for every namespace.
_TOUCHED = f"select from episoded.episodes e where {GAP_TOUCHES_EPISODE}"
_GAPS = f"""
select g.*, count(*) over () as total from episoded.gaps g
where ended_at is null or exists ({_TOUCHED} and {_IN_NAMESPACE}) or not exists ({_TOUCHED})
order by started_at {_NEWEST}
"""


async def describe_doubts(pool: Pool, namespace: str | None) -> AsyncIterator[str]:
    """Lines about traffic that no rule checks, and the newest unverified episodes, `unknown` verdicts and gaps."""
    for each in (await find_unchecked(pool))[:1]:
        yield f"Unchecked: {each.detail}"
    for query, what, view in (
        (_UNVERIFIED, "unverified episodes", "episodes"),
        (_UNKNOWN, "groups of unknown verdicts", "verdicts"),
        (_GAPS, "gaps", "gaps"),
    ):
        rows = await pool.fetch(query, namespace)
        for row in rows:
            if query is _UNVERIFIED:
                yield printable(": ".join(filter(None, ("Unverified", row["episode_id"], row["reason"]))))
            elif query is _UNKNOWN:
                yield f"{Unknown(**row).describe(printable)} (in {printable(row['episode_id'] or 'no episode')})"
            else:
                yield CaptureGap(**row).describe(printable)
        if rows and (more := rows[0]["total"] - len(rows)):
            yield f"… and {more:,} older {what}; see the view {view}"
