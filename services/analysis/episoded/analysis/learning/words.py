"""What names suggest. A name only ranks candidates that the traffic itself bears out."""

import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")
_WRAPPERS = {"msg", "message", "header", "headers", "meta", "metadata", "envelope", "detail", "body", "data"}
_WRAPPERS |= {"payload", "content", "ce", "x", "name"}
_TYPE = {"type", "event", "kind", "command", "cmd", "action", "operation", "op", "method", "verb"}
_STATE = {"status", "state", "stage", "step", "phase", "result", "outcome"}
_SENDER = {
    "sender",
    "source",
    "service",
    "producer",
    "publisher",
    "emitter",
    "origin",
    "from",
    "agent",
    "app",
}
_SENDER |= {"application", "component", "by", "svc", "src"}
_ID = {"id", "uid", "uuid", "guid", "key", "ref", "reference", "number", "no", "nr"}
_WORKFLOW = {
    "execution",
    "workflow",
    "saga",
    "correlation",
    "process",
    "conversation",
    "traceparent",
    "trace",
}
_PARTY = {"user", "customer", "account", "tenant", "client", "host", "device", "product", "email"}
_TOTAL = {"total", "count", "num", "n", "expected"}
_ERROR = {"error", "exception", "reason", "cause", "failure"}
_UNHAPPY = (
    "fail",
    "error",
    "reject",
    "declin",
    "refus",
    "denied",
    "cancel",
    "abort",
    "expire",
    "timeout",
    "refund",
)
_STEM_LETTERS = 4


def words_of(name: str) -> list[str]:
    """`$header.orderId` gives header, order and id."""
    return [word.lower() for word in _WORD.findall(name)]


def core(words: list[str]) -> list[str]:
    """Without the words that only say where a field sits."""
    return [word for word in words if word not in _WRAPPERS]


def stems_of(name: str) -> set[str]:
    """Equal for `shipment` and `shipped`."""
    return {word[:_STEM_LETTERS] for word in words_of(name) if len(word) > 2}


def names_a_type(words: list[str]) -> bool:
    """As `event.name`, `ce_type` and Spring's `__TypeId__` do, but neither `content-type` nor `card_type`."""
    rest = set(core(words)) - ({"id"} if "type" in words else set())
    return bool(rest) and rest <= _TYPE and words[-2:] != ["content", "type"]


def names_a_state(words: list[str]) -> bool:
    return bool(words) and words[-1] in _STATE | _TYPE | {"name"}


def names_a_sender(words: list[str]) -> bool:
    rest = [word for word in core(words) if word != "id"]
    return bool(rest) and rest[-1] in _SENDER and rest[-2:] != ["user", "agent"]


def names_an_id(words: list[str]) -> bool:
    return bool(words) and words[-1] in _ID


def names_a_message_id(words: list[str]) -> bool:
    return names_an_id(words) and set(core(words)) - {"event"} <= {"id", "uid", "uuid", "guid"}


def names_a_workflow(words: list[str]) -> bool:
    return not _WORKFLOW.isdisjoint(words)


def names_a_party(words: list[str]) -> bool:
    """Someone or something that takes part in many episodes."""
    return not _PARTY.isdisjoint(words)


def names_a_total(words: list[str]) -> bool:
    return not _TOTAL.isdisjoint(words)


def names_an_error(words: list[str]) -> bool:
    return not _ERROR.isdisjoint(words)


def is_unhappy(msg_type: str) -> bool:
    return any(word.startswith(_UNHAPPY) for word in words_of(msg_type))


def are_alike(one: list[str], other: list[str]) -> bool:
    """Whether two fields may be one thing: `orderId` is like `data.order_id`, `order` and `id`, but not `bill_id`."""
    things = [[word for word in core(words) if word not in _ID] for words in (one, other)]
    if not all(things):
        return all(names_an_id(words) for words in (one, other))
    return things[0][-1] == things[1][-1]
