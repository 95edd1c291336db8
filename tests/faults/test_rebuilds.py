"""Rebuilds and upgrades, with users and daemons at work."""

import asyncio
import itertools
import os

import pytest

from episoded.daemon.wiring import projections
from episoded.store import log
from episoded.store.projector.projector import Projector
from episoded.store.projector.schemas import rebuild_schema_exists
from tests.support.brokers import unique
from tests.support.daemon import PROGRAM, episoded
from tests.support.recordings import recording
from tests.support.story import Story, snapshot
from tests.support.waiting import until

TOTALS = """
select (select count(*) from episoded.messages), (select count(*) from episoded.verdicts),
       (select sum(message_count) from episoded.episodes)
"""
NOTICES = "select change from episoded_log.notices where change in ('opened', 'resolved') order by position"
URL = "EPISODED_DATABASE_URL"
NEWER_PROJECTION = "update episoded_state.checkpoints set version = version + 1"
NEWER_FORMAT = "update episoded_log.alembic_version set version_num = '9999'"


@pytest.fixture
async def filled(site):
    await Story(site.pool).import_(recording("a"))
    return site


async def test_during_a_rebuild_the_views_stay_live_and_a_long_reader_only_delays_the_switch(site):
    await site.serve(within=1)
    await site.send_jobs(range(600), receipts=True)
    await site.shows("select count(*) from verdicts where verdict in ('consumed', 'late')", [(600,)])
    await site.shows("select from alerts where state = 'open'", [])
    notices_before, seen = await site.rows(NOTICES), set()

    async def keep_reading():
        while True:
            seen.update(await site.rows(TOTALS))

    reading = asyncio.create_task(keep_reading())
    async with site.holding("set transaction isolation level repeatable read") as user:
        await user.execute(
            "declare long cursor for select from episoded.messages join episoded.verdicts using (position)"
        )
        assert await user.execute("move 10 in long") == "MOVE 10"
        rebuilding = asyncio.create_task(asyncio.to_thread(episoded, "rebuild", url=site.url))
        await until(lambda: rebuild_schema_exists(site.pool))
        await site.shows("select count(*) from episoded_rebuild.messages", [(600,)])
        await site.send_jobs(range(600, 900))
        await site.shows("select message_count from alerts where state = 'open'", [(300,)])
        assert "rebuild" in (await asyncio.to_thread(episoded, "status", url=site.url, check=False)).stdout
        assert not rebuilding.done()
        assert await user.execute("move all in long") == "MOVE 590"
    await rebuilding
    assert not await rebuild_schema_exists(site.pool)
    await site.send_jobs(range(900, 910))
    await site.shows("select message_count from alerts where state = 'open'", [(310,)])
    assert not reading.done()
    reading.cancel()
    assert all(messages == verdicts == counted >= 600 for messages, verdicts, counted in seen)
    assert await site.rows(NOTICES) == [*notices_before, ("opened",)]


async def stop_a_rebuild(site, pages):
    """After that many pages of ten events, as a kill would."""
    projector, done = Projector(site.pool, projections, page_size=10), itertools.count(1)

    def progress(_position, _target):
        if next(done) == pages:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        await projector.rebuild(progress)


async def test_a_rebuild_that_is_killed_leaves_the_live_rows_untouched(filled):
    await filled.pool.execute("update episoded_state.messages set msg_type = 'spoilt'")
    before = await snapshot(filled.pool)
    async with filled.holding("select from episoded.messages"):
        process = await asyncio.create_subprocess_exec(
            *PROGRAM, "rebuild", env=os.environ | {URL: filled.url}
        )
        await until(lambda: rebuild_schema_exists(filled.pool))
        await filled.shows("select count(*) from episoded_rebuild.messages", [(48,)])
        process.kill()
        await process.wait()
    assert await snapshot(filled.pool) == before
    await until(lambda: "interrupted" in episoded("status", url=filled.url, check=False).stdout)
    assert "resuming" in episoded("rebuild", url=filled.url).stderr
    assert await filled.rows("select from messages where msg_type = 'spoilt'") == []


async def test_a_stopped_rebuild_goes_on_from_its_last_page(filled):
    right, reached = await snapshot(filled.pool), []
    await stop_a_rebuild(filled, pages=2)
    await Projector(filled.pool, projections, page_size=10).rebuild(
        lambda position, _: reached.append(position)
    )
    assert reached == [30, 40, 50]
    assert await snapshot(filled.pool) == right


@pytest.mark.slow
async def test_a_stopped_rebuild_begins_again_once_history_has_changed(filled, tmp_path):
    await Story(filled.pool).import_(recording("d"))
    await stop_a_rebuild(filled, pages=3)
    (profile := tmp_path / "other.toml").write_text('extends = "swf"\n[fields]\nmsg_type = "state"')
    episoded("rebuild", "--profile", profile, url=filled.url)
    assert await filled.rows("select from messages where msg_type = 'stf_gen'") == []

    await stop_a_rebuild(filled, pages=3)
    episoded("archive", "--before", "2100-01-01", "-o", tmp_path, url=filled.url)
    assert await filled.rows("select from messages") == []


async def test_a_users_view_on_a_private_table_follows_it_or_is_kept_with_a_warning(filled):
    await filled.pool.execute("""
        alter table episoded_state.rejects add column note text;
        create view public.types as select distinct msg_type from episoded_state.messages;
        create view public.notes as select note from episoded_state.rejects;
        update episoded_state.messages set msg_type = 'spoilt'""")
    warning = episoded("rebuild", url=filled.url).stderr
    assert ("public.notes" in warning, "public.types" in warning) == (True, False)
    assert ("stf_gen",) in await filled.rows("table public.types")
    assert await filled.rows("table public.notes") == []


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


@pytest.mark.slow
async def test_a_running_daemon_leaves_once_a_newer_one_has_projected(site):
    daemon = await site.serve()
    await site.shows("select lag from episoded_status.projector", [(0,)])
    await site.pool.execute(NEWER_PROJECTION)
    assert await asyncio.to_thread(daemon.process.wait, 30) == 2
    assert daemon.output().endswith("upgrade episoded\n")
