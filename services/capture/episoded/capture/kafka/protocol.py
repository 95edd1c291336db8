"""Requests of Kafka's protocol that aiokafka lacks, or gets wrong."""

from io import BytesIO
from typing import Any

from aiokafka.protocol.admin import DescribeGroupsRequest_v1, DescribeGroupsRequest_v2
from aiokafka.protocol.api import Request, RequestStruct, Response
from aiokafka.protocol.metadata import MetadataRequest_v4
from aiokafka.protocol.types import Boolean, CompactArray, CompactString, Int16, Int32, Schema, TaggedFields

_TEXT = CompactString("utf-8")


class _TopicId:
    @staticmethod
    def decode(data: BytesIO) -> str:
        raw = data.read(16)
        return raw.hex() if any(raw) else ""


def _struct(**fields: Any) -> Schema:
    """In a flexible version, each structure ends with tagged fields."""
    return Schema(*fields.items(), ("tags", TaggedFields))


def _array(**fields: Any) -> CompactArray:
    return CompactArray(_struct(**fields))


# aiokafka stops at version 5 of Metadata. Version 10 is the first with topic ids, and only those
# distinguish a re-created topic from the old one.
class _MetadataResponse10(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 3, 10
    SCHEMA = _struct(
        throttle_time_ms=Int32,
        brokers=_array(id=Int32, host=_TEXT, port=Int32, rack=_TEXT),
        cluster_id=_TEXT,
        controller_id=Int32,
        topics=_array(
            error_code=Int16,
            topic=_TEXT,
            topic_id=_TopicId,
            is_internal=Boolean,
            partitions=_array(
                error_code=Int16,
                partition=Int32,
                leader=Int32,
                leader_epoch=Int32,
                replicas=CompactArray(Int32),
                isr=CompactArray(Int32),
                offline=CompactArray(Int32),
            ),
            operations=Int32,
        ),
        operations=Int32,
    )


class _MetadataRequest10(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE, FLEXIBLE_VERSION = 3, 10, _MetadataResponse10, True
    SCHEMA = _struct(
        topics=CompactArray(_TEXT),
        create_topics=Boolean,
        cluster_operations=Boolean,
        topic_operations=Boolean,
    )


class AllTopicsRequest(Request[MetadataRequest_v4 | _MetadataRequest10]):  # type: ignore[misc]
    API_KEY = 3

    def build(self, struct: type[RequestStruct]) -> RequestStruct:
        return struct(None, False, False, False, {}) if struct.FLEXIBLE_VERSION else struct(None, False)


class DescribeGroupsRequest(Request[DescribeGroupsRequest_v1 | DescribeGroupsRequest_v2]):  # type: ignore[misc]
    """aiokafka's own would choose version 3, and misread every group after the first."""

    API_KEY = 15

    def __init__(self, groups: list[str]) -> None:
        self._groups = groups

    def build(self, struct: type[RequestStruct]) -> RequestStruct:
        return struct(self._groups)


_ASSIGNMENT = _struct(topics=_array(topic_id=_TopicId, topic=_TEXT, partitions=CompactArray(Int32)))


class _ConsumerGroupDescribeResponse0(Response):  # type: ignore[misc]
    API_KEY, API_VERSION = 69, 0
    SCHEMA = _struct(
        throttle_time_ms=Int32,
        groups=_array(
            error_code=Int16,
            error_message=_TEXT,
            group=_TEXT,
            state=_TEXT,
            epoch=Int32,
            assignment_epoch=Int32,
            assignor=_TEXT,
            members=_array(
                member_id=_TEXT,
                instance_id=_TEXT,
                rack_id=_TEXT,
                epoch=Int32,
                client_id=_TEXT,
                client_host=_TEXT,
                topics=CompactArray(_TEXT),
                pattern=_TEXT,
                assignment=_ASSIGNMENT,
                target_assignment=_ASSIGNMENT,
            ),
            operations=Int32,
        ),
    )


class _ConsumerGroupDescribeRequest0(RequestStruct):  # type: ignore[misc]
    API_KEY, API_VERSION, RESPONSE_TYPE, FLEXIBLE_VERSION = 69, 0, _ConsumerGroupDescribeResponse0, True
    SCHEMA = _struct(groups=CompactArray(_TEXT), with_operations=Boolean)


class ConsumerGroupDescribeRequest(Request[_ConsumerGroupDescribeRequest0]):  # type: ignore[misc]
    """For groups that use the consumer protocol of Kafka 4, which DescribeGroups reports as dead."""

    API_KEY = 69

    def __init__(self, groups: list[str]) -> None:
        self._groups = groups

    def build(self, struct: type[RequestStruct]) -> RequestStruct:
        return struct(self._groups, False, {})
