"""The rule on a message that got fewer follow-ups than the others of its type."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import NamedTuple

from episoded.analysis.episodes.evidence import (
    MAX_LINES,
    Observation,
    consumer_name,
    first,
    listed,
    stop_entity,
    type_name,
    when,
)
from episoded.analysis.episodes.rules.errors import AgentError, logged_errors
from episoded.analysis.episodes.summary import AgentSession, Answer, FanOut, Summary
from episoded.analysis.findings import CannotEvaluateError, RuleBook
from episoded.analysis.findings.grouping import grouped
from episoded.analysis.findings.text import counted
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Summary] = RuleBook()
# The number of follow-ups counts as fixed if at least this many messages, and this share of all, have it.
_MIN_SIBLINGS, _MIN_SHARE = 3, 0.8
# How close to the last follow-up an exit or an interruption must be to have cut the work short, and how close an error.
_NEAR, _AT_ONCE = timedelta(seconds=5), timedelta(seconds=1)


class Stop(NamedTuple):
    session: AgentSession
    at: datetime
    is_exit: bool


class ShortAnswer(NamedTuple):
    fan_out: FanOut
    answer: Answer
    usual: int
    """The fewest follow-ups that a sibling got, of those that are not short."""
    stop: Stop | None
    errors: list[AgentError]

    @property
    def entity(self) -> str:
        return f"short:{self.answer.message.position}"


def short_answers(episode: Summary) -> Iterator[ShortAnswer]:
    """Where the number of follow-ups varies, the smallest counts only if something is known to have cut it short."""
    for fan_out in episode.fan_outs:
        counts = fan_out.messages_by_count
        commonest = max(counts, key=lambda count: (counts[count], count))
        is_fixed = counts[commonest] >= max(_MIN_SIBLINGS, _MIN_SHARE * sum(counts.values()))
        signs = [(one, _stop(episode, one), _errors(episode, one)) for one in fan_out.smallest]
        undisturbed = (one.follow_ups for one, stop, errors in signs if not stop and not errors)
        usual = commonest if is_fixed else min(undisturbed, default=max(counts))
        for answer, stop, errors in signs:
            if answer.follow_ups < usual and not _may_be_hidden(episode, answer, stop):
                yield ShortAnswer(fan_out, answer, usual, stop, errors)


def _stop(episode: Summary, answer: Answer) -> Stop | None:
    for session in episode.sessions:
        if session.agent == answer.agent:
            stops = [Stop(session, one.since, is_exit=False) for one in session.interruptions]
            stops += [Stop(session, session.gone_at, is_exit=True)] if session.gone_at else []
            if near := [stop for stop in stops if abs(stop.at - answer.last_at) <= _NEAR]:
                return near[0]
    return None


def _errors(episode: Summary, answer: Answer) -> list[AgentError]:
    """The errors that name its file, or that came right after its last follow-up."""
    stem = (answer.message.filename or "").rpartition(".")[0]
    return [
        error
        for error in logged_errors(episode)
        if error.agent == answer.agent
        and ((stem and stem in error.text) or timedelta() <= error.at - answer.last_at <= _AT_ONCE)
    ]


def _may_be_hidden(episode: Summary, answer: Answer, stop: Stop | None) -> bool:
    """A gap may hide the rest, unless the agent is known to have left."""
    return not (stop and stop.is_exit) and episode.was_blind(answer.message.sent_at, answer.last_at + _NEAR)


@book.rule(
    "fewer-follow-ups",
    Category.SILENT_FAILURE,
    Severity.MEDIUM,
    FixSize.MEDIUM,
    caused_by=("agent-left-early", "agent-disconnected", "agent-froze", "service-failed"),
    impact="The message counts as consumed, although a part of its work is missing.",
    suggested_fix="Send the message again. Have the consumer acknowledge a message only when all its work is done.",
)
def fewer_follow_ups(episode: Summary) -> Iterator[Observation]:
    if not episode.is_settled:
        raise CannotEvaluateError(f"the episode is still {episode.status}")
    routes = grouped(short_answers(episode), lambda short: (short.fan_out.msg_type, short.fan_out.consumer))
    for (msg_type, consumer), same in routes.items():
        counts, usual = same[0].fan_out.messages_by_count, same[0].usual
        short = sum(messages for count, messages in counts.items() if count < usual)
        number = short if len(same) == len(same[0].fan_out.smallest) else len(same)
        follow_ups = same[0].fan_out.follow_up_type or "follow-up"
        others = f"{usual} or more" if max(counts) > usual else str(usual)
        agents = first(one.answer.agent for one in same if one.answer.agent)
        yield Observation(
            f"{counted(number, f'{type_name(msg_type)} message')} got fewer {follow_ups} messages than the others",
            f"{listed(agents) or consumer_name(consumer)} sent as few as {same[0].answer.follow_ups}, where the others "
            f"got {others}.",
            tuple(_line(one.answer, follow_ups) for one in same[:MAX_LINES]),
            frozenset(
                {*(one.entity for one in same), *(stop_entity(*one.stop[:2]) for one in same if one.stop)}
            ),
            began_at=min(one.answer.last_at for one in same),
            subject=f"{type_name(msg_type)} to {consumer}",
            consumer=consumer,
            examples=tuple(one.answer.message for one in same),
            participants=agents,
        )


def _line(answer: Answer, follow_ups: str) -> str:
    message = answer.message
    return (
        f"{when(message.sent_at)} {type_name(message.msg_type)} {message.filename or message.message_id} got "
        f"{answer.follow_ups} {follow_ups}, the last at {when(answer.last_at)}"
    )
