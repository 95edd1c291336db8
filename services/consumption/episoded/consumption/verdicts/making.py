"""Makes the obligations and the follow-ups of a batch's messages."""

from collections.abc import Iterable
from operator import attrgetter

from episoded.consumption.rules.evidence import FollowUp
from episoded.consumption.rules.expectations import Roles, StoredMessage
from episoded.consumption.rules.obligations import Obligation
from episoded.consumption.verdicts.context import EpisodeContext, EpisodeContexts
from episoded.episodes.decoding.messages import Message

_DECIDES_ROLES = attrgetter("episode_id", "live", "msg_type", "sender", "destination")


def obligations_and_follow_ups(
    messages: Iterable[Message | StoredMessage], contexts: EpisodeContexts
) -> tuple[list[Obligation], list[FollowUp]]:
    obligations: list[Obligation] = []
    follow_ups: list[FollowUp] = []
    known: dict[object, tuple[EpisodeContext, Roles]] = {}
    for message in messages:
        if (alike := _DECIDES_ROLES(message)) not in known:
            context = contexts.of(message.episode_id, message.live)
            known[alike] = (
                context,
                context.expectations.roles(message, context.workflow, context.participants),
            )
        context, roles = known[alike]
        if roles.asks:
            obligations += roles.obligations(message)
        elif roles.copy:
            obligations += context.expectations.obligations_of_copy(
                message, roles.copy, context.workflow, context.participants
            )
        for follow_up in roles.follow_ups(message) if roles.answers else ():
            follow_ups.append(follow_up)
            # It names one execution and the run of another, so its original may be in either episode.
            if message.run_id != context.run_id and message.run_id and context.run_id:
                follow_ups.append(follow_up._replace(episode_id="", consumer=None))
    return obligations, follow_ups
