"""Findings that a project hides, with a comment in the code or an exclusion in its configuration."""

import difflib
import io
import re
import tokenize
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from episoded.analysis.findings import Evaluation, Match
from episoded.analysis.source.code.files import SourceFile
from episoded.analysis.source.conventions import Exclusion
from episoded.schemas.errors import InputError
from episoded.schemas.findings import Location, Suppressed

_COMMENT = re.compile(r"#\s*episoded:\s*ignore\b\s*(?:\[(?P<rules>[^\]]*)\])?[\s:—–-]*(?P<reason>[^#]*)")  # noqa: RUF001
_SYNTAX = "# episoded: ignore[RULE] REASON"
_LAYOUT_TOKENS = {tokenize.NL, tokenize.INDENT, tokenize.DEDENT}


@dataclass(frozen=True)
class _Comment:
    line: int
    # The lines of the statement that it applies to.
    covers: range
    rules: tuple[str, ...]
    reason: str


class Suppressions:
    def __init__(self, files: Sequence[SourceFile], exclusions: Sequence[Exclusion]) -> None:
        self._exclusions = exclusions
        self._comments = {file.path: list(_comments_in(file)) for file in files}
        self._excluded: dict[str, list[Exclusion]] = defaultdict(list)
        self._used: dict[Suppressed, None] = {}
        for file in files:
            self._excluded[file.path] = [entry for entry in exclusions if _applies_to(entry, file)]

    def check(self, known_rules: Collection[str]) -> list[str]:
        """Raise for an unknown rule in the configuration. Return a notice for each entry with no effect."""
        used = {entry for entries in self._excluded.values() for entry in entries}
        for entry in self._exclusions:
            for rule in entry.rules:
                if rule not in known_rules:
                    raise InputError(f"{entry.declared_in}: {_unknown_rule(rule, known_rules)}.")
        unused = (entry for entry in self._exclusions if entry not in used)
        notices = [
            f"{e.declared_in}: the excluded path {e.paths.pattern} matches no analysed file" for e in unused
        ]
        for path, comments in self._comments.items():
            for comment in comments:
                faults = [
                    _unknown_rule(rule, known_rules) for rule in comment.rules if rule not in known_rules
                ]
                if not comment.rules or not comment.reason:
                    missing = "reason" if comment.rules else "rule"
                    faults = [f"a suppression with no {missing} is not applied. Write `{_SYNTAX}`"]
                notices += [f"{path}:{comment.line}: {fault}" for fault in faults]
        return notices

    def hides(self, rule: str, place: Location) -> bool:
        """For rules that report several places as one finding, to ask of each place before they group."""
        return self._record(
            rule, place, self._comment_reason(rule, place) or self._exclusion_reason(rule, place)
        )

    def apply(self, evaluation: Evaluation) -> Evaluation:
        """Remove each finding whose first place is excluded, or that has a comment at any of its places."""
        kept = tuple(match for match in evaluation.matches if not self._hides_match(match))
        off = {rule for entry in self._exclusions if entry.paths.pattern == "**" for rule in entry.rules}
        not_evaluated = tuple(entry for entry in evaluation.not_evaluated if entry.rule not in off)
        return replace(evaluation, matches=kept, not_evaluated=not_evaluated, suppressed=tuple(self._used))

    def _hides_match(self, match: Match) -> bool:
        rule, (first, *others) = match.rule.id, match.draft.locations
        return self.hides(rule, first) or any(
            self._record(rule, at, self._comment_reason(rule, at)) for at in others
        )

    def _record(self, rule: str, place: Location, reason: str | None) -> bool:
        if reason:
            self._used[Suppressed(rule=rule, location=place, reason=reason)] = None
        return bool(reason)

    def _comment_reason(self, rule: str, place: Location) -> str | None:
        comments = self._comments[place.file]
        return next(
            (c.reason for c in comments if place.line in c.covers and rule in c.rules and c.reason), None
        )

    def _exclusion_reason(self, rule: str, place: Location) -> str | None:
        entries = (entry for entry in self._excluded[place.file] if not entry.rules or rule in entry.rules)
        return next((f"excluded in {entry.declared_in.name}" for entry in entries), None)


def _applies_to(exclusion: Exclusion, file: SourceFile) -> bool:
    path = file.root / file.relative
    inside = (path.relative_to(base) for base in exclusion.bases if path.is_relative_to(base))
    return any(exclusion.paths.matches(relative.parts) for relative in inside)


def _unknown_rule(rule: str, known: Collection[str]) -> str:
    near = difflib.get_close_matches(rule, known, n=1)
    return f"no rule is called {rule}; " + (
        f"try {near[0]}" if near else f"the rules are {', '.join(sorted(known))}"
    )


def _comments_in(file: SourceFile) -> Iterator[_Comment]:
    """A comment applies to the statement that it stands in, or else to the next one."""
    if not any("episoded:" in line for line in file.lines):
        return
    waiting: list[tuple[int, re.Match[str]]] = []
    first_line = 0
    # `tokenize` rejects a few odd files that the parser accepts.
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO("\n".join(file.lines)).readline):
            if token.type == tokenize.COMMENT:
                waiting += [(token.start[0], found) for found in _COMMENT.finditer(token.string)]
            elif token.type == tokenize.NEWLINE:
                for line, found in waiting:
                    rules = tuple(re.findall(r"[^\s,]+", found["rules"] or ""))
                    yield _Comment(
                        line, range(first_line, token.start[0] + 1), rules, found["reason"].strip()
                    )
                waiting, first_line = [], 0
            elif token.type not in _LAYOUT_TOKENS:
                first_line = first_line or token.start[0]
