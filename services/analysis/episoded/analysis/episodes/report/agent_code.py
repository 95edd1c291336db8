"""Finds the source code of the agents that took part in an episode.

A project often holds several agents that send and handle the same message types, so the type alone is not enough.
"""

import ast
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

from episoded.analysis.episodes.report_data import ReportData
from episoded.analysis.episodes.summary import Flow
from episoded.analysis.source import Handler, Project, Send
from episoded.analysis.source.code.syntax import words
from episoded.schemas.findings import Location
from episoded.schemas.profile import ANY

T = TypeVar("T")
_MAX_CANDIDATES = 3


def _best(candidates: Sequence[T], score: Callable[[T], float]) -> list[T]:
    top = max(map(score, candidates), default=0)
    return [one for one in candidates if score(one) == top][:_MAX_CANDIDATES]


class AgentCode:
    def __init__(self, data: ReportData, project: Project) -> None:
        self._project, self._keys = project, data.keys
        self._workflow = data.summary.workflow
        self._kinds = {session.agent: session.kind for session in data.summary.sessions}
        self.sends = {flow: self._sends_of(flow) for flow in data.summary.flows}
        self._files: dict[str | None, set[str]] = defaultdict(set)
        for flow, sends in self.sends.items():
            self._files[self._kinds.get(flow.sender or "")] |= {send.location.file for send in sends}

    def keys_of(self, flow: Flow) -> frozenset[str]:
        return self._keys.get(flow.position, frozenset())

    def _sends_of(self, flow: Flow) -> list[Send]:
        """The calls that send the flow's type with the fields most like the real message's. Names break a tie."""
        seen, hints = self.keys_of(flow), (self._kinds.get(flow.sender or ""), self._workflow)

        def similarity(send: Send) -> float:
            written = set(send.payload.fields)
            names = sum(
                _is_named_in(name, send.location.file, send.location.function) for name in hints if name
            )
            return len(written & seen) / max(1, len(written | seen)) + names / 100

        return _best(
            self._project.senders_of(flow.msg_type, flow.destination) if flow.msg_type else [], similarity
        )

    def senders(self, msg_type: str | None, sender: str | None) -> list[Send]:
        flows = (flow for flow in self.sends if (flow.msg_type, flow.sender) == (msg_type, sender))
        return list(dict.fromkeys(send for flow in flows for send in self.sends[flow]))

    def handlers(self, msg_type: str | None, consumer: str) -> list[Handler]:
        """The consumer's handlers of the type, on any destination, because a wrong destination may be the fault."""
        typed = self._project.handlers_of(msg_type)
        if consumer == ANY:
            return typed[:_MAX_CANDIDATES]
        return self._of_kind(typed, consumer) or self._of_kind(self._project.handlers_of(None), consumer)

    def receivers(self, kind: str) -> list[Location]:
        """The functions through which this kind of agent receives its messages."""
        one_each = list({one.dispatcher: one for one in self._project.handlers}.values())
        return [self._project.code.location(one.dispatcher.node) for one in self._of_kind(one_each, kind)]

    def ran(self, file: str) -> bool:
        return any(at.file == file for kind in set(self._kinds.values()) for at in self.receivers(kind))

    def _of_kind(self, handlers: list[Handler], kind: str) -> list[Handler]:
        if sending := [one for one in handlers if one.location.file in self._files[kind]]:
            return sending[:_MAX_CANDIDATES]
        declaring = self._declaring(kind)

        def similarity(one: Handler) -> int:
            at = one.location
            return 2 * (at.file in declaring) + _is_named_in(kind, at.file, at.function)

        return [one for one in _best(handlers, similarity) if similarity(one)]

    def _declaring(self, kind: str) -> set[str]:
        """The files that give the kind as a keyword's value, as in `agent_type="Sorter"`."""
        code = self._project.code
        spellings = (nodes for text, nodes in self._project.mentions.items() if text.lower() == kind.lower())
        return {
            code.location(node).file
            for nodes in spellings
            for node in nodes
            if isinstance(node, ast.Constant) and isinstance(code.parent[node], ast.keyword)
        }


def _is_named_in(kind: str, *names: str) -> bool:
    wanted = set(words(kind))
    return bool(wanted) and any(wanted <= set(words(name)) for name in names)
