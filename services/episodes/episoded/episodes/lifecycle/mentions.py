"""The mentions of executions in a batch, and the episodes that they describe. Pure."""

from collections.abc import Callable, Iterable
from hashlib import blake2b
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


def mentions_in(
    deliveries: Iterable[Message], reader_in_force: Callable[[bool], FieldReader]
) -> dict[Mention, Origin]:
    start_types = {live: set(reader_in_force(live).profile.episodes.starts) for live in (False, True)}
    earliest: dict[tuple[str, str, str, str, int], Message] = {}
    for message in deliveries:
        if message.execution_id:
            keys = [(*_names(message), MentionKind.FIRST, 0)]
            if message.msg_type in start_types[message.live] and not message.is_copy:
                keys.append((*_names(message), MentionKind.START, _occurrence(message)))
            for key in keys:
                if message.sent_at < earliest.setdefault(key, message).sent_at:
                    earliest[key] = message
    return {Mention(*key, each.sent_at): Origin(each.position, each.live) for key, each in earliest.items()}


def _occurrence(start: Message) -> int:
    """Equal for equal bodies, so that a producer's duplicate or an operator's resend is the same start."""
    content = f"{start.message_id}\0{start.content_id}\0{start.run_id}"
    return int.from_bytes(blake2b(content.encode(), digest_size=7).digest())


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
