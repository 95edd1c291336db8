"""How the members of consumer groups make an agent's sessions. Pure.

A session lasts while any member has the agent's name. Kafka does not tell a planned stop from a crash.
"""

from collections.abc import Iterable, Iterator

from episoded.episodes.agents.session import AgentSession, ExitEvidence, SessionWitness
from episoded.episodes.clock import FOREVER
from episoded.episodes.decoding.fields import FieldReader
from episoded.episodes.groups.rows import GroupMember


def sessions_from(members: Iterable[GroupMember], reader: FieldReader) -> Iterator[AgentSession]:
    """From members with one name."""
    run: list[GroupMember] = []
    until = FOREVER
    for member in sorted(members, key=lambda each: (each.joined_at, each.key)):
        if run and member.joined_at > until:
            yield _session(run, reader)
            run = []
        until = max(until, member.ended_at or FOREVER) if run else member.ended_at or FOREVER
        run.append(member)
    if run:
        yield _session(run, reader)


def _session(run: list[GroupMember], reader: FieldReader) -> AgentSession:
    first, last = run[0], max(run, key=lambda each: (each.ended_at or FOREVER, not each.has_left))
    groups = {each.group_id for each in run}
    expected = next((each.consumer for each in reader.profile.expect if each.group in groups), None)
    by_name = reader.kind(first.agent)
    present = [each for each in run if each.ended_at == last.ended_at]
    session = AgentSession(
        first.agent,
        "",
        SessionWitness.GROUP,
        born_at=first.joined_at,
        kind=expected or (first.group_id if by_name == first.agent else by_name),
        last_seen_at=max(each.last_seen_at for each in run),
        alive_until=last.ended_at or FOREVER,
        live=first.live,
        declared_kind=expected,
        hostname=last.host,
        subscriptions=sorted({topic for each in present for topic in each.topics}) or None,
    )
    if not (last.ended_at and last.has_left):
        return session
    return session._replace(
        exited_at=last.ended_at,
        exit_evidence=ExitEvidence.OBSERVED,
        exit_reason=f"it left the consumer group {last.group_id}",
    )
