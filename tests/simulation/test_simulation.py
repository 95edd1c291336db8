"""The real projector, told simulated runs as live events, agrees with the simulation's ledger."""

import itertools
from collections import Counter
from random import Random

import pytest

from episoded.capture.databases import rows
from episoded.capture.databases.watch_list import BrokerGap
from episoded.daemon.operations.watch_list import ProjectedWatchList
from episoded.store.events import Kind, note
from tests.simulation.faults import NEVER, draw_site
from tests.simulation.flow import Fate, play_run
from tests.simulation.recording import SOURCE, execution_id, gaps, record_run, record_site
from tests.support.story import at, snapshot

RUNS_IN_A_ROUND, ROUND_SECONDS = 20, 2000
_TICKS = (*range(10, 120, 10), *range(120, 300, 30), *range(300, 1900, 150))
_ACCUSED = """
select m.episode_id, m.msg_type,
       coalesce(m.payload ->> 'tf_filename', m.payload ->> 'filename')
from verdicts v join messages m using (message_id) where v.verdict in ('unconsumed', 'failed')
"""
_MISSING = "select episode_id, msg_type, generate_series(sequence, last_sequence) from missing_messages"


async def play_round(story, random, site, numbers, names):
    runs = [play_run(random, site, next(numbers), names) for _ in range(RUNS_IN_A_ROUND)]
    events = [event for run in runs for event in record_run(run)]
    events += record_site(site, [site.start + tick for tick in _TICKS])
    # The monitor's watermark carries an earlier time than that of its poll, so it follows the rows of that poll.
    events.sort(
        key=lambda one: one.received_at.timestamp() + 2.5 * (one[:2] == (rows.MONITOR, Kind.WATERMARK))
    )
    cuts = sorted(at(site.start + random.uniform(0, limit)) for limit in (30, 60, 100, 100, 200, 700))
    for cut in [*cuts, at(site.start + ROUND_SECONDS)]:
        count = next((index for index, one in enumerate(events) if one.received_at > cut), len(events))
        await story.tell(*events[:count])
        events = events[count:]
        await heal_gaps(story, site, runs, cut)
    return runs


async def heal_gaps(story, site, runs, now):
    """As the monitor source does: if the monitor stored messages in a gap, the real check decides."""
    for period, reason in gaps(site) if site.has_monitor else ():
        stored = any(one.reached_bus and one.at in period for run in runs for one in run.messages)
        gap = BrokerGap(SOURCE, at(period.start), at(period.end), reason)
        is_due = stored and gap in await ProjectedWatchList().unhealed_gaps(story.pool, now)
        if is_due and (await ProjectedWatchList().check_copy(story.pool, gap, 0)).complete:
            await story.tell(note(rows.MONITOR, Kind.GAP, now, **gap._asdict(), healed=True))


async def simulate(story, seed, rounds):
    """Returns what contradicts the ledger, and figures."""
    random, numbers, names, runs = Random(seed), itertools.count(100_001), itertools.count(1), []
    await story.begin(sources=[SOURCE])
    for number in range(rounds):
        site = draw_site(random, 100 + number * ROUND_SECONDS, has_monitor=seed % 4 != 0)
        runs += await play_round(story, random, site, numbers, names)
    assert await story.rows("table rejects") == []
    accused, missing = set(await story.rows(_ACCUSED)), set(await story.rows(_MISSING))
    integrity = dict(await story.rows("select episode_id, integrity from episodes"))
    alerted = set(await story.column("select episode_id from alerts where state = 'open'"))
    assert integrity.keys() == set(map(execution_id, runs))

    wrong, figures = [], Counter()
    for run in runs:
        episode = execution_id(run)
        is_calm = not run.faults and run.site.broker_down == run.site.recorder_down == NEVER
        problems = [
            f"{one.msg_type} of {one.file} is accused"
            for one in run.messages
            if (one.fate is Fate.DONE and (episode, one.msg_type, one.file) in accused)
            or (one.fate is not Fate.LOST and (episode, one.msg_type, one.fields.get("sequence")) in missing)
        ]
        if run.is_lossy and integrity[episode] == "intact":
            problems.append("it is lossy, but reads intact")
        if integrity[episode] == "pending" or (
            is_calm and (integrity[episode] != "intact" or episode in alerted)
        ):
            problems.append(
                f"it reads {integrity[episode]}, {'with' if episode in alerted else 'with no'} alert"
            )
        wrong += [
            f"seed {seed}, run {run.number}, {sorted(run.faults)}, {run.site}: {text}" for text in problems
        ]
        fates = Counter(message.fate for message in run.messages)
        truth = "lossy" if run.is_lossy else "partial" if fates[Fate.PARTIAL] else "whole"
        figures.update(
            {"runs": 1, f"{truth} runs read {integrity[episode]}": 1, "healthy messages": fates[Fate.DONE]}
        )

    live = await snapshot(story.pool)
    await story.projector.rebuild()
    rebuilt = await snapshot(story.pool)
    for view in live:
        if differing := set(live[view]) ^ set(rebuilt[view]) or len(live[view]) != len(rebuilt[view]):
            wrong.append(f"seed {seed}: a rebuild changes {view}: {differing}"[:3000])
    return wrong, figures


async def test_a_few_runs_agree_with_the_ledger(story):
    wrong, figures = await simulate(story, seed=1, rounds=2)
    assert not wrong, "\n".join(wrong)
    assert figures["lossy runs read lossy"]
    assert figures["whole runs read intact"]


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("seed", range(2, 7))
async def test_500_runs_agree_with_the_ledger(story, seed):
    """`pytest -s` shows the figures."""
    wrong, figures = await simulate(story, seed, rounds=5)
    print(dict(figures), *wrong, sep="\n", flush=True)
    assert not wrong, "\n".join(wrong)
