"""The rules on episodes. A new one is a function in one of these modules, and a test."""

from episoded.analysis.episodes.rules import agents, jobs, messages, run, tasks, timing
from episoded.analysis.episodes.summary import Summary
from episoded.analysis.findings import RuleBook

RULES: RuleBook[Summary] = RuleBook(agents.book, messages.book, timing.book, run.book, tasks.book, jobs.book)
