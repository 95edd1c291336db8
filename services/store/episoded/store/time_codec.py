"""`timestamptz` in PostgreSQL's binary form: microseconds since 2000.

A message brings about seven times to the database, and asyncpg's own codec takes three times as long for each.
As there, infinity is `datetime.max` or `datetime.min`, with no zone.
"""

from datetime import UTC, datetime, timedelta
from struct import Struct

_EPOCH, _MICROSECOND = datetime(2000, 1, 1, tzinfo=UTC), timedelta(microseconds=1)
_INT8 = Struct(">q")
_pack, _unpack = _INT8.pack, _INT8.unpack
_INFINITIES = {_pack(2**63 - 1): datetime.max, _pack(-(2**63)): datetime.min}  # noqa: DTZ901
_ENCODED_INFINITIES = {moment: data for data, moment in _INFINITIES.items()}


def encode_time(moment: datetime) -> bytes:
    """Raises TypeError for any other time that has no zone."""
    if moment.tzinfo is None and moment in _ENCODED_INFINITIES:
        return _ENCODED_INFINITIES[moment]
    since = moment - _EPOCH
    return _pack((since.days * 86_400 + since.seconds) * 1_000_000 + since.microseconds)


def decode_time(data: bytes) -> datetime:
    microseconds: int = _unpack(data)[0]
    return _INFINITIES.get(data) or _EPOCH + _MICROSECOND * microseconds
