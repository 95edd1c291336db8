"""Watches the frames that pass through stomp.py. It only copies them to the watcher, which parses them."""

from __future__ import annotations

import functools
import os
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from .causes import Delivery, cause, current, describe
from .channel import Channel

_REPORTED_COMMANDS = ("SUBSCRIBE", "ABORT")


def observe(module: Any, channel: Channel) -> None:
    transport_class = module.BaseTransport
    observer = _Observer(channel)
    transmit, process_frame, notify = (
        getattr(transport_class, name) for name in ("transmit", "process_frame", "notify")
    )

    @functools.wraps(transmit)
    def observed_transmit(transport: Any, frame: Any) -> Any:
        began = time.time()
        with suppress(Exception):
            observer.sending(transport, frame)
        try:
            result = transmit(transport, frame)
        except Exception as error:
            with suppress(Exception):
                observer.transmitted(transport, frame, began, describe(error))
            raise
        with suppress(Exception):
            observer.transmitted(transport, frame, began, None)
        return result

    @functools.wraps(process_frame)
    def observed_process_frame(transport: Any, frame: Any, raw: Any) -> Any:
        delivery = None
        with suppress(Exception):
            delivery = observer.received(transport, frame, raw)
        if delivery is None:
            return process_frame(transport, frame, raw)
        token = cause.set(delivery)
        try:
            return process_frame(transport, frame, raw)
        except BaseException as error:
            delivery.raised(error)
            raise
        finally:
            cause.reset(token)
            delivery.finish()

    @functools.wraps(notify)
    def observed_notify(transport: Any, frame_type: str, *args: Any, **kwargs: Any) -> Any:
        if frame_type == "disconnected":
            channel.emit("disconnected", id(transport), essential=True)
        return notify(transport, frame_type, *args, **kwargs)

    transport_class.transmit = observed_transmit
    transport_class.process_frame = observed_process_frame
    transport_class.notify = observed_notify


class _Observer:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._connect_headers: dict[int, dict[str, str]] = {}

    def sending(self, transport: Any, frame: Any) -> None:
        if frame.cmd in ("CONNECT", "STOMP"):
            self._connect_headers[id(transport)] = _headers(frame)
        elif frame.cmd == "DISCONNECT":
            self._channel.emit("disconnecting", id(transport), essential=True)
        elif frame.cmd in _REPORTED_COMMANDS:
            self._channel.emit(frame.cmd.lower(), id(transport), _headers(frame), essential=True)

    def transmitted(self, transport: Any, frame: Any, began: float, error: str | None) -> None:
        if frame.cmd == "COMMIT":
            self._channel.emit("commit", id(transport), _headers(frame), error, essential=True)
        elif frame.cmd == "SEND":
            body = frame.body or b""
            body = body.encode(errors="replace") if isinstance(body, str) else bytes(body)
            delivery = current()
            number = delivery and delivery.number
            self._channel.emit("sent", id(transport), _headers(frame), body, began, number, error)

    def received(self, transport: Any, frame: Any, raw: bytes) -> Delivery | None:
        if frame.cmd == "MESSAGE":
            delivery = Delivery(self._channel)
            # The raw frame is sent, because decoding has already replaced any bytes that are not UTF-8.
            where = frame.headers.get("subscription"), frame.headers.get("destination")
            self._channel.emit("delivered", id(transport), delivery.number, time.time(), *where, raw)
            return delivery
        if frame.cmd == "CONNECTED":
            self._channel.open()
            details = self._connection(transport)
            self._channel.emit("connected", id(transport), time.time(), details, essential=True)
        return None

    def _connection(self, transport: Any) -> dict[str, Any]:
        connect_headers = self._connect_headers.pop(id(transport), {})
        host, port = transport.current_host_and_port
        return {
            "pid": os.getpid(),
            "name": connect_headers.get("client-id") or _listener_text(transport, "agent_name"),
            "namespace": _listener_text(transport, "namespace"),
            "broker": {
                "host": str(host),
                "port": int(port),
                "login": connect_headers.get("login"),
                "passcode": connect_headers.get("passcode"),
                "vhost": connect_headers.get("host"),
                "tls": _tls(transport.get_ssl()),
            },
        }


def _headers(frame: Any) -> dict[str, str]:
    return {str(key): str(value) for key, value in frame.headers.items() if value is not None}


def _listener_text(transport: Any, attribute: str) -> str | None:
    for listener in list(transport.listeners.values()):
        with suppress(Exception):
            value = getattr(listener, attribute)
            if value and isinstance(value, str):
                return f"{value}"
    return None


def _tls(settings: dict[str, Any] | None) -> dict[str, Any] | None:
    if settings is None:
        return None
    files = {
        key: str(Path(settings[key]).absolute()) if settings.get(key) else None
        for key in ("ca_certs", "cert_file", "key_file")
    }
    password = settings.get("password")
    return {
        **files,
        "password": password if isinstance(password, (str, bytes)) else None,
        # Older releases have no `verify`, and verify the broker only if they are given a CA.
        "verify": bool(settings.get("verify", files["ca_certs"]) or settings.get("cert_validator")),
        "protocol": int(settings.get("ssl_version") or 0),
    }
