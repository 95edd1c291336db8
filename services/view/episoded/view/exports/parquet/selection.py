"""Which rows an export covers: whole UTC days, of all episodes or of one."""

from datetime import UTC, date, datetime, time, timedelta
from typing import NamedTuple, Self

from episoded.schemas.errors import InputError


class Selection(NamedTuple):
    first: date = date.min
    last: date = date.max
    episode_id: str | None = None

    @classmethod
    def covering(cls, since: datetime | None, before: datetime | None) -> Self:
        """Every day that the period touches. A file holds a whole day, so less would replace it by a part."""
        if before and before <= (since or datetime.min.replace(tzinfo=UTC)):
            raise InputError("the period is empty; --before must be later than --since")
        return cls(
            since.astimezone(UTC).date() if since else date.min,
            (before.astimezone(UTC) - timedelta.resolution).date() if before else date.max,
        )

    @property
    def bounds(self) -> tuple[datetime, datetime]:
        """The first and the last instant, both included."""
        return datetime.combine(self.first, time.min, UTC), datetime.combine(self.last, time.max, UTC)

    def has_day(self, day: date) -> bool:
        return self.first <= day <= self.last

    def __str__(self) -> str:
        words = [f"of {self.episode_id}"] if self.episode_id else []
        words += [f"from {self.first}"] if self.first != date.min else []
        words += [f"through {self.last}"] if self.last != date.max else []
        return " ".join(words) or "in the store"
