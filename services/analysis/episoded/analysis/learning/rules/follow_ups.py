"""Which message is followed by which."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from episoded.analysis.learning.rules.causes import Causes
from episoded.analysis.learning.rules.flow import Flow
from episoded.analysis.learning.rules.matching import Matcher, Shared
from episoded.analysis.learning.support import Support, support_of, usual_longest

_LEAST_SHOWN = 0.3
_MOST_TRIED = 12


class FollowUp(NamedTuple):
    message: str
    types: tuple[str, ...]
    """Any of them will do."""
    sender: str | None
    """Their kind of sender, if there is one."""
    shared: Shared | None
    each: bool
    support: Support
    waits: list[float]
    unanswered: list[int]


def find_follow_ups(flow: Flow, matcher: Matcher) -> list[FollowUp]:
    causes = Causes(flow, matcher)
    found = _Finder(flow, matcher, causes.effects()).all()
    # A report of progress comes between a request and its answer, and causes nothing.
    sure = [each for each in found if not each.support.doubt]
    busy = {name for each in sure if each.message in flow.repeated for name in (each.message, *each.types)}
    if bystanders := flow.repeated - busy:
        found = [each for each in found if each.message in bystanders]
        found += _Finder(flow, matcher, causes.effects(bystanders)).all(but=bystanders)
    order = {name: number for number, name in enumerate(flow.rows_of)}
    once = [
        each
        for each in found
        if not each.support.doubt and flow.repeated.isdisjoint((each.message, *each.types))
    ]
    found = [each for each in found if not _is_between_siblings(each, once)]
    return sorted(found, key=lambda each: order[each.message])


def _is_between_siblings(rule: FollowUp, sure: list[FollowUp]) -> bool:
    """Whether both sides answer one earlier message, whose own rules already alert for a loss of either.

    A rare answer may by chance have come before the other in every case.
    """
    causes = {each.message for each in sure if rule.message in each.types}
    return any(each.message in causes and each.types == rule.types for each in sure)


class _Finder(NamedTuple):
    flow: Flow
    matcher: Matcher
    effects: dict[str, Counter[str]]

    def all(self, but: frozenset[str] | set[str] = frozenset()) -> list[FollowUp]:
        return [
            rule
            for message in self.effects
            if message not in but
            for types in self._alternatives(message)
            for rule in self._rules(message, types)
            if rule.support.share >= _LEAST_SHOWN
        ]

    def _alternatives(self, message: str) -> Iterator[list[str]]:
        """Sets of types of which one follows. Types that follow side by side are in different sets."""
        caused = self.effects[message]
        effects = [name for name, _ in caused.most_common(_MOST_TRIED)]
        used: set[str] = set()
        referring = [name for name in effects if (message, name) in self.matcher.shared]
        for leader in referring or effects:
            # A type that mostly has other causes only happened to come next.
            is_usual = caused[leader] >= 0.1 * min(len(self.flow.rows_of[each]) for each in (message, leader))
            if leader in used or not is_usual:
                continue
            types, answered = [leader], self.matcher.waits(message, [leader])
            for other in dict.fromkeys((*effects, *self._next_after_unanswered(message, answered))):
                if other in types or self._comes_after(types, other):
                    continue
                # Pairing in turn is no use where one message has many answers.
                loses_the_match = referring and not self.matcher.shared_by_all(message, [*types, other])
                if loses_the_match and self._count([*types, other]) > self._count([message]):
                    continue
                with_other = self.matcher.waits(message, [*types, other])
                expected = caused[other] or len(self.matcher.waits(message, [other]))
                if len(with_other) - len(answered) >= max(1, (0.5 if caused[other] else 0.9) * expected):
                    types, answered = [*types, other], with_other
            used.update(types)
            yield types

    def _count(self, types: list[str]) -> int:
        return sum(len(self.flow.rows_of[name]) for name in types)

    def _next_after_unanswered(self, message: str, answered: dict[int, float]) -> list[str]:
        """A rare alternative may have been put down to a message that came in between."""
        flow = self.flow
        later: Counter[str] = Counter()
        for row in flow.rows_of[message] if message not in flow.repeated else ():
            if row not in answered:
                rows = flow.episodes[flow.episode_of[row]]
                later.update(flow.types[each] for each in rows[rows.index(row) + 1 :][:4])
        return [name for name, _ in later.most_common(_MOST_TRIED) if name != message]

    def _comes_after(self, types: list[str], other: str) -> bool:
        """Where the next step of a chain comes without the step before it, that step is lost, not replaced."""
        rows = self.flow.rows_of
        caused = sum(self.effects.get(name, Counter())[other] for name in types)
        is_next = any(self.effects.get(name, Counter())[other] >= 0.8 * len(rows[name]) for name in types)
        return is_next and caused >= 0.5 * len(rows[other])

    def _rules(self, message: str, types: list[str]) -> list[FollowUp]:
        """One rule, or one for each kind of agent if several answer every message."""
        flow = self.flow
        senders = {flow.senders[row] for name in types for row in flow.rows_of[name]}
        named = sorted(filter(None, senders))
        if len(senders) == 1:
            return [self._rule(message, types, senders.pop())]
        rules = (self._rule(message, types, sender) for sender in named[:_MOST_TRIED])
        anyone = self._rule(message, types, None)
        alone = [rule for rule in rules if not rule.support.doubt]
        return alone if any(rule.support.held == anyone.support.held for rule in alone) else [anyone]

    def _rule(self, message: str, types: list[str], sender: str | None) -> FollowUp:
        flow, shared = self.flow, self.matcher.shared_by_all(message, types)
        waits = self.matcher.waits(message, types, sender)
        longest = 1.5 * usual_longest(list(waits.values()))
        rows = [row for row in flow.rows_of[message] if row in waits or not flow.has_failed(row)]
        support = flow.support(rows, waits, longest)
        unanswered = [row for row in rows if row not in waits and not flow.is_recent(row, longest)]
        each = message in flow.repeated and not shared
        if each:
            lossy = {flow.episode_of[row] for row in unanswered}
            episodes = dict.fromkeys(flow.episode_of[row] for row in rows)
            if support_of([episode not in lossy for episode in episodes], fewest=1).doubt:
                support = support.doubted("too many episodes have an exception")
        went_on = any(flow.episodes[flow.episode_of[row]][-1] != row for row in unanswered)
        if went_on and message not in flow.repeated and flow.repeated.issuperset(types):
            support = support.doubted("their number varies, and an episode can go on with none")
        own = {flow.senders[row] for row in flow.rows_of[message]}
        if sender and own == {sender} and len(set(flow.senders) - {None}) > 1:
            support = support.doubted("one agent sends both, so the second may be no answer")
        return FollowUp(
            message, tuple(types), sender, shared, each, support, list(waits.values()), unanswered
        )
