"""Rebuilds and upgrades, with users and daemons at work."""

import asyncio

import pytest

from episoded.store import log
from tests.faults.site import HOLD_COMMITS, held_up_by
from tests.support.brokers import unique
from tests.support.daemon import episoded
from tests.support.recordings import recording
from tests.support.story import Story, snapshot

TOTALS = """
select (select count(*) from episoded.messages), (select count(*) from episoded.verdicts),
       (select sum(message_count) from episoded.episodes)
"""
NEWER_PROJECTION = "update episoded_state.checkpoints set version = version + 1"
NEWER_FORMAT = "update episoded_log.alembic_version set version_num = '9999'"


@pytest.fixture
async def filled(site):
    await Story(site.pool).import_(recording("a"))
    return site


async def test_during_a_rebuild_readers_see_whole_data_and_capture_goes_on(site):
    await site.serve()
    await site.send_jobs(range(600), receipts=True)
    await site.shows("select count(*) from verdicts where verdict = 'consumed'", [(600,)])
    seen = set()

    async def keep_reading():
        while True:
            seen.update(await site.rows(TOTALS))

    async with site.holding("set transaction isolation level repeatable read") as user:
        await user.execute(
            "declare long cursor for select from episoded.messages join episoded.verdicts using (position)"
        )
        assert await user.execute("move 10 in long") == "MOVE 10"
        reading = asyncio.create_task(keep_reading())
        async with site.holding(HOLD_COMMITS) as holder:
            rebuilding = asyncio.create_task(asyncio.to_thread(episoded, "rebuild", url=site.url))
            await held_up_by(holder)
            await site.send_jobs(range(600, 900))
            await site.shows("select count(*) from events where kind = 'message'", [(1500,)])
            assert seen == {(600, 600, 600)}
        await rebuilding
        await site.shows_jobs(900)
        assert not reading.done()
        reading.cancel()
        assert all(messages == verdicts == counted >= 600 for messages, verdicts, counted in seen)
        assert await user.execute("move all in long") == "MOVE 590"
        assert tuple(await user.fetchrow(TOTALS)) == (600, 600, 600)


async def test_grants_and_users_own_views_survive_a_rebuild(filled):
    role = unique("analyst").replace("-", "_")
    await filled.pool.execute(f"""
        create role {role}; create schema {role} authorization {role};
        grant usage on schema episoded to {role}; grant select on episoded.messages to {role};
        create view episoded.busiest as select sender, count(*) from episoded.messages group by 1;
        set role {role};
        create view {role}.types as select msg_type, count(*) from episoded.messages group by 1 order by 1;
        reset role""")

    async def what_the_user_sees():
        async with filled.holding(f"set role {role}") as user:
            return await user.fetch(f"table {role}.types"), await filled.rows("table busiest order by 1")

    before = await what_the_user_sees()
    await filled.pool.execute("update episoded_state.messages set msg_type = 'spoilt'")
    episoded("rebuild", url=filled.url)
    assert await what_the_user_sees() == before
    assert all(before)


async def test_a_daemon_with_a_newer_projection_rebuilds_by_itself_and_once(filled):
    right = await snapshot(filled.pool)
    await filled.pool.execute(
        "update episoded_state.checkpoints set version = version - 1; "
        "update episoded_state.messages set msg_type = 'as the old version read it'"
    )
    daemons = await filled.serve(2)
    await filled.shows("select from messages where msg_type like 'as the old%'", [])
    assert await snapshot(filled.pool) == right
    await filled.send_jobs(range(3))
    await filled.shows_jobs(3)
    assert sum(daemon.output().count("rebuilding") for daemon in daemons) == 1


@pytest.mark.parametrize("upgrade", [NEWER_FORMAT, NEWER_PROJECTION], ids=["format", "projection"])
async def test_an_older_program_refuses_a_newer_database_before_it_appends(filled, upgrade):
    await filled.pool.execute(upgrade)
    head, variables = await log.head(filled.pool), filled.variables()
    commands = [
        ("serve", "--port", 0, "--role", "capture"),
        ("import", recording("f")),
        ("rebuild", "--profile", "swf"),
    ]
    runs = [
        asyncio.to_thread(episoded, *command, url=filled.url, env=variables, check=False, timeout=30)
        for command in commands
    ]
    for refused in await asyncio.gather(*runs):
        assert (refused.returncode, refused.stdout) == (2, "")
        (line,) = refused.stderr.splitlines()
        assert "newer" in line
        assert line.endswith("upgrade episoded")
    assert await log.head(filled.pool) == head


async def test_a_running_daemon_leaves_once_a_newer_one_has_projected(site):
    daemon = await site.serve()
    await site.shows("select lag from episoded_status.projector", [(0,)])
    await site.pool.execute(NEWER_PROJECTION)
    assert await asyncio.to_thread(daemon.process.wait, 30) == 2
    assert daemon.output().endswith("upgrade episoded\n")
