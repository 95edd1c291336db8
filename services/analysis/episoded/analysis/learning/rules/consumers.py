"""Who consumes each type, by consumer groups' offsets and agents' receipts, and which of them sends the answer."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from episoded.analysis.learning.rules.flow import Flow
from episoded.analysis.learning.rules.follow_ups import FollowUp
from episoded.analysis.learning.support import Support, usual_longest
from episoded.analysis.learning.traffic import Commit
from episoded.analysis.learning.words import stems_of

# Kafka's clients commit every 5 s by default, and the offsets are read now and then.
_COMMIT_SECONDS = 10


class Consumer(NamedTuple):
    message: str
    name: str
    is_group: bool
    destination: str | None
    support: Support
    waits: list[float]


class Expectation(NamedTuple):
    """At least one of `follow_up` and `witness` is given."""

    message: str
    consumer: str | None
    follow_up: FollowUp | None
    witness: Consumer | None

    @property
    def support(self) -> Support:
        evidence = self.follow_up or self.witness
        assert evidence
        return evidence.support


def find_consumers(flow: Flow, kinds: dict[str, str]) -> list[Consumer]:
    rows_of: dict[tuple[str, str | None], list[int]] = defaultdict(list)
    if flow.traffic.commits or flow.traffic.receipts:
        for row in sorted(range(len(flow.at)), key=flow.at.__getitem__):
            if flow.types[row]:
                rows_of[flow.types[row], flow.traffic.destinations[row]].append(row)
    taken: dict[str, dict[int, float]] = defaultdict(dict)
    for receipt in flow.traffic.receipts:
        taken[kinds[receipt.agent]].setdefault(receipt.digest, receipt.at)
    found = []
    for (name, destination), rows in rows_of.items():
        for kind, times in taken.items():
            digests = flow.traffic.digests
            waits = {row: times[digests[row]] - flow.at[row] for row in rows if digests[row] in times}
            if waits:
                found.append(Consumer(name, kind, False, destination, *_support(flow, rows, dict(waits))))
        for group, commits in sorted(flow.traffic.commits.items()):
            if any(topic == destination for topic, _ in commits):
                passed = dict(_passed(flow, rows, commits))
                found.append(Consumer(name, group, True, destination, *_support(flow, rows, passed)))
    return found


def _passed(
    flow: Flow, rows: list[int], commits: dict[tuple[str, int], list[Commit]]
) -> Iterator[tuple[int, float | None]]:
    """The messages that a group has committed, each with its wait if that is known."""
    for row in rows:
        partition, offset = flow.traffic.offsets.get(row, (-1, 0))
        own = commits.get((flow.traffic.destinations[row] or "", partition), [])
        if (index := bisect_right(own, offset, key=lambda commit: commit.offset)) < len(own):
            yield row, own[index].at - flow.at[row] if own[index].was_seen else None


def _support(flow: Flow, rows: list[int], done: dict[int, float | None]) -> tuple[Support, list[float]]:
    waits = [wait for wait in done.values() if wait is not None]
    longest = max(_COMMIT_SECONDS, usual_longest(waits))
    return flow.support(rows, done, longest), waits


def expectations(flow: Flow, follow_ups: list[FollowUp], consumers: list[Consumer]) -> list[Expectation]:
    found = []
    for rule in follow_ups:
        readers = [each for each in consumers if each.message == rule.message and each.support.held]
        rivals = sum(each.message == rule.message and not each.support.doubt for each in follow_ups) > 1
        witness = None if rule.support.doubt else _answering(rule, readers, rivals)
        found.append(Expectation(rule.message, rule.sender or (witness and witness.name), rule, witness))
    # On a topic of many types, a group passes over those that are meant for others.
    answering = {(each.witness.name, each.witness.destination) for each in found if each.witness}
    for consumer in consumers:
        is_covered = any(each.witness == consumer for each in found)
        if not is_covered and not (consumer.is_group and (consumer.name, consumer.destination) in answering):
            found.append(Expectation(consumer.message, consumer.name, None, consumer))
    order = {name: number for number, name in enumerate(flow.rows_of)}
    return sorted(found, key=lambda each: order.get(each.message, len(order)))


def _answering(rule: FollowUp, readers: list[Consumer], has_rivals: bool) -> Consumer | None:
    """The only reader of the message, or the one whose name is like that of the answer or its sender."""
    if len({each.destination for each in readers}) > 1:
        return None
    if rule.sender:
        readers = [each for each in readers if each.is_group or each.name == rule.sender]
    readers = [each for each in readers if each.is_group] or readers
    if len(readers) == 1 and not has_rivals:
        return readers[0]
    stems = stems_of(rule.sender or " ".join(rule.types))
    scores = [len(stems & stems_of(each.name)) for each in readers]
    best = max(scores, default=0)
    return readers[scores.index(best)] if best and scores.count(best) == 1 else None
