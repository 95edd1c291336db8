"""What `doctor` says of consumer groups."""

from contextlib import closing

from episoded.capture.brokers.settings import KafkaSettings
from episoded.capture.kafka.cluster import Cluster
from episoded.capture.kafka.groups.changes import EVERY_GROUP, compare
from episoded.capture.kafka.groups.reader import SOME_HIDDEN, GroupReader
from episoded.capture.live.tasks import now
from episoded.schemas.errors import InputError

_ADVICE = (
    "; grant Describe on the consumers' groups, and their offsets will show which messages were fetched, "
    "who is behind, and when a consumer leaves"
)


async def check_groups(settings: KafkaSettings) -> tuple[bool, str] | None:
    """None if groups are not watched, or if Kafka cannot be reached, which the source's own check reports."""
    if not settings.watch_groups:
        return None
    try:
        with closing(Cluster(settings)) as cluster:
            groups = compare({}, await GroupReader(cluster, settings.group).read(), now(), {}).states
    except (InputError, ConnectionError):
        return None
    problem = groups.pop(EVERY_GROUP).problem
    found = f"the topics are read by {', '.join(sorted(groups)) or 'no other group so far'}"
    if problem:
        return False, f"{found}, but {problem}{_ADVICE * (problem == SOME_HIDDEN)}"
    return True, found
