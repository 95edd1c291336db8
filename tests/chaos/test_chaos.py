"""A short run, and proof that each of its checks can fail."""

import random
from collections import Counter

import pytest

from episoded.store.database import open_pool
from tests.chaos import checks, strikes
from tests.chaos.__main__ import RUNS
from tests.chaos.buses import BUSES, ArtemisBus, ClusterBus, KafkaBus
from tests.chaos.run import Options, Run
from tests.support.database import run
from tests.support.own_postgres import own_postgres

STOPS = [(target, how) for target in ("database", "broker", "daemon") for how in ("kill", "freeze")]
SHORT = Options(messages=1500, faults=6, seed=3, longest=2.5, deadline=3, session_seconds=2, kinds=STOPS)
PASSED = {checks.LOST: [], checks.DOUBLED: [], checks.REBUILT: [], checks.ALERTS: []}


@pytest.fixture(scope="module")
def finished(kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chaos")
    with own_postgres(folder) as postgres:
        short = Run(SHORT, KafkaBus(kafka), postgres, folder)
        try:
            complaints = run(short.complaints())
        finally:
            kafka.start()
            kafka.thaw()
        yield postgres, short.ledger, complaints


@pytest.mark.timeout(400)
@pytest.mark.slow
def test_kills_and_freezes_lose_nothing_double_nothing_and_raise_only_the_planted_alerts(finished):
    _, ledger, complaints = finished
    assert complaints == PASSED
    assert ledger.jobs == SHORT.messages


A_JOB = "(select min(position) from messages where msg_type = 'job' and episode_id = 'batch-0')"
AN_ALERT = "alert_id = (select min(alert_id) from alerts)"
DAMAGE = {
    "an event is gone": (
        f"set local episoded.archiving = on; delete from episoded_log.events where position = {A_JOB}",
        checks.LOST,
    ),
    "a message is gone": (f"delete from messages where position = {A_JOB}", checks.LOST),
    "a receipt is gone": (f"delete from receipts where message = {A_JOB}", checks.LOST),
    "an event is doubled": (
        "insert into episoded_log.events (received_at, key, source, kind, body) "
        f"select received_at, 'again', source, kind, body from episoded_log.events where position = {A_JOB}",
        checks.DOUBLED,
    ),
    "a message is counted twice": ("update episodes set message_count = message_count + 1", checks.DOUBLED),
    "an alert is missing": (f"delete from alerts where {AN_ALERT}", checks.ALERTS),
    "an alert counts too many": (f"update alerts set message_count = 999 where {AN_ALERT}", checks.ALERTS),
    "a false alert came and went": (
        "insert into alerts (alert_id, episode_id, kind, message_count, fault_count, live, raised_at, resolved_at, "
        "renewed_position, reopened_position) values ('x', 'batch-0', 'unconsumed', 1, 1, true, now(), now(), 1, 1); "
        "insert into episoded_log.notices values (1, 'x', 'opened')",
        checks.ALERTS,
    ),
    "somebody was told twice": (
        f"insert into episoded_log.notices select 1, alert_id, 'opened' from alerts where {AN_ALERT}",
        checks.ALERTS,
    ),
    "a verdict is left open": (
        f"update obligations set verdict = 'unknown' where message = {A_JOB}",
        checks.ALERTS,
    ),
    "a row differs": (f"update messages set sender = 'other' where position = {A_JOB}", checks.REBUILT),
}


@pytest.mark.timeout(400)
@pytest.mark.parametrize(("damage", "check"), DAMAGE.values(), ids=DAMAGE)
@pytest.mark.slow
async def test_each_check_notices_its_kind_of_damage(finished, damage, check):
    postgres, ledger, _ = finished
    async with open_pool(postgres.url) as pool, pool.acquire() as db:
        whole = await checks.digests(db) if check == checks.REBUILT else None
        await db.transaction().start()
        await db.execute(damage)
        if check == checks.REBUILT:
            found = checks.check_rebuilt(whole, await checks.digests(db))
        else:
            found = await (checks.check_alerts if check == checks.ALERTS else checks.check_counts)(db, ledger)
        await db.execute("rollback")
    assert found[check]


def short_run(bus, folder, kinds, shape):
    options = Options(
        messages=3000, faults=len(kinds), longest=6, session_seconds=3, shape=shape, kinds=kinds
    )
    with bus.broker_type(folder / "broker") as broker, own_postgres(folder) as postgres:
        short = Run(options, bus(broker), postgres, folder)
        assert run(short.complaints()) == PASSED
    return short.notes


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_killing_a_leader_and_the_coordinator_of_three_kafka_nodes_loses_nothing_and_accuses_nobody(tmp_path):
    notes = short_run(ClusterBus, tmp_path, [("leader", "kill"), ("coordinator", "kill")], "interleaved")
    assert sum("took over" in note for note in notes) == 2


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_strikes_on_artemis_lose_nothing_and_accuse_nobody(tmp_path):
    short_run(ArtemisBus, tmp_path, [("broker", "kill"), ("daemon", "kill"), ("database", "kill")], "tiny")


def test_a_seed_fixes_the_strikes_and_the_full_runs_have_fifty_or_more_and_every_kind():
    full, total = Options(), 0
    for bus, _ in RUNS:
        kinds = strikes.kinds_for(BUSES[bus])
        first, again, other = (
            strikes.plan(random.Random(seed), kinds, full.faults, full.longest, 2) for seed in (1, 1, 2)
        )
        assert first == again != other
        struck = Counter(strike[:2] for round_ in first for strike in round_)
        assert struck.keys() == set(kinds)
        total += struck.total()
    assert total >= 50
