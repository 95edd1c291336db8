"""When a message that could not be read may be the follow-up that is lacking."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from episoded.consumption.rules.obligations import Obligation


class Unreadable(NamedTuple):
    """A reject that arrived between a message and its deadline."""

    destination: str
    reason: str
    names_episode: bool
    """Its body, key or headers hold the message's execution id."""
    names_type: bool
    """They hold a type of the follow-up, or its destination does."""
    has_other_key: bool
    """It and the message both have a record key, and those differ."""


def unreadable_follow_up(
    obligation: Obligation,
    destination: str | None,
    rejects: Iterable[Unreadable],
    reply_destinations: Collection[str],
) -> str | None:
    """Words for a verdict's reason. `reply_destinations` are those of the consumer's latest follow-ups.

    Rubbish on one topic must not silence the alerts of a whole system, so a reject needs some tie to the message.
    """
    for each in rejects:
        if each.has_other_key and not each.names_episode:
            continue
        if each.destination == destination:
            is_suspect = each.names_episode or each.names_type
        else:
            is_suspect = each.names_type or not reply_destinations or each.destination in reply_destinations
        if is_suspect:
            sought = obligation.follow_up_type
            return f"a message on {each.destination} may be the {sought}, but was not readable: {each.reason}"
    return None
