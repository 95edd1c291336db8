"""The calls that write log lines, and what their words claim."""

import ast
import re
from dataclasses import dataclass

from episoded.analysis.source.code.graph import Code
from episoded.analysis.source.code.literals import UNKNOWN_PART, mask_placeholders, texts
from episoded.analysis.source.code.syntax import last_name, literal_text, receiver

_LEVELS = {"debug", "info", "success", "warning", "warn", "error", "exception", "critical"}
_BAD_LEVELS = {"warning", "warn", "error", "exception", "critical"}
_PRINTERS = {"print", "echo", "secho", "log", "_log"}
FAILURE_WORDS = re.compile(
    r"fail|error|exception|traceback"
    r"|\b(cannot|could ?n[o']t|unable|missing|skipp|timed out|warning|not\b|no\b)",
    re.I,
)
_SUCCESS = re.compile(
    r"succe|\b(sent|saved|written|wrote|published|broadcast(ed)?|uploaded|created|stored|delivered|registered"
    r"|installed|updated|injected|configured|applied|complete[d]?|finished|done|ok)\b",
    re.I,
)
_ACTION_DONE = re.compile(
    r"\b((re)?(started|loaded|built|connected|moved|named|stored)|stopped|launched|booted|added|deleted|deployed"
    r"|enabled|disabled|synced|copied|submitted|mounted|migrated|(de)?activated|initiali[sz]ed|imported|exported"
    r"|provisioned|processed|ready|is up|are up)\b",
    re.I,
)
_OUTCOME_ONLY = re.compile("succe|complete|finished|done|ok|ready", re.I)
_COMPLETION = re.compile(r"\b(complete[d]?|finished|done|succeeded|is ready|ready[.!]*$)", re.I)
_PROMISE = re.compile(
    r"background|\b(will|when|once|until|after|wait\w*|start(ed|ing)|queued|scheduled)\b", re.I
)


@dataclass(frozen=True)
class LogCall:
    call: ast.Call
    level: str
    template: str

    @property
    def reports_failure(self) -> bool:
        return self.level in _BAD_LEVELS or bool(FAILURE_WORDS.search(self.template))

    @property
    def claims_success(self) -> bool:
        return not self.reports_failure and bool(_SUCCESS.search(self.template))

    @property
    def claims_action_done(self) -> bool:
        """Wider than `claims_success`: also "Agents started" and "User added"."""
        return self.claims_success or (not self.reports_failure and bool(_ACTION_DONE.search(self.template)))

    @property
    def actions(self) -> str:
        """The words that say what was done, such as "saved" and "started"."""
        said = (found[0] for pattern in (_SUCCESS, _ACTION_DONE) for found in pattern.finditer(self.template))
        return " ".join(word for word in said if not _OUTCOME_ONLY.match(word))

    @property
    def claims_completion(self) -> bool:
        return (
            not self.reports_failure
            and bool(_COMPLETION.search(self.template))
            and not _PROMISE.search(self.template)
        )


def find_log_calls(code: Code) -> dict[ast.AST, LogCall]:
    found: dict[ast.AST, LogCall] = {}
    for call in code.calls:
        name, on = last_name(call), receiver(call)
        is_logger = (
            name in _LEVELS and on is not None and "log" in (last_name(on) + code.external(call)).lower()
        )
        is_stream = name == "write" and on is not None and "log" in last_name(on).lower()
        if call.args and (is_logger or is_stream or name in _PRINTERS):
            template = _template(code, call.args[0])
            found[call] = LogCall(
                call, name, (mask_placeholders(template) if call.args[1:] else template).strip()
            )
    return found


def _template(code: Code, message: ast.expr) -> str:
    if isinstance(message, ast.JoinedStr):
        return "".join(literal_text(part) or UNKNOWN_PART for part in message.values)
    return next(iter(texts(code.local, message)), UNKNOWN_PART)
