"""Where the consumer was when a message was lost. Pure."""

from enum import Enum, auto
from typing import NamedTuple

from episoded.analysis.episodes.summary import Fault, Life, Summary
from episoded.schemas.profile import ANY


class Consumer(Enum):
    UP = auto()
    GONE = auto()
    UNBORN = auto()
    UNKNOWN = auto()


class Loss(NamedTuple):
    fault: Fault
    consumer: Consumer
    life: Life | None


def losses(episode: Summary, consumer: Consumer) -> list[Loss]:
    faults = episode.faults_of("unconsumed")
    lives = {kind: episode.lives_of(kind) for kind in {fault.consumer for fault in faults}}
    explained = (_explain(episode, fault, lives[fault.consumer]) for fault in faults)
    return [loss for loss in explained if loss.consumer is consumer]


def _explain(episode: Summary, fault: Fault, lives: list[Life]) -> Loss:
    if fault.consumer == ANY:
        senders = {quote.sender for quote in fault.quotes}
        lives = [life for life in lives if {life.agent} != senders]
    born = [life for life in lives if life.since and life.since <= fault.first_at]
    if up := [life for life in born if _was_up(episode, life, fault)]:
        return Loss(fault, Consumer.UP, up[0])
    gone = [(life.gone_at, life) for life in born if life.gone_at]
    if gone and len(gone) == len(born):
        return Loss(fault, Consumer.GONE, max(gone, key=lambda pair: pair[0])[1])
    later = [(life.born_at, life) for life in lives if life.born_at]
    if later and not born and len(later) == len(lives):
        return Loss(fault, Consumer.UNBORN, min(later, key=lambda pair: pair[0])[1])
    return Loss(fault, Consumer.UNKNOWN, None)


def _was_up(episode: Summary, life: Life, fault: Fault) -> bool:
    if life.gone_at and life.gone_at <= fault.first_at:
        return False
    if life.reached and life.reached > fault.last_at:
        return True
    # Messages may have been waiting behind others when it went, unless it had sat idle for a while.
    idle_from = max(filter(None, (fault.first_at, life.last_active_at)))
    enough = min(fault.deadline, idle_from + episode.profile.episodes.drain)
    if life.gone_at:
        return life.gone_at > enough
    return bool(life.last_seen_at and life.last_seen_at > enough) or (
        life.records and life.born_at is not None
    )
