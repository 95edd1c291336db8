"""AMQP bindings, through which a queue gets messages that were sent under another name."""

import ast
from dataclasses import dataclass

from episoded.analysis.source.code.graph import Code
from episoded.analysis.source.code.literals import texts, with_wildcards
from episoded.analysis.source.code.syntax import argument, last_name
from episoded.analysis.source.facts.messaging.bus import Send, may_be_same


@dataclass(frozen=True)
class Binding:
    """`*` is a part that is computed or, in the key, left out, as for a fanout exchange."""

    queue: str
    exchange: str
    key: str

    def takes(self, code: Code, send: Send) -> bool:
        if not may_be_same(self.key or "*", send.destination):
            return False
        wrappers = code.called_from(filter(None, [code.target(send.call)]), 2)
        calls = [send.call, *(call for wrapper in wrappers for call in wrapper.calls)]
        publishes = (call for call in calls if last_name(call) == "basic_publish")
        exchanges = (name for call in publishes for name in _names(code, argument(call, 0, "exchange")))
        return any(name and may_be_same(name, self.exchange) for name in exchanges)


def find_bindings(code: Code) -> list[Binding]:
    return [
        Binding(queue, exchange, key)
        for call in code.calls
        if last_name(call) == "queue_bind"
        for queue in _names(code, argument(call, 0, "queue"))
        for exchange in _names(code, argument(call, 1, "exchange"))
        for key in _names(code, argument(call, 2, "routing_key"))
    ]


def _names(code: Code, node: ast.expr | None) -> list[str]:
    return [with_wildcards(text) for text in texts(code.values, node)] if node else ["*"]
