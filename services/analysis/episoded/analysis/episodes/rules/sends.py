"""Rules on messages that never reached the bus."""

from collections.abc import Iterator

from episoded.analysis.episodes.evidence import (
    MAX_LINES,
    Observation,
    clipped,
    first,
    flow_line,
    listed,
    stop_entity,
    when,
)
from episoded.analysis.episodes.summary import Summary
from episoded.analysis.findings import RuleBook
from episoded.analysis.findings.text import counted
from episoded.schemas.findings import Category, FixSize, Severity

book: RuleBook[Summary] = RuleBook()


@book.rule(
    "never-reached-the-bus",
    Category.SILENT_FAILURE,
    Severity.HIGH,
    FixSize.MEDIUM,
    caused_by=("send-failed", "agent-disconnected", "broker-outage", "agent-left-early"),
    impact="No consumer ever learns of this work, and the sender counts it as done.",
    suggested_fix="Have the sender keep a message whose send failed, and send it once it has reconnected.",
)
def never_reached_the_bus(episode: Summary) -> Iterator[Observation]:
    for missing in episode.missing:
        senders = episode.senders_of(missing.msg_type)
        names = first(session.agent for session in senders)
        flows = [flow for flow in episode.flows if flow.msg_type == missing.msg_type]
        left = (stop_entity(one, one.gone_at) for one in senders if one.gone_at and one.lost_how)
        yield Observation(
            f"{counted(missing.messages, f'{missing.msg_type} message')} never reached the bus",
            f"{listed(names) or 'The sender'} counted them, but they were never seen.",
            (*missing.reasons[:MAX_LINES], *map(flow_line, flows[:MAX_LINES])),
            frozenset(
                {
                    "lost work",
                    missing.entity,
                    *left,
                    *(one.entity for one in episode.failed_sends if one.agent in names),
                }
            ),
            subject=missing.msg_type,
            sent_by=first((flow.msg_type, flow.sender) for flow in flows),
            positions=first(flow.position for flow in flows),
            participants=names,
        )


@book.rule(
    "send-failed",
    Category.SILENT_FAILURE,
    Severity.HIGH,
    FixSize.MEDIUM,
    caused_by=("agent-disconnected", "broker-outage", "agent-left-early"),
    impact="The work was done, but the agents that wait for it are never told.",
    suggested_fix="Have the sender keep a message whose send failed, and send it once it has reconnected.",
)
def send_failed(episode: Summary) -> Iterator[Observation]:
    for failed in episode.failed_sends:
        sessions = [one for one in episode.sessions if one.agent == failed.agent]
        left = (
            stop_entity(one, at) for one in sessions if (at := one.disconnected_at) and at <= failed.last_at
        )
        yield Observation(
            f"{failed.agent} failed to send {counted(failed.messages, 'message')} to the bus",
            f"Its sends to {failed.destination} failed, and no retry got through.",
            (f"{when(failed.first_at)} the first failed: {clipped(failed.error or 'no error text')}",),
            frozenset({failed.entity, *left}),
            began_at=failed.first_at,
            subject=sessions[0].kind,
            participants=(failed.agent,),
        )
