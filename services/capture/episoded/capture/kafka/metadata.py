"""Kafka's Metadata request, in a version that returns topic ids."""

from io import BytesIO

from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v4
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Schema

_TEXT = CompactString("utf-8")


class _TopicId:
    @staticmethod
    def decode(data: BytesIO) -> str:
        raw = data.read(16)
        return raw.hex() if any(raw) else ""


# aiokafka stops at version 5 of Metadata. Version 10 is the first with topic ids, and only those
# distinguish a re-created topic from the old one.
class _MetadataResponse10(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 10
    SCHEMA = Schema(
        ("throttle_time_ms", Int32),
        (
            "brokers",
            CompactArray(("id", Int32), ("host", _TEXT), ("port", Int32), ("rack", _TEXT), tagged_fields=()),
        ),
        ("cluster_id", _TEXT),
        ("controller_id", Int32),
        (
            "topics",
            CompactArray(
                ("error_code", Int16),
                ("topic", _TEXT),
                ("topic_id", _TopicId),
                ("is_internal", Boolean),
                (
                    "partitions",
                    CompactArray(
                        ("error_code", Int16),
                        ("partition", Int32),
                        ("leader", Int32),
                        ("leader_epoch", Int32),
                        *((name, CompactArray(Int32)) for name in ("replicas", "isr", "offline")),
                        tagged_fields=(),
                    ),
                ),
                ("operations", Int32),
                tagged_fields=(),
            ),
        ),
        ("operations", Int32),
        tagged_fields=(),
    )


class _MetadataRequest10(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE = 3, 10, _MetadataResponse10
    SCHEMA = Schema(
        ("topics", CompactArray(_TEXT)),
        *((name, Boolean) for name in ("create_topics", "cluster_operations", "topic_operations")),
        tagged_fields=(),
    )


class AllTopicsRequest(Request[MetadataRequest_v4 | _MetadataRequest10]):  # type: ignore[misc]
    API_KEY = 3

    def build(self, struct: type[RequestStruct]) -> RequestStruct:
        return struct(None, *[False] * (len(struct.SCHEMA) - 1))
