"""Which field names the sender, and how an agent's name gives its kind."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import NamedTuple

from episoded.analysis.learning import words
from episoded.analysis.learning.fields.types import Typing
from episoded.analysis.learning.traffic import Column, Selected, Traffic
from episoded.capture.parsing.names import cut_down

# From the coarsest to the finest. The last keeps all that comes before a host, or a part with a digit in it.
_KIND_PATTERNS = (
    r"^([A-Za-z]+(?:_[A-Za-z]+)*)",
    r"^([A-Za-z_]+[-.][A-Za-z]+)",
    r"^(.+?)(?:@|[-_.:/][^-_.:/]*\d|\d+$)",
)


class Senders(NamedTuple):
    column: Column | None
    pattern: str | None
    kinds: dict[str, str]
    """Of each agent that sends or records."""
    of_row: list[str | None]
    """Kinds."""


def find_senders(traffic: Traffic, typing: Typing, taken: Iterable[Selected]) -> Senders:
    used = {*taken, *typing.places}
    receivers = {receipt.agent: {receipt.agent} for receipt in traffic.receipts}
    scored = []
    for column in traffic.in_messages():
        if column.place not in used and (merit := _merit(column, len(traffic))):
            names = column.texts_by_row(len(traffic))
            sent = defaultdict(set)
            for name, msg_type in set(zip(names, typing.types, strict=True)):
                if name and msg_type:
                    sent[name].add(msg_type)
            pattern = _kind_pattern(receivers | sent)
            kinds = _kinds([*sent, *receivers], pattern, traffic)
            pairs = {(kinds[name], msg_type) for name in sent for msg_type in sent[name]}
            types, senders = ({pair[side] for pair in pairs} for side in (1, 0))
            # Most types come from one kind of agent. A field of any other name must show that without exception.
            if (
                pairs
                and len(pairs) <= (1.5 if merit > 1 else 1) * len(types)
                and (merit > 1 or len(senders) > 1)
            ):
                of_row = [kinds.get(name or "") for name in names]
                scored.append((merit + len(column) / len(traffic), Senders(column, pattern, kinds, of_row)))
    if scored:
        return max(scored, key=lambda each: each[0])[1]
    pattern = _kind_pattern(receivers)
    return Senders(None, pattern, _kinds(receivers, pattern, traffic), [None] * len(traffic))


def _merit(column: Column, messages: int) -> float:
    if not column.has_few_values or column.is_numeric or not column.may_identify or not column.place.path:
        return 0
    if words.names_a_sender(column.words):
        return (2.5 if "sender" in column.words else 2) if len(column) >= messages / 2 else 0
    is_other = words.names_a_state(column.words) or words.names_a_type(column.words)
    is_other |= not {"version", "schema", "topic", "to", "target", "destination"}.isdisjoint(column.words)
    return float(len(column) >= 0.95 * messages and not is_other and min(map(len, column.texts.values())) > 2)


def _kind_pattern(sent: Mapping[str, set[str]]) -> str | None:
    """The coarsest that keeps agents apart which send different types, so that a new replica keeps its kind."""
    has_replicas = any(one & other for one, other in combinations(sent.values(), 2))
    if not has_replicas and not any(re.search(r"\d|@", name) for name in sent):
        return None
    roles: dict[str, set[str]] = defaultdict(set)
    for name, types in sent.items():
        roles[cut_down(name, _KIND_PATTERNS[-1]) or name] |= types
    for pattern in _KIND_PATTERNS[:-1]:
        kinds = {role: cut_down(role, pattern) for role in roles}
        merged = ((one, other) for one, other in combinations(roles, 2) if kinds[one] == kinds[other])
        if all(kinds.values()) and all(roles[one] & roles[other] for one, other in merged):
            return pattern
    return _KIND_PATTERNS[-1]


def _kinds(names: Iterable[str], pattern: str | None, traffic: Traffic) -> dict[str, str]:
    return {name: traffic.declared_kinds.get(name) or cut_down(name, pattern) or name for name in names}
