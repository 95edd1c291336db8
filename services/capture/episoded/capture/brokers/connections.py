"""TLS, and the messages for a failed connection, for every kind of broker."""

import os
import ssl
from pathlib import Path

from episoded.capture.brokers.settings import BrokerSettings
from episoded.capture.registry.settings import RegistrySettings
from episoded.schemas.errors import InputError
from episoded.schemas.text import decode_text


def tls_context(settings: BrokerSettings | RegistrySettings, source: str) -> ssl.SSLContext | None:
    if not settings.tls:
        return None
    cert_file, key_file = (path and path.expanduser() for path in (settings.cert_file, settings.key_file))
    context = trusting(settings.ca_file, f"{source}.ca_file")
    context.check_hostname = settings.check_hostname
    if cert_file:
        # With no password at all, OpenSSL would ask for one on the terminal.
        password = settings.key_password.get_secret_value() if settings.key_password else ""
        try:
            context.load_cert_chain(cert_file, key_file, lambda: password)
        except OSError as error:
            raise InputError(
                f"cannot read the client certificate {cert_file} and its key: {cause_of(error)}; "
                f"check {source}.cert_file, key_file and key_password"
            ) from None
    return context


def trusting(ca_file: Path | None, setting: str) -> ssl.SSLContext:
    """With no file, it trusts the system's authorities."""
    ca_file = ca_file and ca_file.expanduser()
    try:
        return ssl.create_default_context(cadata=_certificates(ca_file) if ca_file else None)
    except OSError as error:
        raise InputError(
            f"cannot read the CA file {ca_file}: {cause_of(error)}; point {setting} at a PEM file"
        ) from None


def _certificates(path: Path) -> str:
    """The file's ASCII characters. Never empty, because `ssl` would then trust the system's authorities."""
    return decode_text(path.read_bytes()).encode("ascii", errors="ignore").decode() + "\n"


def untrusted(error: ssl.SSLCertVerificationError, address: str, source: str) -> InputError:
    return InputError(
        f"the certificate of {address} is not trusted ({error.verify_message}); "
        f"check the host's name, and set {source}.ca_file to the authority that signed it"
    )


def cause_of(error: BaseException) -> str:
    if isinstance(error, ssl.SSLError):
        return (error.reason or "not usable for TLS").replace("_", " ").lower()
    if isinstance(error, OSError) and error.errno:
        return (os.strerror(error.errno) if error.errno > 0 else str(error.strerror)).lower()
    return str(error) or ("no answer" if isinstance(error, TimeoutError) else "the connection was closed")


def one_line(text: str, settings: BrokerSettings) -> str:
    """A broker's message as one short line. The password is hidden, because a broker may quote it."""
    if settings.password and (secret := settings.password.get_secret_value()) not in ("", settings.user):
        text = text.replace(secret, "***")
    return " ".join(text.split())[:300]
