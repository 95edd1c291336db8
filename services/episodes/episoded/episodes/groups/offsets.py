"""Where a message lies in its Kafka topic. Pure."""

import orjson


def place_of(origin: str) -> tuple[int, int] | tuple[None, None]:
    """The partition and offset in an event's origin. A file may hold anything there."""
    fields = orjson.loads(origin)
    partition, offset = fields.get("partition"), fields.get("offset")
    if type(partition) is int and type(offset) is int and 0 <= partition < 2**31 and 0 <= offset < 2**63:
        return partition, offset
    return None, None
