"""What some work costs PostgreSQL, in counts that do not depend on the machine's load."""

from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass

_TOTALS = """
select sum(heap_blks_hit + heap_blks_read + coalesce(idx_blks_hit + idx_blks_read, 0))::bigint,
       sum(seq_tup_read + coalesce((select sum(idx_tup_read) from pg_stat_user_indexes i where i.relid = t.relid), 0))
           ::bigint
from pg_statio_user_tables t join pg_stat_user_tables using (relid, relname)
where $1::text[] is null or relname = any($1)
"""


@dataclass
class Cost:
    buffers: int = 0
    rows: int = 0
    """Those that scans of tables and of indexes gave."""


@asynccontextmanager
async def cost_of(pool, tables=None):
    """In some tables, or in all, filled in when the block ends. Nothing else may use the database meanwhile."""
    cost, (buffers, rows) = Cost(), await _totals(pool, tables)
    yield cost
    buffers_after, rows_after = await _totals(pool, tables)
    cost.buffers, cost.rows = buffers_after - buffers, rows_after - rows


async def _totals(pool, tables):
    """Each connection keeps its counts to itself for a while, unless it is told to hand them in."""
    async with AsyncExitStack() as held:
        for _ in range(pool.get_size()):
            db = await held.enter_async_context(pool.acquire())
            await db.execute("select pg_stat_force_next_flush()")
    return await pool.fetchrow(_TOTALS, tables)
