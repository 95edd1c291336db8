"""The rules on episodes. A new one is a function in one of these modules, and a test."""

from dataclasses import replace

import structlog

from episoded.analysis.episodes.rules import (
    agents,
    follow_ups,
    interruptions,
    jobs,
    messages,
    replicas,
    restarts,
    run,
    sends,
    services,
    tasks,
    timing,
)
from episoded.analysis.episodes.summary import Summary
from episoded.analysis.findings import Evaluation, Match, Rule, RuleBook
from episoded.analysis.findings.grouping import grouped

logger = structlog.get_logger()
_MAX_PER_RULE = 25
RULES: RuleBook[Summary] = RuleBook(
    *(module.book for module in (agents, interruptions, restarts, services, replicas, messages, follow_ups)),
    *(module.book for module in (sends, timing, run, tasks, jobs)),
)


def evaluate(episode: Summary) -> Evaluation:
    """A rule that raises is logged and listed as not evaluated."""

    def log_failure(rule: Rule) -> None:
        logger.exception("a rule raised", rule=rule.id, episode=episode.episode_id)

    evaluation = RULES.evaluate(episode, log_failure)
    if len(evaluation.matches) <= _MAX_PER_RULE:
        return evaluation
    by_rule = grouped(evaluation.matches, lambda match: match.rule.id)
    return replace(
        evaluation, matches=tuple(match for same in by_rule.values() for match in _first_few(same))
    )


def _first_few(matches: list[Match]) -> list[Match]:
    kept = matches[:_MAX_PER_RULE]
    if left_out := len(matches) - len(kept):
        rule, draft = kept[-1].rule, kept[-1].draft
        note = f" Findings of this rule that are left out: {left_out:,}."
        kept[-1] = Match(rule, replace(draft, description=draft.description + note))
    return kept
