"""Each tool's dump of a Kafka record gives the event that the live source makes of it. The samples are synthetic."""

import csv
import io
import json
import shutil
import subprocess
from datetime import UTC, datetime

import pytest
from aiokafka import ConsumerRecord
from confluent_kafka import Producer

from episoded.capture.files.recordings import Omissions, read_events, unreadable_line, write_frame
from episoded.capture.kafka.session import as_events
from episoded.schemas.errors import InputError

NOW = datetime(2027, 1, 1, tzinfo=UTC)
SENT, MS, ISO = datetime(2026, 8, 2, 20, 0, 0, 123000, tzinfo=UTC), 1785700800123, "2026-08-02T20:00:00.123Z"
VALUE = {"type": "placed", "site": "Genève, CH"}
TEXT = json.dumps(VALUE, separators=(",", ":"), ensure_ascii=False)
PLACE = {"partition": 2, "offset": 17}
HEADERS = [{"key": "trace", "value": "t:1"}]


def live(value=TEXT.encode(), key=b"A", headers=(("trace", b"t:1"),), offset=17, partition=2):  # noqa: B008
    record = ConsumerRecord("orders", partition, offset, MS, 0, key, value, None, 0, 0, list(headers))
    return as_events([record], SENT)[0]._replace(source="import:kafka")


def events(data, **options):
    data = data if isinstance(data, bytes) else data.encode()
    return list(read_events(io.BytesIO(data), "import", NOW, **{"topic": "orders"} | options))


def table(*rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def described(payload):
    return {"payload": payload, "encoding": "text", "isPayloadNull": False, "schemaId": 0}


COLUMNS = ["timestamp", "timestampType", "partition", "offset", "key", "value", "headers", "exceededFields"]
ROW = [MS, "CREATE_TIME", 2, 17, "A", TEXT, json.dumps(HEADERS), ""]
CONSOLE = f"CreateTime:{MS}\tPartition:2\tOffset:17\ttrace:t:1\tA\t{TEXT}\n"
SAVED_BY = {
    "kcat": {"topic": "orders", **PLACE, "tstype": "create", "ts": MS, "broker": 1}
    | {"headers": ["trace", "t:1"], "key": "A", "payload": TEXT},
    "kcat with a map of headers": {
        **PLACE,
        "ts": MS,
        "headers": {"trace": ["t:1"]},
        "key": "A",
        "payload": TEXT,
    },
    "Kafdrop": [{**PLACE, "message": TEXT, "key": "A", "headers": {"trace": "t:1"}, "timestamp": ISO}],
    "AKHQ": [
        {**PLACE, "timestamp": MS / 1000, "valueSchemaId": "3", "headers": HEADERS, "key": "A", "value": TEXT}
    ],
    "AKHQ's API": {
        "size": 1,
        "results": [
            {
                "topic": {"name": "orders"},
                **PLACE,
                "timestamp": ISO,
                "headers": HEADERS,
                "key": "A",
                "value": TEXT,
            }
        ],
    },
    "Kafbat UI": {
        "Value": TEXT,
        "Offset": 17,
        "Key": "A",
        "Partition": 2,
        "Headers": {"trace": "t:1"},
        "Timestamp": ISO,
    },
    "Redpanda Console": [
        {"partitionID": 2, "offset": 17, "timestamp": MS, "compression": "none", "isTransactional": False}
        | {
            "headers": [{"key": "trace", "value": described("t:1")}],
            "key": described("A"),
            "value": described(VALUE),
        }
    ],
    "Confluent": [dict(zip(COLUMNS, ROW, strict=True)) | {"value": VALUE, "headers": HEADERS}],
    "Confluent's CSV": table(COLUMNS, ROW),
    "CSV from a spreadsheet": "\ufeffOrders\r\n" + table(COLUMNS, ROW, [""] * 8, delimiter=";"),
    "the console consumer": CONSOLE + "Processed a total of 1 messages\n",
    "the console consumer on Windows": CONSOLE.replace("\n", "\r\n").encode("utf-16"),
    **{f"key.separator={each}": CONSOLE.replace("\t", each) for each in (" | ", ",", "-", " ")},
}


@pytest.mark.parametrize("tool", SAVED_BY)
def test_a_dump_gives_the_event_of_the_live_source(tool):
    saved = SAVED_BY[tool]
    assert events(saved if isinstance(saved, str | bytes) else json.dumps(saved, indent=2)) == [live()]


@pytest.mark.skipif(not shutil.which("kcat"), reason="kcat is not installed")
def test_what_kcat_really_prints_keeps_every_byte():
    producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    [broker] = producer.list_topics(timeout=30).brokers.values()
    records = [
        (TEXT.encode(), b"A", [("a", b"1"), ("a", b"2"), ("none", None), ("binary", b"\xff\0")]),
        (None, b"A", []),
        (b"", None, []),
        (bytes(range(256)) + "é".encode(), b"\0\0\xfe", []),
    ]
    for value, key, headers in records:
        producer.produce("orders", value, key, partition=0, headers=headers, timestamp=MS)
    producer.flush()
    command = ["kcat", "-C", "-J", "-e", "-b", f"{broker.host}:{broker.port}", "-t", "orders", "-p", "0"]
    printed = subprocess.run(command, capture_output=True, check=True)
    expected = [live(*record, offset=offset, partition=0) for offset, record in enumerate(records)]
    assert events(printed.stdout + printed.stderr, topic=None) == expected
    assert events(b"".join(map(write_frame, expected))) == expected


@pytest.mark.parametrize(
    ("line", "headers", "key", "value"),
    [
        (f"CreateTime:{MS}\t{TEXT}", {}, None, TEXT),
        (f"A\t{TEXT}", {}, "A", TEXT),
        (f"order-1:{TEXT}", {}, "order-1", TEXT),
        (f'{{"id":1}}\t{TEXT}', {}, '{"id":1}', TEXT),
        (f"NO_HEADERS\tnull\t{TEXT}", {}, None, TEXT),
        (
            f'a:1, 2,b:{{"x":1,"y":2}},c:null\t{TEXT}',
            {"a": "1, 2", "b": '{"x":1,"y":2}', "c": None},
            None,
            TEXT,
        ),
        (f"order:17\t{TEXT}", {"order": "17"}, "order:17", TEXT),
        ("Offset:1\tA\tnull", {}, "A", None),
        ("Offset:1\tA\tplain text", {}, "A", "plain text"),
        ('Offset:1\tA\t{\n\t"a": {\n\t\t"b": 1\n\t}\n}', {}, "A", '{\n\t"a": {\n\t\t"b": 1\n\t}\n}'),
        *((f"Offset:1\tA\t\0\0\0\0{each}{TEXT}", {}, "A", f"\0\0\0\0{each}{TEXT}") for each in "\t\n\r"),
    ],
)
def test_the_console_consumer_may_print_any_of_its_columns(line, headers, key, value):
    first, second = events(f"{line}\n{line}\n")
    assert first.key != second.key
    for each in (first, second):
        assert (json.loads(each.headers), json.loads(each.origin)["key"]) == (headers, key)
        assert each.body == (value and value.encode())


def test_a_stray_line_in_a_dump_is_kept_as_a_reject():
    first, stray = events(CONSOLE + "Exception in thread main\n")
    assert (first, unreadable_line(stray)) == (live(), "line 2 of the request")


def test_a_message_that_merely_has_an_offset_is_not_a_record():
    line = json.dumps({"type": "moved", **PLACE, "value": 3})
    assert [(event.body, event.origin) for event in events(line)] == [(line.encode(), None)]


def test_a_table_that_lost_its_commas_is_refused():
    with pytest.raises(InputError, match="save the messages as JSON"):
        events('timestamp,partitionID,offset,key,value,keySize,valueSize\n1,0,0,A,{"a":1;"b":2},1,9')


def test_a_time_that_a_spreadsheet_rounded_is_reported_and_the_body_gives_the_time():
    omissions = Omissions()
    [event] = events(table(COLUMNS, ["1.7857E+12", *ROW[1:]]), omissions=omissions, stamp=lambda _: SENT)
    assert (event.received_at, event.broker_at) == (SENT, None)
    assert omissions.first_unreadable_time.startswith("line 2 has the time '1.7857E+12")
