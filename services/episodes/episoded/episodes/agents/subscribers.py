"""How the broker's notifications make an agent's sessions. Pure.

A session lasts while the agent has any subscription. Neither broker tells a planned stop from a crash.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from episoded.capture.stomp.notifications import ARTEMIS_ADDRESS
from episoded.episodes.agents.session import AgentSession, ExitEvidence, SessionWitness
from episoded.episodes.clock import FOREVER, Clock
from episoded.episodes.decoding.notifications import Change, Notification
from episoded.episodes.gaps.coverage import Gap, hiding

# A broker that shuts down closes its clients one by one. So an exit counts only once we have outlasted it by this.
SHUTDOWN_TIME = timedelta(seconds=0.75)
_SOURCE = "stomp"
# Whoever reads these is another episoded, or a tool like it.
_READ_BY_OBSERVERS = frozenset({f"/topic/{ARTEMIS_ADDRESS}", "/topic/episoded.records"})


class Listening(NamedTuple):
    """One unbroken period of listening to the broker."""

    since: datetime
    live: bool
    next_since: datetime | None = None


class _Subscription(NamedTuple):
    opened_at: datetime
    closing: Notification | None
    destination: str | None


def sessions_from(
    listening: Listening, notifications: Sequence[Notification], gaps: Sequence[Gap], clock: Clock
) -> Iterator[AgentSession]:
    """From all notifications about some connections of one agent."""
    named = min((each for each in notifications if each.agent), key=lambda each: each.at)
    by_connection = defaultdict(list)
    for each in sorted(notifications, key=lambda each: (each.at, each.received_at)):
        by_connection[each.connection].append(each)
    subscriptions = [each for own in by_connection.values() for each in _subscriptions(own)]
    gaps = [gap for gap in gaps if gap.source.rpartition(":")[2] == _SOURCE]
    for run in _overlapping(subscriptions):
        destinations = {each.destination for each in run if each.destination}
        if destinations & _READ_BY_OBSERVERS:
            continue
        session = AgentSession(
            named.agent or "",
            "",
            SessionWitness.BROKER,
            born_at=run[0].opened_at,
            kind=named.kind or "",
            last_seen_at=max(each.closing.at if each.closing else each.opened_at for each in run),
            alive_until=FOREVER,
            live=listening.live,
            subscriptions=sorted(destinations),
        )
        if still_open := [each for each in run if not each.closing]:
            current = sorted({each.destination for each in still_open if each.destination})
            until = max(session.last_seen_at, _blind_from(listening, session.last_seen_at, gaps))
            yield session._replace(alive_until=until, subscriptions=current or None)
        else:
            received_at = max(each.closing.received_at for each in run if each.closing)
            yield _ended(session._replace(last_received_at=received_at), received_at, gaps, clock)


def heard_through(clock: Clock, live: bool) -> datetime:
    """An exit waits only for the broker's own source, and not for the next poll of a database."""
    horizon = clock.horizon(live)
    return max(horizon, clock.watermarks.get(_SOURCE, horizon))


def _subscriptions(of_connection: Sequence[Notification]) -> Iterator[_Subscription]:
    first: dict[tuple[str, str | None], Notification] = {}
    for each in of_connection:
        is_consumer = each.change in (Change.SUBSCRIBED, Change.UNSUBSCRIBED)
        first.setdefault((each.change, each.consumer if is_consumer else None), each)
    since, disconnection = of_connection[0].listening_since, first.get((Change.DISCONNECTED, None))
    connection = first.get((Change.CONNECTED, None))
    consumers = sorted({consumer for _, consumer in first if consumer})
    for consumer in consumers:
        opening, closing = (
            first.get((Change.SUBSCRIBED, consumer)),
            first.get((Change.UNSUBSCRIBED, consumer)),
        )
        known = opening or closing
        assert known
        opened_at = opening.at if opening else connection.at if connection else since
        yield _Subscription(opened_at, closing or disconnection, known.destination)
    if consumers and not connection:
        # It connected before we listened, so it may have subscriptions that we never saw.
        yield _Subscription(since, disconnection, None)


def _overlapping(subscriptions: Iterable[_Subscription]) -> list[list[_Subscription]]:
    runs: list[list[_Subscription]] = []
    until = FOREVER
    for each in sorted(subscriptions, key=lambda each: each.opened_at):
        closed_at = max(each.opened_at, each.closing.at) if each.closing else FOREVER
        if runs and each.opened_at <= until:
            runs[-1].append(each)
            until = max(until, closed_at)
        else:
            runs.append([each])
            until = closed_at
    return runs


def _blind_from(listening: Listening, last_seen_at: datetime, gaps: Sequence[Gap]) -> datetime:
    """From then on, the agent may have left without our knowing."""
    later = hiding(gaps, last_seen_at, FOREVER, live=listening.live, records_too=True)
    starts = [gap.started_at for gap in later if gap.started_at >= listening.since]
    return min([*starts, listening.next_since or FOREVER])


def _ended(session: AgentSession, received_at: datetime, gaps: Sequence[Gap], clock: Clock) -> AgentSession:
    session, due_at = session._replace(alive_until=session.last_seen_at), received_at + SHUTDOWN_TIME
    if any(hiding(gaps, received_at, due_at, live=session.live, records_too=True)):
        return session
    if due_at > heard_through(clock, session.live):
        return session._replace(due_at=due_at)
    return session._replace(
        exited_at=session.last_seen_at,
        exit_evidence=ExitEvidence.OBSERVED,
        exit_reason="its last subscription ended",
    )
