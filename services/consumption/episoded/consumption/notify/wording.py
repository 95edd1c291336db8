"""The text of a notice. Any text that came from the bus is first made harmless by a `Quote` function."""

import re
from collections.abc import Iterator
from urllib.parse import quote as percent_encode

from episoded.consumption.account_report import Quote as Quote
from episoded.consumption.account_report import moment, stage_name
from episoded.consumption.notify.facts import Agent, Facts, IncidentFacts, Subject, Summary
from episoded.consumption.rules.alerts import NOTICE_ONLY_KINDS
from episoded.consumption.rules.resolutions import Outcome

_LONGEST = 300
_OPEN_HEADINGS = {"opened": "Alert", "grew": "Growing"}
_RESOLVED_HEADINGS: dict[str | None, str] = {
    Outcome.DONE: "Resolved",
    Outcome.WITHDRAWN: "Withdrawn",
    None: "Closed",
}
# White space, control characters, and those that turn the direction of text.
_BREAKS = re.compile("[\\s\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]+")


def plain(text: str) -> str:
    """One short line. The end is kept too, because that is where a traceback names its error."""
    text = _BREAKS.sub(" ", text).strip()
    return text if len(text) <= _LONGEST else f"{text[: _LONGEST // 2]}…{text[-_LONGEST // 2 :]}"


def without_mentions(text: str) -> str:
    """A zero-width space keeps a chat from notifying everyone for @all."""
    return plain(text).replace("@", "@\u200b")


def as_code(text: str) -> str:
    """For chats that interpret Markdown in any text."""
    return "`" + (without_mentions(text).replace("`", "'") or " ") + "`"


def link(facts: Subject, public_url: str | None) -> str | None:
    if not public_url:
        return None
    if isinstance(facts, IncidentFacts):
        page = f"incidents/{facts.incident_id}"
    else:
        page = f"episodes/{percent_encode(facts.episode_id, safe='')}" if facts.episode_id else ""
    return f"{public_url.rstrip('/')}/{page}"


def tone(facts: Subject, change: str) -> str:
    """Apprise's type of notice, which a chat shows as a colour. Only work that was done is green."""
    if isinstance(facts, Summary):
        if facts.integrity == "lossy" or facts.open_alerts:
            return "failure"
        return "success" if (facts.status, facts.integrity) == ("completed", "intact") else "warning"
    if isinstance(facts, IncidentFacts):
        return "failure" if facts.open_alerts else "success" if facts.is_done else "warning"
    if change in _OPEN_HEADINGS:
        return "failure"
    return "success" if facts.resolution == Outcome.DONE else "warning"


def compose(facts: Subject, change: str, public_url: str | None, quote: Quote) -> tuple[str, str]:
    """The title and the body. What to do comes before the lists, which a service may cut short."""
    if isinstance(facts, Summary):
        title = f"Summary: {quote(facts.episode_id)} {facts.status}, {facts.integrity}"
        return title, "\n".join(_summary(facts, public_url, quote))
    if isinstance(facts, IncidentFacts):
        ended = _RESOLVED_HEADINGS[Outcome.DONE if facts.is_done else Outcome.WITHDRAWN]
        heading = "Incident" if facts.open_alerts else f"{ended}: incident"
        title = f"{heading}{':' if facts.open_alerts else ' of'} {quote('; '.join(facts.parts[:2]))}"
        return title, "\n".join(_incident(facts, public_url, quote))
    where = facts.episode_id or facts.namespace
    if facts.kind in NOTICE_ONLY_KINDS:
        return f"Notice: {quote(facts.summary)}", "\n".join([_place(facts, quote), *_evidence(facts, quote)])
    title = f"{_OPEN_HEADINGS.get(change) or _RESOLVED_HEADINGS[facts.resolution]}: {quote(facts.summary)}"
    lines = [_place(facts, quote)]
    if change == "grew":
        counted = "messages at fault" if facts.message_count else "agents"
        lines.append(f"Grew from {facts.earlier_size:,} to {facts.size:,} {counted}")
    elif change == "resolved" and facts.resolution_reason:
        lines.append(f"Why: {quote(facts.resolution_reason)}")
    if address := link(facts, public_url):
        lines.append(f"Link: {address}")
    lines.append(f"Alert {facts.alert_id} ({facts.kind}), raised {moment(facts.raised_at)}")
    if change in _OPEN_HEADINGS:
        lines.append(f"Acknowledge: episoded ack {facts.alert_id} --why REASON")
        if facts.incident_id and not facts.incident_id.endswith(facts.alert_id):
            lines.append(f"Part of incident {facts.incident_id}")
        lines += _evidence(facts, quote)
    else:
        if facts.resolved_at:
            lines.append(f"{_RESOLVED_HEADINGS[facts.resolution]} {moment(facts.resolved_at)}")
        if facts.acknowledged_by:
            lines.append(f"Acknowledged by {quote(facts.acknowledged_by)}")
    return f"{title} in {quote(where)}" if where else title, "\n".join(lines)


def _incident(facts: IncidentFacts, public_url: str | None, quote: Quote) -> Iterator[str]:
    yield f"In common: {quote(facts.cause)}"
    if address := link(facts, public_url):
        yield f"Link: {address}"
    yield f"Incident {facts.incident_id}, opened {moment(facts.opened_at)}"
    yield f"Alerts: {facts.alerts:,}, of which {facts.open_alerts:,} open; episodes: {facts.episodes:,}"
    if facts.open_alerts:
        yield f"Acknowledge: episoded ack {facts.incident_id} --why REASON"
        if facts.can_resend:
            yield f"See what a resend would do: episoded resend {facts.incident_id}"
        yield "Its further alerts are not sent one by one. A notice will say when it is over."
    elif facts.resolved_at:
        yield f"Over since {moment(facts.resolved_at)}"
        if facts.withdrawn:
            yield f"Withdrawn alerts: {facts.withdrawn:,}. Their work may not have been done."
    yield from (f"Also: {quote(part)}" for part in facts.parts[2:])
    if facts.namespaces:
        yield f"Namespaces: {', '.join(map(quote, facts.namespaces))}"
    if shown := facts.some_episodes:
        more = f" and {facts.episodes - len(shown):,} more" if facts.episodes > len(shown) else ""
        yield f"Episodes: {', '.join(map(quote, shown))}{more}"


def _summary(facts: Summary, public_url: str | None, quote: Quote) -> Iterator[str]:
    yield _place(facts, quote)
    if address := link(facts, public_url):
        yield f"Link: {address}"
    seconds = (facts.last_activity_at - facts.started_at).total_seconds()
    yield f"Started {moment(facts.started_at)}; {facts.message_count:,} messages in {seconds:,.0f} s"
    for stage in facts.account.stages:
        counts = stage.model_dump(
            include={"announced", "seen", "consumed", "lost", "unknown"}, exclude_none=True
        )
        yield f"{stage_name(stage, quote)}: {', '.join(f'{name} {count:,}' for name, count in counts.items())}"
    if facts.integrity_reason:
        yield f"Unverified: {quote(facts.integrity_reason)}"
    yield from facts.account.notes(quote)
    yield from (f"Open alert: {quote(summary)}" for summary in facts.alerts)
    if facts.open_alerts > len(facts.alerts):
        yield f"and {facts.open_alerts - len(facts.alerts):,} more"


def _place(facts: Facts | Summary, quote: Quote) -> str:
    known = {"namespace": facts.namespace, "workflow": facts.workflow, "run": facts.run_id}
    details = [f"{name} {quote(value)}" for name, value in known.items() if value]
    if facts.integrity:
        details += [f"status {facts.status}", f"integrity {facts.integrity}"]
    return ", ".join([f"Episode: {quote(facts.episode_id) if facts.episode_id else 'none'}", *details])


def _evidence(facts: Facts, quote: Quote) -> Iterator[str]:
    if facts.reason:
        yield f"Why: {quote(facts.reason)}"
    yield from (each.describe(quote) for each in facts.missing)
    for agent in facts.agents:
        yield f"Agent: {', '.join(_describe(agent, quote))}"
        if agent.error:
            yield f"Last error: {quote(agent.error)}"
    if not facts.agents and facts.consumer not in (None, "*"):
        yield f"Agent: none of kind {quote(facts.consumer or '')} was seen"
    for label, names in (("Files", facts.files), ("Messages", facts.messages)):
        if names:
            yield f"{label}: {', '.join(map(quote, names))}"
    if 0 < (listed := len(facts.files) + len(facts.messages)) < facts.message_count:
        yield f"and {facts.message_count - listed:,} more"


def _describe(agent: Agent, quote: Quote) -> Iterator[str]:
    yield quote(agent.name)
    if agent.hostname:
        yield f"host {quote(agent.hostname)}"
    if agent.pid is not None:
        yield f"pid {agent.pid}"
    if agent.exited_at and agent.exit_evidence != "inferred":
        yield f"exited {moment(agent.exited_at)}"
    elif agent.last_seen_at:
        yield f"last seen {moment(agent.last_seen_at)}"
    if agent.signal:
        yield f"signal {quote(agent.signal)}"
    elif agent.exit_code is not None:
        yield f"exit code {agent.exit_code}"
    if agent.exit_reason:
        yield quote(agent.exit_reason)
