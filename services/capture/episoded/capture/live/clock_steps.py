"""Decides what to do when the system's clock is set under a running daemon."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta

import structlog

from episoded.capture.live.intake import REFUSALS, Intake
from episoded.capture.live.steady_clock import CLOCK, is_a_correction
from episoded.capture.live.tasks import now
from episoded.capture.live.watermarks import announce_sources
from episoded.store.database import Pool

logger = structlog.get_logger()
_POLL_SECONDS = 1
_COMPARE_SECONDS = 60


async def watch_clock(pool: Pool, source_names: Sequence[str]) -> None:
    """Until cancelled."""
    was_ahead, compare_at, stepped_at = 0.0, 0.0, None
    while True:
        with suppress(*REFUSALS):
            if step := CLOCK.step():
                if stepped_at is None:
                    stepped_at = time.monotonic()
                    logger.warning("the system's clock was set; keeping our own time", seconds=round(step))
                if is_a_correction(
                    step, time.monotonic() - stepped_at, await _database_ahead(pool), was_ahead
                ):
                    await _follow(pool, source_names, step)
                    compare_at = 0
            else:
                stepped_at = None
                if time.monotonic() > compare_at:
                    was_ahead, compare_at = await _database_ahead(pool), time.monotonic() + _COMPARE_SECONDS
        await asyncio.sleep(_POLL_SECONDS)


async def _database_ahead(pool: Pool) -> float:
    theirs = await pool.fetchval("select clock_timestamp()")
    return float((theirs - now()).total_seconds())


async def _follow(pool: Pool, source_names: Sequence[str], step: float) -> None:
    logger.warning("following the system's clock", seconds=round(step))
    intake, before = Intake("clock", pool), now()
    if step > 0:
        # The deadlines that the jump passes must accuse nobody, so the gap is in the log before it.
        reason = f"the clock was set forward by {step:,.0f} s"
        await intake.append([intake.gap(before, before + timedelta(seconds=step), reason)])
    CLOCK.follow_system()
    if step < 0:
        await intake.persist(announce_sources, source_names, now())
