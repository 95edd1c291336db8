"""Capture's tables beside the log."""

from sqlalchemy import BigInteger, Boolean, Table, Text
from sqlalchemy.dialects.postgresql import JSONB

from episoded.store.sql.declaring import Timestamp, key, optional, required
from episoded.store.tables import DURABLE

OUTPUT = frozenset({"source_status"})
"""What the parts above may read."""

source_status = Table(
    "source_status",
    DURABLE,
    key("source", Text),
    required("state", Text),
    required("detail", Text, default="''"),
    optional("lag", BigInteger),
    optional("seen_at", Timestamp),
    required(
        "source_state", JSONB, "What it must remember over a restart: offsets, open gaps.", default="'{}'"
    ),
    required("incomplete", Boolean, "It is connected, but cannot read all that it should.", default="false"),
    comment="How each live source last described itself.",
)

consumer_groups = Table(
    "consumer_groups",
    DURABLE,
    key("source", Text),
    required("read_at", Timestamp),
    required("groups", Text, "Each group's `GroupState`, as JSON."),
    comment="What the log last said of Kafka's consumer groups, so that only changes are appended.",
)
