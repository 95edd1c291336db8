"""Why an alert is no longer open: either the work was done, or the grounds for the alert were withdrawn."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from episoded.consumption.rules.obligations import Verdict
from episoded.consumption.rules.run_faults import LossCause, loss_signs
from episoded.episodes.agents.session import AgentSession, ExitEvidence

_MOST_REASONS = 3
_MET = (Verdict.CONSUMED, Verdict.LATE)


class Outcome(StrEnum):
    DONE = "done"
    WITHDRAWN = "withdrawn"


class Resolution(NamedTuple):
    outcome: Outcome
    reason: str


class MessagesNow(NamedTuple):
    """Those of an alert's former messages that now have the same verdict."""

    verdict: str | None
    """None where the consumer is no longer expected to take them."""
    messages: int
    reason: str | None = None
    """Of one of them."""
    moved: bool = False
    """They are now in another episode."""


class HolesNow(NamedTuple):
    """What has become of the count that showed some messages to be missing."""

    all_seen: bool
    """Every number that the alert ever counted."""
    problem: str | None = None
    """Why the count cannot be trusted."""
    state: str | None = None
    """Of a hole that is left: unknown or pending."""
    reason: str | None = None


class RunNow(NamedTuple):
    status: str
    outcome: str | None = None
    end_at: datetime | None = None


class AgentNow(NamedTuple):
    """An agent that was counted as lost, and what is now known of it."""

    agent: str
    lost_at: datetime
    cause: str | None
    last_seen_at: datetime | None = None
    last_acted_at: datetime | None = None
    sessions: Sequence[AgentSession] = ()
    """From every witness, at about that time."""
    subscribed_again: bool = False
    still_lost: bool = False
    """Under another kind, and so in another alert."""
    gap_reason: str | None = None
    """Of a gap in capture after it was last seen."""


EPISODE_GONE = Resolution(Outcome.WITHDRAWN, "its messages turned out to belong to another episode")
NOT_UNEXPECTED = Resolution(
    Outcome.WITHDRAWN, "the agent turned out to be allowed to act on them, or they belong to another episode"
)
NO_GROUNDS = Resolution(Outcome.WITHDRAWN, "later evidence took away its grounds")


def of_messages(groups: Sequence[MessagesNow]) -> Resolution:
    """For `unconsumed` and `failed`. The work was done only if every message that was ever at fault was consumed."""
    total = sum(each.messages for each in groups)
    met = sum(each.messages for each in groups if each.verdict in _MET)
    if not total:
        return NO_GROUNDS
    if met == total:
        return Resolution(Outcome.DONE, f"{_share(met, total)} consumed after all")
    others = sorted((each for each in groups if each.verdict not in _MET), key=_largest_first)
    parts = [f"{_share(each.messages, total)} {_fate(each)}" for each in others]
    if met:
        parts.append(f"{_share(met, total)} consumed after all")
    return Resolution(Outcome.WITHDRAWN, "; ".join(parts))


def _largest_first(group: MessagesNow) -> tuple[int, str, bool]:
    return -group.messages, group.verdict or "", group.moved


def _share(count: int, total: int) -> str:
    if count == total:
        return "the message was" if total == 1 else f"all {total:,} messages were"
    return f"{count:,} of {total:,} messages {'was' if count == 1 else 'were'}"


def _fate(group: MessagesNow) -> str:
    because = f" ({group.reason})" if group.reason else ""
    if group.verdict is None:
        return "found not to be expected of this consumer"
    if group.verdict == Verdict.UNKNOWN:
        return f"given the verdict unknown, and may still be lost{because}"
    if group.verdict == Verdict.PENDING:
        return "given more time, and may still be lost"
    if group.moved:
        return f"moved to another episode, with the verdict {group.verdict}"
    return f"given the verdict {group.verdict} instead, under an alert of that kind{because}"


def of_missing(holes: HolesNow) -> Resolution:
    if holes.all_seen:
        return Resolution(Outcome.DONE, "every missing message was seen after all")
    if holes.state:
        reason = f"the hole is now {holes.state}, so they may still be lost ({holes.reason})"
    elif holes.problem:
        reason = f"the count cannot be trusted, so they may still be lost ({holes.problem})"
    else:
        reason = "the episode's count no longer includes them"
    return Resolution(Outcome.WITHDRAWN, reason)


def of_absent_agent(has_appeared: bool) -> Resolution:
    if has_appeared:
        return Resolution(
            Outcome.WITHDRAWN, "such an agent has appeared; the verdicts show whether it missed anything"
        )
    return Resolution(Outcome.WITHDRAWN, "the record no longer shows that the run lacks such an agent")


def of_stalled_run(run: RunNow) -> Resolution:
    if run.outcome == "completed":
        return Resolution(Outcome.DONE, "the run reached its end")
    if run.outcome:
        return Resolution(Outcome.WITHDRAWN, f"the run turned out to have ended as {run.outcome}")
    if run.status == "stale":
        return Resolution(Outcome.WITHDRAWN, "a gap in capture came to light, which may hide the run's end")
    return Resolution(Outcome.WITHDRAWN, "the run turned out to be alive; it has not ended yet")


def of_failed_run(run: RunNow) -> Resolution:
    return Resolution(Outcome.WITHDRAWN, f"the report of its failure was revised; the run is {run.status}")


def of_lost_agents(run: RunNow, agents: Sequence[AgentNow]) -> Resolution:
    """Never `done`: that an agent is back says nothing of the work that it missed."""
    reasons = list(dict.fromkeys(_why_not_lost(run, each) for each in sorted(agents, key=lambda a: a.agent)))
    if len(reasons) > _MOST_REASONS:
        reasons[_MOST_REASONS:] = [f"and {len(reasons) - _MOST_REASONS:,} more"]
    return Resolution(Outcome.WITHDRAWN, "; ".join(reasons)) if reasons else NO_GROUNDS


def _why_not_lost(run: RunNow, agent: AgentNow) -> str:
    if agent.still_lost:
        return f"{agent.agent} turned out to be of another kind, and is still lost under another alert"
    if run.end_at and run.end_at <= agent.lost_at:
        return f"the run turned out to have ended before {agent.agent} stopped"
    seen_since = any(at and at > agent.lost_at for at in (agent.last_seen_at, agent.last_acted_at))
    if agent.cause == LossCause.SILENCE and seen_since:
        return f"{agent.agent} turned out to be alive"
    if agent.cause not in (LossCause.SIGNAL, LossCause.EXIT_CODE):
        if any(map(_stopped_as_planned, agent.sessions)):
            return f"{agent.agent} turned out to have stopped as planned"
        if agent.cause == LossCause.DISCONNECTED and seen_since:
            return f"{agent.agent} is alive, and connected again"
        if agent.cause == LossCause.UNSUBSCRIBED and agent.subscribed_again:
            return f"{agent.agent} has subscribed again"
        if agent.cause == LossCause.SILENCE and agent.gap_reason:
            return f"a gap in capture came to light, so {agent.agent} may be alive ({agent.gap_reason})"
    return f"what happened to {agent.agent} turned out not to concern this run"


def _stopped_as_planned(session: AgentSession) -> bool:
    return session.exit_evidence in (ExitEvidence.ANNOUNCED, ExitEvidence.OBSERVED) and not any(
        loss_signs(session)
    )
