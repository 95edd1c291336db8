"""The rules on source. Each is one function; precision comes before recall."""

from episoded.analysis.findings import RuleBook
from episoded.analysis.source.rules import deadlines, lifecycle, messages, ordering, results, settings

RULES = RuleBook(deadlines.book, lifecycle.book, messages.book, ordering.book, results.book, settings.book)
