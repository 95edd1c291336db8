"""One Kafka record of a dump, whichever tool saved it."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import orjson

from episoded.store.events import encode_value

Header = tuple[str, bytes | None]
# What the tools print on standard error, which is often saved along with the records.
is_status_line = re.compile(
    rb"% (Reached end of topic|Auto-selecting|Waiting for group|Group \S+ rebalanced|Reached stop)"
    rb"|(\^C)?Processed a total of \d+ messages?\s*$"
    rb"|\[\d{4}-\d\d-\d\d \d\d:\d\d:\d\d,\d{3}\] (INFO|WARN|ERROR) .*(kafka|consumer process)"
    rb"|org\.apache\.kafka\.common\.errors\.TimeoutException"
    rb"|(Warning: |Option )--property is deprecated|The consumer rebalance protocol"
).match


class KafkaRecord(NamedTuple):
    """Any part may be missing, because each tool leaves out some."""

    value: bytes | None
    key: bytes | None = None
    headers: Sequence[Header] = ()
    topic: str | None = None
    partition: int | None = None
    offset: int | None = None
    timestamp: object = None  # as it was written
    log_append_time: bool = False

    @property
    def origin(self) -> str:
        """As the live Kafka source writes it."""
        place = {"partition": self.partition, "offset": self.offset, "key": encode_value(self.key)}
        return orjson.dumps(place | {"log_append_time": True} if self.log_append_time else place).decode()
