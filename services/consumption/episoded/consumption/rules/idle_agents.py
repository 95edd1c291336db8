"""When the loss of an agent that concerns no episode is worth a notice."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from hashlib import sha256
from typing import NamedTuple

from episoded.consumption.rules.alerts import AlertKind
from episoded.consumption.rules.run_faults import LossCause, is_outranked, loss_signs
from episoded.episodes.agents.session import AgentSession, SessionWitness

# The monitor's first reading brings every agent that ever died.
_NEWS_FOR = timedelta(hours=1)


class IdleLoss(NamedTuple):
    """A row of `idle_losses`."""

    notice_id: str
    agent: str
    namespace: str
    witness: str
    born_at: datetime
    kind: str
    at: datetime
    description: str
    pending: bool = True


def idle_loss(session: AgentSession) -> IdleLoss | None:
    """A dropped connection is left out, because every restart of the broker drops them all."""
    sign = next((each for each in loss_signs(session) if each.cause != LossCause.DISCONNECTED), None)
    if sign is None or not session.live:
        return None
    kind = AlertKind.IDLE_AGENT_LEFT if sign.cause == LossCause.UNSUBSCRIBED else AlertKind.IDLE_AGENT_CRASHED
    name = f"{session.agent}\n{session.namespace}\n{session.witness}\n{sign.at.timestamp()}"
    return IdleLoss(sha256(name.encode()).hexdigest()[:12], *session.key, kind, sign.at, sign.description)


def is_news(loss: IdleLoss, sessions: Sequence[AgentSession], now: datetime) -> bool:
    """`sessions` are its agent's. The loss may have been taken back, or be known better from another witness."""
    session = next((each for each in sessions if (own := idle_loss(each)) and own == loss), None)
    if session is None or loss.at < now - _NEWS_FOR:
        return False
    if session.witness == SessionWitness.BROKER:
        return not is_outranked(session, sessions)
    return session.witness == SessionWitness.RECORD or not any(
        each.witness == SessionWitness.RECORD
        and each.born_at <= loss.at
        and each.alive_until >= session.last_seen_at
        for each in sessions
    )
