"""What we failed to see, or have yet to see, is never held against an agent."""

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from tests.support.brokers import unique
from tests.support.workload import receipt

VERDICTS = "select verdict from verdicts join messages using (position) order by (payload ->> 'number')::int"


@pytest.mark.slow
async def test_verdicts_are_unknown_where_retention_took_the_receipts(site, kafka):
    daemon = await site.serve(within=1)
    assert daemon.stop() == 0
    jobs = await site.send_jobs(range(6))
    await site.publish(site.records, map(receipt, jobs))
    async with kafka.admin() as admin:
        await admin.delete_records({TopicPartition(site.records, n): RecordsToDelete(1) for n in range(3)})

    await site.serve(within=1)
    await site.shows(VERDICTS, [("unknown",)] * 3 + [("consumed",)] * 3)
    await site.shows(
        "select source, ended_at is not null, reason like '%dropped offsets%' from gaps",
        [("kafka", True, True)],
    )
    assert await site.rows(
        "select distinct reason like '%was blind%' from verdicts where verdict = 'unknown'"
    ) == [(True,)]
    assert await site.rows("table alerts") == []

    await site.send_jobs([6])
    await site.shows("select kind, message_count from alerts", [("unconsumed", 1)])


async def test_lag_on_the_records_topic_past_a_deadline_raises_no_alert(site, kafka):
    await site.serve(within=1)
    async with kafka.producer(transactional_id=unique("blocker")) as blocker:
        # Nobody reads past an open transaction, so we lag on this topic and no other.
        await blocker.begin_transaction()
        for partition in range(3):
            await blocker.send_and_wait(site.records, b"aborted", partition=partition)
        await site.send_jobs(range(6), receipts=True)
        await site.shows_jobs(6)
        await site.shows("select overdue_seconds > 2 from episoded_status.projector", [(True,)])
        assert await site.rows(VERDICTS) == [("pending",)] * 6
        await blocker.abort_transaction()

    await site.shows("select count(*) from verdicts where verdict in ('consumed', 'late')", [(6,)])
    await site.send_jobs([6], receipts=False)
    await site.shows(f"{VERDICTS} offset 6", [("unconsumed",)])
    assert await site.rows("select state, message_count from alerts") == [("open", 1)]
    assert await site.rows("select change from episoded_log.notices") == [("opened",)]
