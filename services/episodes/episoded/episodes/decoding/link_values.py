"""The values of a message by which others join its episode, or it joins theirs. Pure."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import NamedTuple

from episoded.capture.parsing.payloads import Payload
from episoded.episodes.decoding.selectors import Envelope, first_of
from episoded.schemas.selectors import Place

CAUSE, ORIGINAL, _FIRST_FIELD = 0, 1, 2
"""Precedences. The value of the first two is a ref: of a recorded cause, and of the original of a copy."""


class Link(NamedTuple):
    value: bytes
    precedence: int
    """Of two ways to join an episode, the lower wins."""
    seeks: bool = True
    """False where it only lets others join."""

    @property
    def is_ref(self) -> bool:
        return self.precedence < _FIRST_FIELD


class LinkReader:
    """`episodes.links`, compiled. Each entry has values of its own: payment 1 is not delivery 1."""

    def __init__(self, links: Iterable[Place | tuple[Place, ...]]) -> None:
        spellings = [each if isinstance(each, tuple) else (each,) for each in links]
        self._entries = [(repr(places[0]), first_of(places)) for places in spellings]

    def read(self, payload: Payload, envelope: Envelope, namespace: str | None) -> Iterator[Link]:
        """A message with a namespace looks only within it. One with none looks in all."""
        for precedence, (name, get) in enumerate(self._entries, start=_FIRST_FIELD):
            if value := get(payload, envelope):
                yield Link(_hashed(name, "", value), precedence, seeks=not namespace)
                if namespace:
                    yield Link(_hashed(name, namespace, value), precedence)


def _hashed(*parts: str) -> bytes:
    return blake2b("\0".join(parts).encode(), digest_size=12).digest()
