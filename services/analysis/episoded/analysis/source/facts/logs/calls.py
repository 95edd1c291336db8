"""The calls that write log lines, and what their words claim."""

import ast
import re
from dataclasses import dataclass

from episoded.analysis.source.code.graph import Code
from episoded.analysis.source.code.literals import UNKNOWN_PART, mask_placeholders, texts
from episoded.analysis.source.code.program import Function
from episoded.analysis.source.code.syntax import last_name, literal_text, receiver

_LEVELS = {"debug", "info", "success", "warning", "warn", "error", "exception", "critical"}
_BAD_LEVELS = {"warning", "warn", "error", "exception", "critical"}
_PRINTERS = {"print", "echo", "secho", "log", "_log", "flash"}
_MESSAGE_PARAMETERS = {"msg", "text", "line", "message"}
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
    found: dict[ast.AST, LogCall] = {call: log for call in code.calls if (log := _library_log(code, call))}
    # A second pass finds wrappers of wrappers.
    for _ in range(2):
        writers = [code.owner[call] for call in found]
        for function in dict.fromkeys(writers):
            if level := _wrapper_level(code, function, found):
                calls = (call for call in code.callers.get(function, []) if call.args and call not in found)
                found |= {call: LogCall(call, level, _template(code, call.args[0]).strip()) for call in calls}
    return found


def _library_log(code: Code, call: ast.Call) -> LogCall | None:
    name, on = last_name(call), last_name(receiver(call) or ast.Pass())
    if name in _LEVELS and on == "messages" and len(call.args) > 1:  # Django's, which take the request first.
        return LogCall(call, name, _template(code, call.args[1]).strip())
    is_logger = name in _LEVELS and bool(on) and "log" in (on + code.external(call)).lower()
    is_stream = name == "write" and ("log" in on.lower() or on in ("stdout", "stderr"))
    if not call.args or not (is_logger or is_stream or name in _PRINTERS):
        return None
    message = call.args[0]
    if isinstance(message, ast.Call) and message.args and last_name(receiver(message) or message) == "style":
        name, message = last_name(message).lower(), message.args[0]
    template = _template(code, message)
    return LogCall(call, name, (mask_placeholders(template) if call.args[1:] else template).strip())


def _wrapper_level(code: Code, function: Function, logs: dict[ast.AST, LogCall]) -> str | None:
    """If the function does nothing but log its first argument, the level at which it does."""
    first = next(iter(function.parameters), "")
    if first not in _MESSAGE_PARAMETERS or any(returned.value for returned in function.returns):
        return None
    own = [logs[call] for call in function.calls if call in logs]
    others = (
        call
        for call in function.calls
        if call not in logs and isinstance(code.parent[call], ast.Expr | ast.Await)
    )
    uses = set(function.uses.get(first, []))
    if any(last_name(call) != "flush" for call in others) or not any(
        uses.intersection(ast.walk(log.call)) for log in own
    ):
        return None
    return "error" if any(log.reports_failure for log in own) else own[0].level


def _template(code: Code, message: ast.expr) -> str:
    if isinstance(message, ast.JoinedStr):
        return "".join(literal_text(part) or UNKNOWN_PART for part in message.values)
    return next(iter(texts(code.local, message)), UNKNOWN_PART)
