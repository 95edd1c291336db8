"""The store's tables."""

from sqlalchemy import BigInteger, Boolean, Column, Identity, Integer, LargeBinary, MetaData, Table, Text

from episoded.store.sql.declaring import Timestamp, index, key, optional, required

LOG_SCHEMA = "episoded_log"
LIVE, REBUILD = "episoded_state", "episoded_rebuild"
"""The schemas of the projections: the one that the public views read, and the one that a rebuild fills."""
DURABLE = MetaData(schema=LOG_SCHEMA)
"""Tables that no rebuild can make again. Migrations create them, and a test holds the two together."""
PROJECTED = MetaData()
"""Tables that every rebuild creates, beside those of the projections."""
OUTPUT = frozenset({"events", "checkpoints"})
"""What the parts above may read."""

events = Table(
    "events",
    DURABLE,
    Column("position", BigInteger, Identity(always=True), primary_key=True),
    required("received_at", Timestamp),
    optional("broker_at", Timestamp),
    Column("key", LargeBinary, nullable=False, unique=True),
    required("source", Text),
    required("kind", Text),
    optional("destination", Text),
    optional("headers", Text),
    optional("origin", Text),
    optional("body", LargeBinary),
    index("events_profiles", "position", where="kind = 'profile'"),
    index("events_schemas", "destination", "position", where="kind = 'schema'"),
    comment="The log: everything that was captured, in the order of commit.",
)

old_checkpoint = Table(
    "checkpoint",
    DURABLE,
    key("only_row", Boolean),
    required("position", BigInteger),
    optional("version", Integer),
    optional("due_at", Timestamp),
    comment="Read only by a daemon of store format 0001. Its very high version makes such a daemon exit.",
)

checkpoints = Table(
    "checkpoints",
    PROJECTED,
    key("projection", Text),
    required("version", Integer),
    required("position", BigInteger, "The last event that it has taken in."),
    optional("due_at", Timestamp, "The next instant for which it needs a watermark."),
    required("unfinished", Boolean, "It has work left from the events up to its position."),
    required(
        "invalid", Boolean, "Events were removed from the log, or masks changed, so it must be rebuilt."
    ),
    comment="How far each projection has got. Whoever locks a row does that projection's next step.",
)
