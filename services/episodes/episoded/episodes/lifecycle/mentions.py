"""The mentions of executions in a batch, and the episodes that they describe. Pure."""

from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.decoding.messages import Message
from episoded.episodes.lifecycle.ranges import EpisodeRange, EpisodeRanges, Mention, MentionKind


class Origin(NamedTuple):
    """The event in which a mention was found."""

    position: int
    live: bool


class EpisodeNames(NamedTuple):
    """The columns of `episodes` that follow from mentions."""

    episode_id: str
    execution_id: str
    profile: int
    workflow: str | None
    namespace: str | None
    run_id: str | None


def split_starts(
    messages: list[Message], reader_in_force: Callable[[bool], FieldReader]
) -> tuple[list[Message], list[Message]]:
    """The messages that start an execution, and the others."""
    start_types = {live: set(reader_in_force(live).profile.episodes.starts) for live in (False, True)}
    starts: list[Message] = []
    others: list[Message] = []
    for message in messages:
        is_start = message.msg_type in start_types[message.live] and message.execution_id
        (starts if is_start else others).append(message)
    return starts, others


def mentions_in(starts: Collection[Message], others: Collection[Message]) -> dict[Mention, Origin]:
    earliest = {(*_names(message), MentionKind.START, message.position): message for message in starts}
    for message in (*starts, *others):
        if message.execution_id:
            key = (*_names(message), MentionKind.FIRST, 0)
            if message.sent_at < earliest.setdefault(key, message).sent_at:
                earliest[key] = message
    return {Mention(*key, each.sent_at): Origin(each.position, each.live) for key, each in earliest.items()}


def _names(message: Message) -> tuple[str, str, str]:
    return message.execution_id or "", message.namespace or "", message.run_id or ""


def name_episodes(
    ranges: Iterable[EpisodeRange],
    mentions: Iterable[Mention],
    executions: EpisodeRanges,
    readers: dict[str, FieldReader],
) -> list[EpisodeNames]:
    """Each episode takes the first namespace and the first run that were named in it. Readers are by execution."""
    namespaces: dict[str | None, str] = {}
    runs: dict[str | None, str] = {}
    for mention in sorted(mentions, key=lambda mention: (mention.at, mention)):
        episode = executions.episode_of(mention.execution_id, None, None, mention.at)
        namespaces[episode] = namespaces.get(episode) or mention.namespace
        runs[episode] = runs.get(episode) or mention.run_id
    named = {}
    for each in ranges:
        reader = readers[each.execution_id]
        campaign = reader.profile.campaign_of(each.execution_id)
        named[each.episode_id] = EpisodeNames(
            each.episode_id,
            each.execution_id,
            profile=reader.position,
            workflow=campaign.workflow if campaign else reader.workflow(each.execution_id),
            namespace=namespaces.get(each.episode_id) or None,
            run_id=runs.get(each.episode_id) or None,
        )
    return list(named.values())
