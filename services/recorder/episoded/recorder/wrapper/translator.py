"""Translates the hook's observations into records."""

import re
import time
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

from episoded.recorder.hook import KAFKA
from episoded.recorder.receipt import Receipt, origin_of
from episoded.recorder.recorder import Recorder, is_queue
from episoded.recorder.transports import RECORDS, Transport
from episoded.recorder.wrapper.agent_broker import AgentBrokerTransport

_END_OF_HEADERS = re.compile(rb"\r?\n\r?\n")
_ESCAPED = {"\\c": ":", "\\n": "\n", "\\r": "\r", "\\\\": "\\"}
# Deliveries are remembered after their handler returns, since a thread may still be working for them.
_REMEMBERED_BYTES = 32 << 20
_RECEIPT_BYTES = 1000
_REMEMBERED_SENDS = 20_000
_SUBSCRIBING_SECONDS = 0.2
# A Kafka agent often starts its producer well before its consumer, which is what has the group.
_KAFKA_SUBSCRIBING_SECONDS = 2.0


@dataclass(frozen=True)
class Options:
    name: str | None = None
    namespace: str | None = None
    kind: str | None = None
    transport: Transport | None = None
    heartbeat_seconds: float = 10.0


@dataclass
class _Connection:
    subscriptions: dict[str, tuple[str, bool]] = field(default_factory=dict)
    transactions: dict[str, list[tuple[Any, ...]]] = field(default_factory=dict)


class Translator:
    """Each kind of observation is handled by a method named `on_<kind>`."""

    def __init__(self, options: Options, default_name: str, pid: int) -> None:
        self.recorder: Recorder | None = None
        self._options = options
        self._default_name = default_name
        self._pid = pid
        self._started_at = time.time()
        self._start_due: float | None = None
        self._name: str | None = None
        self._namespace: str | None = None
        self._group: str | None = None
        self._subscriptions: list[str] = []
        self._uses_stomp = False
        self._broker = AgentBrokerTransport()
        self._connections: dict[int, _Connection] = {}
        self._deliveries: OrderedDict[int | None, tuple[Receipt, int]] = OrderedDict()
        self._delivery_bytes = 0
        self._own_sends: OrderedDict[int, None] = OrderedDict()
        self._listens = False
        self._disconnected = False

    @property
    def has_connected(self) -> bool:
        return self._start_due is not None

    def handle(self, kind: str, *details: Any) -> None:
        getattr(self, f"on_{kind}")(*details)

    def tick(self) -> None:
        """Sends the start record after a short wait for subscriptions, since an agent may never subscribe."""
        if self._start_due is not None and time.time() > self._start_due:
            self._started_recorder()

    def exited(self, exit_code: int | None, signal: str | None) -> bool:
        """Returns False if there was nowhere to report to."""
        if not self.has_connected and self._options.transport is None:
            return False
        self._started_recorder().exit(exit_code, signal=signal)
        return True

    def on_connected(self, connection: int, at: float, details: dict[str, Any]) -> None:
        self._connections[connection] = _Connection()
        self._broker.use("stomp", details["broker"])
        if not self._uses_stomp:
            self._uses_stomp = True
            self._pid, self._started_at, self._start_due = details["pid"], at, at + _SUBSCRIBING_SECONDS
            self._name, self._namespace = details["name"], details["namespace"]
        if not self._listens:
            self._set_disconnected(False)

    def on_kafka_client(self, at: float, details: dict[str, Any]) -> None:
        """An agent's Kafka clients count as one connection. Where it also has STOMP, that names it."""
        self._connections.setdefault(KAFKA, _Connection())
        if not self.has_connected:
            self._broker.use("kafka", details["broker"])
            self._pid, self._started_at, self._start_due = details["pid"], at, at + _KAFKA_SUBSCRIBING_SECONDS
        if not self._uses_stomp:
            self._name, self._group = self._name or details["name"], self._group or details["group"]

    def on_topics(self, topics: list[str]) -> None:
        self._subscribed(*topics)
        self._start_due = min(self._start_due or 0, time.time() + _SUBSCRIBING_SECONDS)

    def on_subscribe(self, connection: int, headers: dict[str, str]) -> None:
        if connection in self._connections:
            destination = _unescaped(headers["destination"])
            queue = is_queue(destination) or headers.get("subscription-type") == "ANYCAST"
            self._connections[connection].subscriptions[_unescaped(headers.get("id", ""))] = (
                destination,
                queue,
            )
            self._listens = True
            self._subscribed(destination)
            self._set_disconnected(False)

    def on_disconnecting(self, connection: int) -> None:
        self._connections.pop(connection, None)

    def on_disconnected(self, connection: int) -> None:
        lost = self._connections.pop(connection, None)
        for held in lost.transactions.values() if lost else ():
            for headers, body, at, cause in held:
                self.on_sent(connection, headers, body, at, cause, "the connection ended before the commit")
        # A listening agent still counts as connected if it loses only a second connection that it sends on.
        if lost is not None and (lost.subscriptions or not self._listens):
            self._set_disconnected(True)

    def on_delivered(
        self, connection: int, number: int, at: float, subscription: str, destination: str, frame: bytes
    ) -> None:
        subscriptions = self._connections.get(connection, _Connection()).subscriptions
        subscribed, queue = subscriptions.get(subscription, (destination, is_queue(destination)))
        body = _END_OF_HEADERS.split(frame, maxsplit=1)[-1]
        receipt = self._new_receipt(number, body, subscribed, queue)
        # A message from a queue is always reported, whoever it was meant for, because no other agent can get it.
        if queue or self._is_for_agent(destination or subscribed, body):
            receipt.begin(at=at)

    def on_polled(self, number: int, at: float, topic: str, body: bytes) -> None:
        """Unlike on a STOMP topic, an agent's own messages count: one process often has several steps."""
        receipt = self._new_receipt(number, body, topic, False)
        namespace = self._started_recorder().namespace
        if topic != RECORDS and (not namespace or origin_of(body)[0] in (None, namespace)):
            receipt.begin(at=at)

    def on_failed(self, number: int, at: float, error: str) -> None:
        if receipt := self._receipt(number):
            receipt.failed(error, at=at)

    def on_finished(self, number: int, at: float) -> None:
        if receipt := self._receipt(number):
            receipt.finish(at=at)

    def on_sent(
        self,
        connection: int,
        headers: dict[str, str],
        body: bytes,
        at: float,
        cause: int | None,
        error: str | None,
    ) -> None:
        if not error and (transaction := headers.pop("transaction", None)):
            held = self._connections.get(connection, _Connection()).transactions
            held.setdefault(transaction, []).append((headers, body, at, cause))
            return
        destination = _unescaped(headers["destination"])
        if _without_topic_prefix(destination) == RECORDS:
            return
        queue = is_queue(destination) or headers.get("destination-type") == "ANYCAST"
        self._own_sends[hash((_without_topic_prefix(destination), body))] = None
        if len(self._own_sends) > _REMEMBERED_SENDS:
            self._own_sends.popitem(last=False)
        self._started_recorder().sent(
            destination, body, caused_by=self._receipt(cause), queue=queue, at=at, error=error
        )

    def on_commit(self, connection: int, headers: dict[str, str], error: str | None) -> None:
        for held_headers, body, at, cause in self.on_abort(connection, headers):
            self.on_sent(connection, held_headers, body, at, cause, error)

    def on_abort(self, connection: int, headers: dict[str, str]) -> list[tuple[Any, ...]]:
        return self._connections.get(connection, _Connection()).transactions.pop(headers["transaction"], [])

    def on_dropped(self, count: int) -> None:
        if self.has_connected:
            self._started_recorder().count_dropped(count)

    def _subscribed(self, *destinations: str) -> None:
        if self.recorder is None:
            self._subscriptions += [name for name in destinations if name not in self._subscriptions]
        else:
            self.recorder.subscribed(*destinations)

    def _new_receipt(self, number: int, body: bytes, destination: str, queue: bool) -> Receipt:
        recorder = self._started_recorder()
        receipt = recorder.consume(body, destination=destination, queue=queue, outcome="received")
        size = _RECEIPT_BYTES + queue * len(body)
        self._deliveries[number] = receipt, size
        self._delivery_bytes += size
        while self._delivery_bytes > _REMEMBERED_BYTES and len(self._deliveries) > 1:
            self._delivery_bytes -= self._deliveries.popitem(last=False)[1][1]
        return receipt

    def _new_recorder(self) -> Recorder:
        name = self._options.name or self._name
        return Recorder(
            name or self._default_name,
            namespace=self._options.namespace or self._namespace,
            transport=self._options.transport or self._broker,
            kind=self._options.kind or (None if name else self._group),
            subscriptions=self._subscriptions,
            heartbeat_seconds=self._options.heartbeat_seconds,
        )

    def _started_recorder(self) -> Recorder:
        self.recorder = self.recorder or self._new_recorder()
        return self.recorder.start(pid=self._pid, at=self._started_at)

    def _receipt(self, number: int | None) -> Receipt | None:
        return self._deliveries[number][0] if number in self._deliveries else None

    def _set_disconnected(self, disconnected: bool) -> None:
        if disconnected != self._disconnected:
            self._disconnected = disconnected
            self._started_recorder().heartbeat(connected=not disconnected)

    def _is_for_agent(self, destination: str, body: bytes) -> bool:
        """A topic also delivers the agent's own messages, and those of other namespaces."""
        if (
            _without_topic_prefix(destination) == RECORDS
            or hash((_without_topic_prefix(destination), body)) in self._own_sends
        ):
            return False
        namespace, sender = origin_of(body)
        agent = self._started_recorder()
        return sender != agent.name and (not agent.namespace or namespace in (None, agent.namespace))


def _without_topic_prefix(destination: str) -> str:
    return destination.removeprefix("/topic/")


def _unescaped(value: str) -> str:
    return re.sub(r"\\[cnr\\]", lambda escape: _ESCAPED[escape[0]], value)
