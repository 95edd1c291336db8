"""Reads Avro data. Pure."""

import base64
import io
import json
from typing import Any

import orjson
from fastavro import parse_schema, schemaless_reader


class AvroReader:
    def __init__(self, parts: list[str]) -> None:
        named: dict[str, Any] = {}
        *references, own = map(json.loads, parts)
        for reference in references:
            parse_schema(reference, named)
        # Only a record keeps the named types that it was parsed with. This one adds no byte to the data.
        holder = {"type": "record", "name": "episoded.Body", "fields": [{"name": "value", "type": own}]}
        self._schema = parse_schema(holder, named)
        self._is_union = isinstance(own, list)
        self._names = [_short_name(each) for each in (own if self._is_union else [own])]

    def read(self, data: bytes, is_framed: bool) -> tuple[bytes, str | None]:
        """The data as JSON, and the name of its record type."""
        stream = io.BytesIO(data)
        holder: Any = schemaless_reader(stream, self._schema)
        if left_over := len(data) - stream.tell():
            raise ValueError(f"{left_over} bytes are left over")
        branch: Any = schemaless_reader(io.BytesIO(data), "long") if self._is_union else 0
        return orjson.dumps(holder["value"], _as_text), self._names[branch]


def _short_name(schema: Any) -> str | None:
    name = schema.get("name") if isinstance(schema, dict) else schema
    return name.rpartition(".")[2] if isinstance(name, str) else None


def _as_text(value: object) -> str:
    """Bytes, and decimals, which a JSON number would round."""
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
