"""Parses JSON that a strict parser refuses: another encoding, control characters, NaN or huge numbers."""

import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from episoded.schemas.text import decode_text


class Dialect(NamedTuple):
    """What becomes of the values that strict JSON cannot hold."""

    constant: Callable[[str], object]
    decimal: Callable[[str], object]
    integer: Callable[[str], object]
    surrogates: bool


def _float_or_text(text: str) -> float | str:
    return number if math.isfinite(number := float(text)) else text


def _integer_or_text(text: str) -> int | str:
    return int(text) if len(text) <= 20 and -(2**63) <= int(text) < 2**64 else text


# A payload is stored as jsonb, so a number that jsonb or a strict reader would refuse becomes a string.
PAYLOAD = Dialect(str, _float_or_text, _integer_or_text, surrogates=True)
# Delivery keys are made from these values. After any change here, importing a file again would add events.
RECORDING_LINE = Dialect(float, float, lambda digits: int(digits[:99]), surrogates=False)


def parse_leniently(data: bytes, dialect: Dialect) -> Any:
    """Raises ValueError for what is not JSON, and RecursionError for what is nested too deeply."""
    return json.loads(
        decode_text(data, surrogates=dialect.surrogates),
        strict=False,
        parse_constant=dialect.constant,
        parse_float=dialect.decimal,
        parse_int=dialect.integer,
    )
