"""When the broker's notifications show that no consumer was subscribed."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from episoded.episodes.agents.session import AgentSession
from episoded.episodes.gaps.coverage import Gap, hiding


class Subscribers(NamedTuple):
    """What is known of one kind of consumer, for one episode."""

    members: Collection[str] = ()
    """Its agents in the episode, according to any witness."""
    sessions: Sequence[AgentSession] = ()
    """At the broker: those of the members, or with no member, those of every agent of the kind."""
    gaps: Sequence[Gap] = ()


def nobody_subscribed(subscribers: Subscribers, consumer: str, sent_at: datetime, live: bool) -> str | None:
    """Words for a verdict's reason, if every agent of the kind was seen to have left by then.

    An agent that the broker never announced may have been there all along, and so may one that came in a gap.
    """
    if not set(subscribers.members) <= {each.agent for each in subscribers.sessions}:
        return None
    earlier = sorted(
        (each for each in subscribers.sessions if each.born_at <= sent_at), key=lambda s: s.born_at
    )
    latest = list({each.agent: each for each in earlier}.values())
    if not subscribers.members:
        # Names come and go, so of agents outside the episode only the last to leave counts.
        last_end = min(sent_at, max((each.alive_until for each in latest), default=sent_at))
        latest = [each for each in latest if each.alive_until >= last_end]
    exits = [each.exited_at for each in latest if each.exited_at and each.exited_at <= sent_at]
    if not exits or len(exits) < len(latest):
        return None
    if any(hiding(subscribers.gaps, max(exits), sent_at, live=live, records_too=True)):
        return None
    return f"no {consumer} was subscribed since {max(exits).astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
