"""The daemon's one table."""

from sqlalchemy import BigInteger, Table

from episoded.store.sql.declaring import Timestamp, key, required
from episoded.store.tables import DURABLE

sizes = Table(
    "sizes",
    DURABLE,
    key("at", Timestamp),
    required("bytes", BigInteger),
    comment="The size of the database, hour by hour, from which `status` works out its growth.",
)
