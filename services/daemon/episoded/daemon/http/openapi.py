"""Adds to the OpenAPI document what the guard asks of every route, which FastAPI cannot see."""

from copy import deepcopy
from typing import Any

from fastapi import FastAPI

from episoded.daemon.http.guard import OPEN_TO_ALL

_SCHEMES = {
    "token": {"type": "http", "scheme": "bearer", "description": "The setting `token`."},
    "token_as_password": {"type": "http", "scheme": "basic", "description": "The same, with any user name."},
}
_REFUSALS = {
    "401": {"description": "A token is set, and the request lacks it."},
    "403": {"description": "The host name is unknown, or a post came from another site's page."},
}


class DocumentedApp(FastAPI):
    needs_token = False

    def openapi(self) -> dict[str, Any]:
        document = deepcopy(super().openapi())
        document.setdefault("components", {}).setdefault("securitySchemes", {}).update(_SCHEMES)
        ways: list[dict[str, list[str]]] = [{name: []} for name in _SCHEMES]
        if not self.needs_token:
            ways.append({})  # says that a request without credentials is accepted too
        for path, operations in document["paths"].items():
            for operation in () if path in OPEN_TO_ALL else operations.values():
                # A route's own requirement, such as the write token, comes on top of the guard's.
                operation["security"] = [way | own for way in ways for own in operation.get("security", [{}])]
                operation["responses"] = _REFUSALS | operation["responses"]
        return document
