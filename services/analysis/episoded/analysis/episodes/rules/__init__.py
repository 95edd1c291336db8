"""The rules on episodes. A new one is a function in one of these modules, and a test."""

import structlog

from episoded.analysis.episodes.rules import agents, jobs, messages, run, tasks, timing
from episoded.analysis.episodes.summary import Summary
from episoded.analysis.findings import Evaluation, Rule, RuleBook

logger = structlog.get_logger()
RULES: RuleBook[Summary] = RuleBook(agents.book, messages.book, timing.book, run.book, tasks.book, jobs.book)


def evaluate(episode: Summary) -> Evaluation:
    """A rule that raises is logged and listed as not evaluated."""

    def tell(rule: Rule) -> None:
        logger.exception("a rule raised", rule=rule.id, episode=episode.episode_id)

    return RULES.evaluate(episode, tell)
