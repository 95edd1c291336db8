"""Reads schemas from a registry that has Confluent's REST API. It only ever reads."""

from typing import Any
from urllib.parse import quote, urlsplit

import httpx

from episoded.capture.brokers.connections import cause_of, tls_context
from episoded.capture.parsing.schema_names import GUID, describe
from episoded.capture.registry.proto_compiler import compile_texts
from episoded.capture.registry.settings import RegistrySettings
from episoded.capture.registry.stored import RegistryDown, Schema, SchemaUnavailable

TIMEOUT_SECONDS = 5
_MOST_REFERENCES = 500


class Registry:
    def __init__(self, settings: RegistrySettings) -> None:
        self._settings = settings
        self._tls = tls_context(settings, "registry")
        self.address = urlsplit(settings.url).netloc.rpartition("@")[2]

    async def fetch(self, name: str) -> Schema:
        """Raises SchemaUnavailable."""
        path = f"schemas/{'guids' if name.startswith(GUID) else 'ids'}/{name.partition(':')[2]}"
        try:
            async with self._client() as client:
                found = await self._get(client, path, describe(name))
                kind = found.get("schemaType") or "AVRO"
                if kind == "JSON":
                    return Schema(format=kind)
                texts: dict[str, str] = {}
                await self._add_references(client, found, texts, set())
            if kind == "PROTOBUF":
                return Schema(format=kind, parts=await compile_texts(found["schema"], texts))
            return Schema(format=kind, parts=[*texts.values(), found["schema"]])
        except (KeyError, TypeError, AttributeError, ValueError):
            raise SchemaUnavailable(f"the registry's answer for {describe(name)} is no schema") from None

    async def check(self) -> None:
        """Raises SchemaUnavailable."""
        async with self._client() as client:
            await self._get(client, "schemas/types", "list of schema types; check registry.url")

    def _client(self) -> httpx.AsyncClient:
        user, password, token = self._settings.user, self._settings.password, self._settings.token
        return httpx.AsyncClient(
            base_url=self._settings.url,
            auth=(user, password.get_secret_value() if password else "") if user else None,
            headers={"Authorization": f"Bearer {token.get_secret_value().strip()}"} if token else {},
            verify=self._tls or False,
            timeout=TIMEOUT_SECONDS,
        )

    async def _add_references(
        self, client: httpx.AsyncClient, schema: dict[str, Any], texts: dict[str, str], begun: set[str]
    ) -> None:
        """Each reference is added after those that it needs itself."""
        for reference in schema.get("references") or ():
            name, subject, version = reference["name"], reference["subject"], int(reference["version"])
            if name in begun:
                continue
            begun.add(name)
            if len(begun) > _MOST_REFERENCES:
                raise SchemaUnavailable(f"a schema refers to more than {_MOST_REFERENCES} others")
            path = f"subjects/{quote(subject, safe='')}/versions/{version}?deleted=true"
            found = await self._get(client, path, f"version {version} of {subject}")
            await self._add_references(client, found, texts, begun)
            texts[name] = found["schema"]

    async def _get(self, client: httpx.AsyncClient, path: str, what: str) -> Any:
        registry = f"the schema registry at {self.address}"
        try:
            response = await client.get(path)
        except httpx.TimeoutException:
            raise RegistryDown(f"{registry} gave no answer in {TIMEOUT_SECONDS} s") from None
        except httpx.LocalProtocolError:  # its text would quote the token
            raise RegistryDown("registry.token holds characters that a header cannot") from None
        except httpx.HTTPError as error:
            raise RegistryDown(f"cannot reach {registry}: {cause_of(error)}") from None
        if response.status_code == 401:
            raise RegistryDown(f"{registry} refuses the login; check registry.user and password, or token")
        if response.status_code == 403:
            raise SchemaUnavailable(f"{registry} does not let this login read {what}")
        if response.is_client_error and response.status_code != 429:
            raise SchemaUnavailable(f"{registry} has no {what}")
        try:
            return response.raise_for_status().json()
        except (httpx.HTTPStatusError, ValueError):
            raise RegistryDown(f"{registry} answered {response.status_code}, with no schema") from None
