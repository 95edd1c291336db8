"""Who takes part in an episode, as far as verdicts depend on it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from episoded.schemas.profile import ANY


class Member(NamedTuple):
    agent: str
    kind: str
    declared_kind: str | None
    records: bool


@dataclass
class Participants:
    """A row of `participant_kinds`."""

    episode_id: str = ""
    silent: dict[str, list[str]] = field(default_factory=dict)
    """For each kind that takes part, up to two agents that record nothing: one may be a message's own sender."""
    declared: dict[str, str] = field(default_factory=dict)
    """The kinds that agents gave themselves."""
    roster: dict[str, list[str]] = field(default_factory=dict)
    """For each agent that the run's parameters enable, the kinds that it may be of."""

    @classmethod
    def of(
        cls, episode_id: str, members: Iterable[Member], roster: Mapping[str, Iterable[str]]
    ) -> "Participants":
        participants = cls(episode_id, roster={name: list(kinds) for name, kinds in roster.items()})
        for member in sorted(members, key=lambda member: member.agent):
            silent = participants.silent.setdefault(member.kind, [])
            if not member.records and len(silent) < 2:
                silent.append(member.agent)
            if member.declared_kind:
                participants.declared[member.agent] = member.declared_kind
        return participants

    @property
    def kinds(self) -> set[str]:
        """Those that take part, or are meant to."""
        return set(self.silent).union(*self.roster.values())

    def include(self, consumer: str) -> bool:
        return consumer == ANY or consumer in self.silent or self.lack(consumer)

    def lack(self, consumer: str) -> bool:
        """Whether the run's parameters enable this kind, and no such agent has appeared."""
        if not self.roster or consumer in self.silent:
            return False
        return any(consumer in kinds for kinds in self.roster.values())

    def silent_agent(self, consumer: str, sender: str | None) -> str | None:
        """An agent that may have consumed the sender's message without our knowing."""
        return next((agent for agent in self._silent_agents(consumer) if agent != sender), None)

    def doubts_about(self, consumer: str) -> tuple[bool, list[str]]:
        """All that `lack` and `silent_agent` depend on."""
        return self.lack(consumer), self._silent_agents(consumer)[:2]

    def _silent_agents(self, consumer: str) -> list[str]:
        kinds = sorted(self.silent) if consumer == ANY else [consumer]
        return [agent for kind in kinds for agent in self.silent.get(kind, ())]
