"""Reads the schema files that the settings name."""

import json
from pathlib import Path
from typing import Any

from episoded.capture.registry.proto_compiler import compile_file, message_names
from episoded.capture.registry.settings import SchemaFile
from episoded.capture.registry.stored import Schema, SchemaUnavailable
from episoded.schemas.errors import InputError
from episoded.schemas.text import decode_text

_AVRO_SUFFIXES = (".avsc", ".json")


async def read_schema_file(entry: SchemaFile) -> Schema:
    path = entry.schema_file.expanduser()
    try:
        if path.suffix.lower() in _AVRO_SUFFIXES:
            return Schema(format="AVRO", parts=_avro_parts(path, {}, {path}))
        path.stat()
        parts = await compile_file(path)
        return Schema(format="PROTOBUF", parts=parts, message=_message_type(entry, parts))
    except OSError as error:
        raise InputError(
            f"cannot read the schema {error.filename}: {error.strerror}; fix schema_file"
        ) from None
    except SchemaUnavailable as error:
        raise InputError(f"cannot use the schema {path}: {error}") from None


def _avro_parts(path: Path, named: dict[str, Any], begun: set[Path]) -> list[str]:
    """A type that the file does not define is looked for beside it, as NAME.avsc."""
    from fastavro import parse_schema
    from fastavro.schema import SchemaParseException, UnknownType

    parts: list[str] = []
    while True:
        try:
            schema = json.loads(decode_text(path.read_bytes()))
            parse_schema(schema, trial := dict(named))
        except UnknownType as error:
            name = str(error.name)
            beside = [path.parent / f"{each}.avsc" for each in (name, name.rpartition(".")[2])]
            if (
                other := next((each for each in beside if each not in begun and each.is_file()), None)
            ) is None:
                raise SchemaUnavailable(f"it uses the type {name}; put that in {beside[0]}") from None
            begun.add(other)
            parts += _avro_parts(other, named, begun)
        except (ValueError, KeyError, TypeError, SchemaParseException) as error:
            raise SchemaUnavailable(f"{path.name} is not an Avro schema ({error})") from None
        else:
            named.update(trial)
            return [*parts, json.dumps(schema)]


def _message_type(entry: SchemaFile, parts: list[str]) -> str | None:
    own = message_names(parts[-1])
    if entry.message is None:
        if entry.topics and len(own) != 1:
            raise SchemaUnavailable(f"say with `message` which type the bodies have: {', '.join(own)}")
        return own[0] if entry.topics else None
    for name in [*own, *(name for part in parts for name in message_names(part))]:
        if f".{name}".endswith(f".{entry.message}"):
            return name
    raise SchemaUnavailable(f"it has no message {entry.message}, only {', '.join(own)}")
