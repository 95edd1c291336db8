"""The rule on two agents of one kind that do the same work."""

from collections.abc import Iterator
from datetime import datetime

from episoded.analysis.episodes.evidence import (
    MAX_LINES,
    Observation,
    first,
    flow_line,
    listed,
    log_line,
    type_name,
    when,
)
from episoded.analysis.episodes.summary import AgentSession, Flow, SharedWork, Summary
from episoded.analysis.findings import RuleBook
from episoded.analysis.findings.grouping import grouped
from episoded.analysis.findings.text import counted
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Summary] = RuleBook()


@book.rule(
    "duplicate-work",
    Category.CONFIGURATION_GAP,
    Severity.MEDIUM,
    FixSize.SMALL,
    severity_as_root=Severity.HIGH,
    impact="The work is done twice, or the agent that comes second fails on what the first has written.",
    suggested_fix="Stop one of the agents, or have them share a queue or a consumer group.",
)
def duplicate_work(episode: Summary) -> Iterator[Observation]:
    shown = grouped(
        (one for one in episode.shared_work if _ran_together(episode, one)), lambda one: one.consumer
    )
    for kind, same in shown.items():
        agents = first(agent for one in same for agent in one.agents)
        messages = counted(
            sum(one.messages for one in same), f"{listed(type_name(o.msg_type) for o in same)} message"
        )
        yield Observation(
            f"{listed(agents)} did the same work, on {messages}",
            f"Several {kind} agents were up at once, and each took the same messages.",
            tuple(
                f"{when(one.sent_at)} {listed(same[0].agents)} worked on {one.filename or one.message_id}"
                for one in same[0].examples[:MAX_LINES]
            ),
            frozenset(f"rejected:{agent}" for agent in agents),
            began_at=same[0].examples[0].sent_at,
            subject=kind,
            consumer=kind,
            examples=tuple(same[0].examples),
            participants=agents,
        )
    for kind in sorted({entry.consumer for entry in episode.profile.expect} - shown.keys()):
        yield from _same_subscription(episode, kind)


def _ran_together(episode: Summary, work: SharedWork) -> bool:
    """Otherwise one agent took over from the other, and the message was delivered again."""
    sessions = [session for session in episode.sessions if session.agent in work.agents]
    return len({one.agent for one in sessions if _was_up_at(one, work.examples[0].sent_at)}) > 1


def _was_up_at(session: AgentSession, at: datetime) -> bool:
    known_until = session.gone_at or max(
        filter(None, (session.last_seen_at, session.last_active_at, session.subscribed_until)), default=at
    )
    return (session.started_at or at) <= at < known_until


def _same_subscription(episode: Summary, kind: str) -> Iterator[Observation]:
    """Without records, work that fails leaves no trace. But each subscriber of a topic gets every message."""
    types = {entry.message for entry in episode.profile.expect if entry.consumer == kind}
    senders = {flow.sender for flow in episode.flows}
    for flow in episode.flows:
        if flow.msg_type not in types:
            continue
        listeners = [one for one in episode.sessions if one.kind == kind and _received(one, flow)]
        silent = [one.agent for one in listeners if one.agent not in senders and not one.sends_records]
        if silent and len(silent) < len(listeners):
            agents = first(one.agent for one in listeners)
            errors = [log_line(error.line) for error in episode.errors if error.line.agent in silent]
            yield Observation(
                f"{listed(agents)} were given the same work, on {flow.destination}",
                f"A topic gives each subscriber every {type_name(flow.msg_type)} message. {listed(silent)} sent nothing"
                + (", and logged errors." if errors else "."),
                (flow_line(flow), *errors[:MAX_LINES]),
                frozenset(f"rejected:{agent}" for agent in agents),
                severity=None if errors else Severity.LOW,
                began_at=flow.first_at,
                subject=kind,
                consumer=kind,
                positions=(flow.position,),
                participants=agents,
            )
            return


def _received(session: AgentSession, flow: Flow) -> bool:
    topic = f"/topic/{(flow.destination or '').removeprefix('/topic/')}"
    is_subscribed = topic in (session.subscriptions or ())
    return is_subscribed and _was_up_at(session, flow.first_at) and _was_up_at(session, flow.last_at)
