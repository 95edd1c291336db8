"""The rules on source. Each is one function, and prefers to miss a bug over reporting a false one."""

from episoded.analysis.findings import RuleBook
from episoded.analysis.source.rules.failures import exit_codes, false_success
from episoded.analysis.source.rules.messages import destinations, payloads, replies, types
from episoded.analysis.source.rules.state import early_reads, lifecycle, settings
from episoded.analysis.source.rules.timing import blocking, completion, deadlines, races

RULES = RuleBook(
    blocking.book,
    completion.book,
    deadlines.book,
    destinations.book,
    early_reads.book,
    exit_codes.book,
    false_success.book,
    lifecycle.book,
    payloads.book,
    races.book,
    replies.book,
    settings.book,
    types.book,
)
