"""The daemon's tables."""

from sqlalchemy import BigInteger, Table, Text

from episoded.store.sql.declaring import Timestamp, key, required
from episoded.store.tables import DURABLE

sizes = Table(
    "sizes",
    DURABLE,
    key("at", Timestamp),
    required("bytes", BigInteger),
    comment="The size of the database, hour by hour, from which `status` works out its growth.",
)

stalls = Table(
    "stalls",
    DURABLE,
    key("process", Text),
    required("since", Timestamp),
    required("seen_at", Timestamp),
    required("cause", Text),
    comment="The daemons whose projector makes no progress. Each renews its row while that lasts.",
)
