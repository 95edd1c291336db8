"""Whether the profile fits the traffic. One that does not raises no alert, which looks like good health."""

from typing import NamedTuple

from episoded.store.database import Pool

# After an upgrade, the view comes with the rebuild.
_HAS_VIEW = "select to_regclass('episoded_status.unchecked') is not null"
_ONLY_AFTER = "select set_config('episoded.unchecked_after', $1, true)"


class Unchecked(NamedTuple):
    problem: str
    detail: str


async def find_unchecked(pool: Pool, after: int = 0) -> list[Unchecked]:
    """Of the latest messages after a position. The first problem is often the cause of the others."""
    async with pool.acquire() as db, db.transaction():
        if not await db.fetchval(_HAS_VIEW):
            return []
        await db.execute(_ONLY_AFTER, str(after))
        rows = await db.fetch("table episoded_status.unchecked")
    return [Unchecked(row["problem"], row["detail"]) for row in rows]
