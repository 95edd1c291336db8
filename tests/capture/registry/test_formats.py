"""What confluent-kafka's own serializers write is read, by a registry or by files."""

import base64
import io
import json
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pytest
from confluent_kafka import schema_registry as confluent
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from episoded.capture.parsing.payloads import Unreadable
from episoded.capture.parsing.schema_names import wanted_by
from episoded.capture.registry.client import Registry
from episoded.capture.registry.files import read_schema_file
from episoded.capture.registry.settings import RegistrySettings, SchemaFile
from episoded.capture.registry.stored import SchemaUnavailable
from episoded.episodes.bodies.reading import read_body
from episoded.episodes.bodies.schemas import Schemas
from episoded.schemas.errors import InputError
from episoded.store.events import Kind, encode_headers
from tests.support.registry import PASSWORD, USER
from tests.support.story import event

PRICE = {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}
ITEM = {"type": "record", "name": "shop.Item", "fields": [{"name": "price", "type": PRICE}]}
PLACED = {
    "type": "record",
    "name": "shop.Placed",
    "fields": [
        {"name": "n", "type": "long"},
        {"name": "order", "type": ["null", "string"]},
        {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "items", "type": {"type": "array", "items": "shop.Item"}},
    ],
}
ORDER = {
    "n": 0,
    "order": "A\0",
    "at": datetime(2026, 3, 2, tzinfo=UTC),
    "items": [{"price": Decimal("1.50")}],
}
AS_JSON = {"n": 0, "order": "A\ufffd", "at": "2026-03-02T00:00:00+00:00", "items": [{"price": "1.50"}]}
ITEM_PROTO = """syntax = "proto3"; package shop;
import "google/type/date.proto"; message Item { google.type.Date due = 1; }"""
ORDER_PROTO = """syntax = "proto3"; package shop;
import "shop/item.proto"; import "google/protobuf/timestamp.proto"; import "confluent/meta.proto";
message Other { string x = 1; }
message Order {
  message Billed { string order_id = 1; Item item = 2; google.protobuf.Timestamp at = 3; int32 n = 4; }
  string order_id = 9 [(confluent.field_meta).doc = "its id"];
}"""
BILLED = {
    "order_id": "A",
    "item": {"due": {"year": 2026, "month": 0, "day": 0}},
    "at": "1970-01-01T00:01:00Z",
    "n": 0,
}


def client_of(registry):
    return confluent.SchemaRegistryClient({"url": registry.url, "basic.auth.user.info": f"{USER}:{PASSWORD}"})


def ours(registry, password=PASSWORD):
    return Registry(RegistrySettings(url=registry.url, user=USER, password=password))


def serialized(serializer, value):
    headers = []
    body = serializer(value, SerializationContext("orders", MessageField.VALUE, headers))
    return event(0, body, destination="orders", headers=encode_headers(headers))


def read(sent, name, schema):
    stored = event(0, schema.model_dump_json().encode(), destination=name)._replace(kind=Kind.SCHEMA)
    body = read_body(sent, Schemas([stored]))
    return body.type_name, body.payload


async def read_by(registry, sent):
    name = wanted_by(sent)[0].name
    return read(sent, name, await ours(registry).fetch(name))


@pytest.mark.parametrize("id_in", ["prefix", "header"])
async def test_avro_with_a_reference(registry, id_in):
    registry.register("item", {"schema": json.dumps(ITEM)})
    schema = confluent.Schema(json.dumps(PLACED), "AVRO", [confluent.SchemaReference("shop.Item", "item", 1)])
    options = {"schema.id.serializer": getattr(confluent, f"{id_in}_schema_id_serializer")}
    sent = serialized(AvroSerializer(client_of(registry), schema, conf=options), ORDER)
    assert await read_by(registry, sent) == ("Placed", AS_JSON)
    with pytest.raises(Unreadable, match="does not fit schema"):
        await read_by(registry, sent._replace(body=sent.body[:-3]))


async def test_a_union_of_references_gives_the_type_of_its_branch(registry):
    item = {"name": "shop.Item", "subject": "item", "version": 1}
    registry.register("item", {"schema": json.dumps(ITEM)})
    registry.register("placed", {"schema": json.dumps(PLACED), "references": [item]})
    references = [{"name": "shop.Placed", "subject": "placed", "version": 1}, item]
    registry.register("all", {"schema": '["shop.Placed", "shop.Item"]', "references": references})
    assert await read_by(registry, event(0, b"\0\0\0\0\3\2\2\x05")) == ("Item", {"price": "0.05"})


async def test_protobuf_as_descriptors_as_text_and_as_files(registry, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/item.proto").write_text(ITEM_PROTO)
    (tmp_path / "shop/order.proto").write_text(ORDER_PROTO)
    entry = SchemaFile(schema_file=tmp_path / "shop/order.proto", topics=["orders"], message="Order")
    from_file = await read_schema_file(entry)
    pool = descriptor_pool.DescriptorPool()
    for part in from_file.parts:
        pool.Add(descriptor_pb2.FileDescriptorProto.FromString(base64.b64decode(part)))
    billed = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order.Billed"))
    value = billed(order_id="A", item={"due": {"year": 2026}}, at={"seconds": 60})
    sent = serialized(ProtobufSerializer(billed, client_of(registry)), value)

    assert await read_by(registry, sent) == ("Billed", BILLED)
    for schema in registry.schemas:
        schema["schema"] = {"orders-value": ORDER_PROTO, "shop/item.proto": ITEM_PROTO}.get(
            schema["subject"], schema["schema"]
        )
    assert await read_by(registry, sent) == ("Billed", BILLED)
    assert read(sent, "topic:orders", from_file) == ("Billed", BILLED)
    assert read(sent._replace(body=b"\x4a\1B"), "topic:orders", from_file) == ("Order", {"order_id": "B"})
    with pytest.raises(Unreadable, match=r"none of the fields of shop\.Order"):
        read(sent._replace(body=value.SerializeToString()), "topic:orders", from_file)


async def test_an_avro_file_finds_its_types_beside_it_and_reads_bodies_with_or_without_a_prefix(tmp_path):
    (tmp_path / "placed.avsc").write_text(json.dumps(PLACED), encoding="utf-16")
    entry = SchemaFile(schema_file=tmp_path / "placed.avsc", topics=["orders"])
    with pytest.raises(InputError, match=r"uses the type shop\.Item; put that in"):
        await read_schema_file(entry)
    (tmp_path / "Item.avsc").write_text(json.dumps(ITEM))
    named, plain = {}, io.BytesIO()
    fastavro.parse_schema(ITEM, named)
    fastavro.schemaless_writer(plain, fastavro.parse_schema(PLACED, named), ORDER)
    for prefix in (b"", b"\0\0\0\0\7"):
        sent = event(0, prefix + plain.getvalue(), destination="orders")
        assert read(sent, "topic:orders", await read_schema_file(entry)) == ("Placed", AS_JSON)


async def test_each_trouble_with_a_registry_is_named(registry):
    registry.register("odd", {"schema": "message {", "schemaType": "PROTOBUF"})
    for client, name, cause in [
        (ours(registry, "wrong"), "id:1", "refuses the login"),
        (ours(registry), "id:7", "has no schema 7"),
        (ours(registry), "id:1", "does not compile"),
    ]:
        with pytest.raises(SchemaUnavailable, match=cause):
            await client.fetch(name)
