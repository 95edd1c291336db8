"""Tracks which delivery the running code is handling, across threads, and whether the handling failed."""

from __future__ import annotations

import functools
import itertools
import logging
import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

from .channel import Channel

_numbers = itertools.count(1)


class Delivery:
    def __init__(self, channel: Channel) -> None:
        self.number = next(_numbers)
        self.in_handler = True
        self._channel = channel
        self._failed = False

    def finish(self) -> None:
        if self.in_handler:
            self.in_handler = False
            self._channel.emit("finished", self.number, time.time())

    def fail(self, text: str) -> None:
        if not self._failed:
            self._failed = True
            self._channel.emit("failed", self.number, time.time(), text)

    def raised(self, error: BaseException) -> None:
        if not isinstance(error, SystemExit) or error.code:
            with suppress(Exception):
                self.fail(describe(error))


class Awaited:
    """The cause in a task that waits for another task or thread, which may fetch a message for it."""

    def __init__(self, delivery: Delivery | None = None) -> None:
        self.delivery = delivery


cause: ContextVar[Delivery | Awaited | None] = ContextVar("episoded_cause", default=None)
_this_thread = threading.local()


def current() -> Delivery | None:
    found = cause.get()
    return found.delivery if isinstance(found, Awaited) else found


@functools.lru_cache(None)  # once, however many client libraries the agent has
def follow() -> None:
    _follow_threads()
    _follow_pools()
    _clear_cause_at_queues()
    _notice_logged_errors()


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def _follow_threads() -> None:
    start = threading.Thread.start

    @functools.wraps(start)
    def start_with_cause(thread: Any) -> None:
        delivery = current()
        # A handler that reconnects starts stomp.py's own threads, which outlive its message.
        owner = getattr(getattr(thread, "_target", None), "__module__", None) or ""
        if delivery is not None and not owner.startswith("stomp."):
            run = thread.run

            def run_for_delivery() -> None:
                thread.__dict__.pop("run", None)
                cause.set(delivery)
                _this_thread.inherited = True
                try:
                    run()
                except BaseException as error:
                    if current() is delivery:
                        delivery.raised(error)
                    raise

            thread.run = run_for_delivery
        start(thread)

    threading.Thread.start = start_with_cause  # type: ignore[method-assign, assignment]


def _follow_pools() -> None:
    submit: Any = ThreadPoolExecutor.submit

    @functools.wraps(submit)
    def submit_with_cause(pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        delivery = current()
        if delivery is None:
            return submit(pool, function, *args, **kwargs)

        def work() -> Any:
            token = cause.set(delivery)
            try:
                return function(*args, **kwargs)
            except BaseException as error:
                # A handler that is still running may be waiting for this result, and catch the error.
                if not delivery.in_handler and current() is delivery:
                    delivery.raised(error)
                raise
            finally:
                cause.reset(token)

        # `submit` may start a pool thread, which must not inherit the cause: it later serves other deliveries.
        token = cause.set(None)
        try:
            return submit(pool, work)
        finally:
            cause.reset(token)

    ThreadPoolExecutor.submit = submit_with_cause  # type: ignore[method-assign]


def _clear_cause_at_queues() -> None:
    get = queue.Queue.get

    @functools.wraps(get)
    def get_without_cause(self: Any, *args: Any, **kwargs: Any) -> Any:
        # A worker that takes its jobs from a queue no longer works for the delivery that started it.
        # A LifoQueue does not count, because `requests` uses one as its connection pool in every call.
        if getattr(_this_thread, "inherited", False) and not isinstance(self, queue.LifoQueue):
            _this_thread.inherited = False
            cause.set(None)
        return get(self, *args, **kwargs)

    queue.Queue.get = get_without_cause  # type: ignore[method-assign]


def _notice_logged_errors() -> None:
    # Adding a handler instead would turn the agent's own `basicConfig` into a no-op.
    call_handlers = logging.Logger.callHandlers

    @functools.wraps(call_handlers)
    def call_handlers_and_notice(logger: logging.Logger, record: logging.LogRecord) -> None:
        delivery = current()
        # aiokafka's own tasks inherit the cause of a handler that starts a client.
        if (
            delivery is not None
            and record.levelno >= logging.ERROR
            and not record.name.startswith("aiokafka")
        ):
            with suppress(Exception):
                text = record.getMessage()
                error = record.exc_info[1] if record.exc_info else None
                if error is not None and str(error) not in text:
                    text = f"{text} ({describe(error)})"
                delivery.fail(text)
        call_handlers(logger, record)

    logging.Logger.callHandlers = call_handlers_and_notice  # type: ignore[method-assign, assignment]
