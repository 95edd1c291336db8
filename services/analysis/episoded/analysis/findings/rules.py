"""Rules. Each is a pure function from facts to draft findings, plus its category, severity and advice."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Generic, TypeVar

from episoded.schemas.findings import (
    Category,
    FixSize,
    Location,
    LogPosition,
    NotEvaluated,
    Severity,
    Suppressed,
)

Facts = TypeVar("Facts")


@dataclass(frozen=True)
class Rule:
    id: str
    category: Category
    severity: Severity
    fix_size: FixSize
    impact: str
    suggested_fix: str
    # Ids of the rules whose findings can bring this one about, the likeliest first.
    caused_by: tuple[str, ...] = ()
    # The severity of a finding that has effects and no cause, where that is worse.
    severity_as_root: Severity | None = None


@dataclass(frozen=True)
class Draft:
    """One finding before it has an id, a parent or a score. All of its text is plain text."""

    title: str
    description: str
    evidence: tuple[str, ...]
    # What the finding is about, such as "agent:a-1" or "key:run_id". A cause and its effect share one.
    entities: frozenset[str] = frozenset()
    # What else it relies on, such as the functions that it calls. A finding about one of these can cause it.
    depends_on: frozenset[str] = field(default=frozenset(), kw_only=True)
    # False for code that no entry point reaches.
    is_reachable: bool = field(default=True, kw_only=True)
    # True for a finding from source code that is ranked beside those of an episode which does not confirm it.
    is_only_in_source: bool = field(default=False, kw_only=True)
    # When it began. Where both are known, a cause is never later than its effect.
    at: datetime | None = None
    locations: tuple[Location, ...] = ()
    log_positions: tuple[LogPosition, ...] = ()
    # The evidence that a finding from source code happened in a real run.
    confirmed: str | None = None
    # These two replace the rule's own.
    severity: Severity | None = None
    suggested_fix: str | None = None


@dataclass(frozen=True)
class Unchecked:
    """Yielded by a rule for one thing that it could not check. The rule's other results still count."""

    reason: str


@dataclass(frozen=True)
class Match:
    rule: Rule
    draft: Draft


@dataclass(frozen=True)
class Evaluation:
    """The outcome of a rule book. Those of two books add up with `+`."""

    matches: tuple[Match, ...] = ()
    evaluated: tuple[str, ...] = ()
    not_evaluated: tuple[NotEvaluated, ...] = ()
    suppressed: tuple[Suppressed, ...] = ()

    def __add__(self, other: "Evaluation") -> "Evaluation":
        return Evaluation(
            self.matches + other.matches,
            self.evaluated + other.evaluated,
            self.not_evaluated + other.not_evaluated,
            self.suppressed + other.suppressed,
        )


class CannotEvaluateError(Exception):
    """Raised by a rule whose facts are missing. The text says which, and goes into the report."""


Check = Callable[[Facts], Iterable[Draft | Unchecked]]


class RuleBook(Generic[Facts]):
    """Rules that read the same kind of facts."""

    def __init__(self, *books: "RuleBook[Facts]") -> None:
        self._checks: dict[str, tuple[Rule, Check[Facts]]] = {}
        for book in books:
            for rule, check in book._checks.values():
                self._add(rule, check)

    @property
    def rules(self) -> list[Rule]:
        return [rule for rule, _ in self._checks.values()]

    def rule(
        self,
        rule_id: str,
        category: Category,
        severity: Severity,
        fix_size: FixSize,
        *,
        impact: str,
        suggested_fix: str,
        caused_by: tuple[str, ...] = (),
        severity_as_root: Severity | None = None,
    ) -> Callable[[Check[Facts]], Check[Facts]]:
        """A decorator that registers the function as a rule and returns it unchanged."""
        rule = Rule(rule_id, category, severity, fix_size, impact, suggested_fix, caused_by, severity_as_root)

        def enter(check: Check[Facts]) -> Check[Facts]:
            self._add(rule, check)
            return check

        return enter

    def evaluate(self, facts: Facts, on_error: Callable[[Rule], None] | None = None) -> Evaluation:
        """With `on_error`, a rule that raises is passed to it and left out, and the others go on."""
        matches: list[Match] = []
        evaluated, not_evaluated = [], []
        for rule, check in self._checks.values():
            try:
                results = list(check(facts))
            except CannotEvaluateError as missing:
                not_evaluated.append(NotEvaluated(rule=rule.id, reason=str(missing)))
            except Exception as error:
                if on_error is None:
                    raise
                on_error(rule)
                not_evaluated.append(NotEvaluated(rule=rule.id, reason=f"it raised {error!r}"))
            else:
                evaluated.append(rule.id)
                if not results:
                    continue
                matches.extend(Match(rule, draft) for draft in results if isinstance(draft, Draft))
                reasons = dict.fromkeys(item.reason for item in results if isinstance(item, Unchecked))
                not_evaluated += [NotEvaluated(rule=rule.id, reason=reason) for reason in reasons]
        return Evaluation(tuple(matches), tuple(evaluated), tuple(not_evaluated))

    def _add(self, rule: Rule, check: Check[Facts]) -> None:
        if rule.id in self._checks:
            raise ValueError(f"two rules are called {rule.id}")
        self._checks[rule.id] = (rule, check)
