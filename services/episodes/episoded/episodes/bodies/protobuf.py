"""Reads Protobuf data. Pure."""

import base64
import io
from typing import Any

import orjson
from fastavro import schemaless_reader
from google.protobuf import json_format, message_factory, unknown_fields
from google.protobuf.descriptor import Descriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool

_DEEPEST_TYPE = 100


class ProtobufReader:
    def __init__(self, parts: list[str], message: str | None) -> None:
        self._pool = DescriptorPool()
        files = [FileDescriptorProto.FromString(base64.b64decode(part)) for part in parts]
        for file in files:
            self._pool.Add(file)
        self._file, self._message = files[-1], message

    def read(self, data: bytes, is_framed: bool) -> tuple[bytes, str | None]:
        """The data as JSON, and the name of its message type."""
        stream = io.BytesIO(data)
        kind: Descriptor = self._pool.FindMessageTypeByName(
            self._named_by_indexes(stream) if is_framed else self._message or ""
        )
        message = message_factory.GetMessageClass(kind).FromString(stream.read())
        # Protobuf passes over fields that it does not know, so the wrong schema would give an empty message.
        if not message.ListFields() and len(unknown_fields.UnknownFieldSet(message)):
            raise ValueError(f"it has none of the fields of {kind.full_name}")
        options: dict[str, Any] = {
            "preserving_proto_field_name": True,
            "always_print_fields_with_no_presence": True,
            "descriptor_pool": self._pool,
        }
        return orjson.dumps(json_format.MessageToDict(message, **options)), kind.name

    def _named_by_indexes(self, stream: io.BytesIO) -> str:
        """The path to the type within the file, as a count and indexes. They are written as Avro writes a long."""
        count: Any = schemaless_reader(stream, "long")
        if not 0 <= count <= _DEEPEST_TYPE:
            raise ValueError("it does not begin with the indexes of a message type")
        indexes: list[Any] = [schemaless_reader(stream, "long") for _ in range(count)] or [0]
        names, types = [self._file.package], self._file.message_type
        for index in indexes:
            if not 0 <= index < len(types):
                raise ValueError(f"the schema has no message type number {index}")
            names.append(types[index].name)
            types = types[index].nested_type
        return ".".join(filter(None, names))
