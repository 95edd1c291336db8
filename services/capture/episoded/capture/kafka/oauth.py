"""Kafka's OAUTHBEARER login, with tokens from OAuth's client credentials grant."""

import asyncio
import time
from contextlib import suppress
from typing import Any
from urllib.parse import quote_plus

import httpx
from aiokafka.abc import AbstractTokenProvider
from aiokafka.conn import AIOKafkaConnection, OAuthAuthenticator
from pydantic import BaseModel, Field, ValidationError

from episoded.capture.brokers.connections import one_line, trusting
from episoded.capture.brokers.settings import KafkaSettings

_ANSWER_SECONDS = 10
_USED_SHARE_OF_LIFETIME = 0.8


class TokenError(ConnectionError):
    """There is no token now. It is an OSError, after which aiokafka tries to connect again."""


class TokenRefused(TokenError):
    """There will be none with these settings."""


class _Grant(BaseModel):
    access_token: str = Field(pattern=r"^[!-~]+$")
    expires_in: float = 60


class TokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._trusted = trusting(settings.token_ca_file, "kafka.token_ca_file")
        self._token, self._renew_at = "", 0.0
        self._lock = asyncio.Lock()

    async def token(self) -> str:
        async with self._lock:
            if (asked_at := time.monotonic()) >= self._renew_at:
                grant = await self._fetch()
                self._token = grant.access_token
                self._renew_at = asked_at + grant.expires_in * _USED_SHARE_OF_LIFETIME
            return self._token

    def extensions(self) -> dict[str, str]:
        return dict(each.split("=", 1) for each in self._settings.sasl_extensions)

    def forget(self) -> None:
        self._renew_at = 0

    async def _fetch(self) -> _Grant:
        settings = self._settings
        assert settings.token_url
        assert settings.user
        assert settings.password
        where = f"the token endpoint {settings.token_url}"
        form = {"grant_type": "client_credentials"} | ({"scope": settings.scope} if settings.scope else {})
        login = quote_plus(settings.user), quote_plus(settings.password.get_secret_value())
        try:
            async with httpx.AsyncClient(verify=self._trusted, timeout=_ANSWER_SECONDS) as client:
                answer = await client.post(settings.token_url, data=form, auth=login)
        except httpx.HTTPError as error:
            raise TokenError(
                f"cannot reach {where}: {one_line(str(error), settings) or 'no answer'}"
            ) from None
        if answer.is_server_error or answer.status_code in (408, 429):
            raise TokenError(f"{where} answers {answer.status_code}")
        if not answer.is_success:
            cause = str(answer.status_code)
            with suppress(ValueError, LookupError, TypeError):
                cause += f" {answer.json()['error']}"
            raise TokenRefused(
                f"{where} refused the client {settings.user} ({one_line(cause, settings)}); "
                "check kafka.token_url, user, password and scope"
            )
        try:
            return _Grant.model_validate_json(answer.content)
        except ValidationError:
            raise TokenRefused(f"{where} answers with no access_token; check kafka.token_url") from None


class _Authenticator(OAuthAuthenticator):  # type: ignore[misc]
    async def step(self, payload: bytes | None) -> Any:
        """Kafka refuses a token with a challenge, and reports the failure only once that is answered (RFC 7628)."""
        return (b"\x01", True) if payload else await super().step(payload)


class Connection(AIOKafkaConnection):  # type: ignore[misc]
    """aiokafka's own takes a refused token for a login, and Kafka's next answer for a cluster with no topics."""

    def authenticator_oauth(self) -> _Authenticator:
        return _Authenticator(sasl_oauth_token_provider=self._sasl_oauth_token_provider)
