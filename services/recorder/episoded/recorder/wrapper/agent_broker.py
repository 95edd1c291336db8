"""Sends records to the agent's own broker, with the agent's login and TLS settings."""

import ssl
from collections.abc import Callable, Sequence
from typing import Any

from episoded.recorder.transports.kafka import KafkaTransport
from episoded.recorder.transports.stomp import StompTransport

_PASSWORD_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")


class AgentBrokerTransport:
    def __init__(self) -> None:
        self._wanted: tuple[str, dict[str, Any]] = "", {}
        self._in_use: tuple[object, StompTransport | KafkaTransport] | None = None

    def use(self, protocol: str, settings: dict[str, Any]) -> None:
        """The settings are those that the hook read from a client of that protocol."""
        self._wanted = protocol, settings

    def __call__(self, records: Sequence[bytes]) -> None:
        protocol, settings = wanted = self._wanted
        if self._in_use is None or self._in_use[0] != wanted:
            self.close()
            self._in_use = wanted, _TRANSPORTS[protocol](settings)
        self._in_use[1](records)

    def close(self) -> None:
        in_use, self._in_use = self._in_use, None
        if in_use is not None:
            in_use[1].close()


def _like_stomp(settings: dict[str, Any]) -> StompTransport:
    if tls := settings["tls"]:
        tls = _tls_context(
            verify=tls["verify"],
            check_hostname=tls["protocol"] == ssl.PROTOCOL_TLS_CLIENT,
            ca_file=tls["ca_certs"],
            chain=(tls["cert_file"], tls["key_file"], tls["password"]),
        )
    options: dict[str, Any] = settings | {"tls": tls}
    return StompTransport(**options)


def _like_kafka(settings: dict[str, Any]) -> KafkaTransport:
    protocol, mechanism = settings["protocol"].upper(), settings["mechanism"].upper()
    options: dict[str, Any] = {"security_protocol": protocol}
    if protocol.startswith("SASL"):
        if mechanism not in _PASSWORD_MECHANISMS:
            raise ValueError(
                f"the agent's {mechanism} login cannot be copied; give --to the daemon's address"
            )
        options |= {
            "sasl_mechanism": mechanism,
            "sasl_plain_username": settings["user"],
            "sasl_plain_password": settings["password"],
        }
    if protocol.endswith("SSL"):
        options["ssl_context"] = _tls_context(**settings["tls"])
    return KafkaTransport(settings["servers"], **options)


_TRANSPORTS: dict[str, Callable[[dict[str, Any]], StompTransport | KafkaTransport]] = {
    "stomp": _like_stomp,
    "kafka": _like_kafka,
}


def _tls_context(
    *,
    verify: bool,
    check_hostname: bool,
    chain: tuple[str | None, str | None, str | bytes | None],
    ca_file: str | None = None,
    ca_folder: str | None = None,
    ca_data: str | bytes | None = None,
) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = verify and check_hostname
    if not verify:
        context.verify_mode = ssl.CERT_NONE
    elif ca_file or ca_folder or ca_data:
        context.load_verify_locations(ca_file, ca_folder, ca_data)
    else:
        context.load_default_certs()
    cert_file, key_file, password = chain
    if cert_file:
        context.load_cert_chain(cert_file, key_file, password or "")
    return context
