"""The gauges of the view `agents`."""

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.metrics_core import Metric

from episoded.store.database import Pool

# Agents may take a new name at each start, so those that are long gone are left out to bound the series.
_AGENTS = """
select agent, coalesce(namespace, '') as namespace, kind,
       case when state <> 'unknown' then (state = 'up')::int end as up,
       backlog, greatest(0, extract(epoch from now() - oldest_pending_at)) as oldest_pending_seconds
from episoded.agents where live and (state in ('up', 'disconnected') or backlog > 0 or since > now() - interval '1 day')
"""
_LABELS = ["agent", "namespace", "kind"]
_SUMMARIES = {
    "up": "Whether the agent is up and on the bus. Absent where that is unknown.",
    "backlog": "The messages that wait for an agent of its kind.",
    "oldest_pending_seconds": "How long the oldest of those has waited.",
}


async def agent_gauges(pool: Pool) -> list[Metric]:
    agents = await pool.fetch(_AGENTS)
    families: list[Metric] = []
    for column, summary in _SUMMARIES.items():
        family = GaugeMetricFamily(f"episoded_agent_{column}", summary, labels=_LABELS)
        for row in agents:
            if row[column] is not None:
                family.add_metric([row[label] for label in _LABELS], float(row[column]))
        families.append(family)
    return families
