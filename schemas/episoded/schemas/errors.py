"""The one error that users are meant to read."""

from pydantic import ValidationError


class InputError(Exception):
    """A usage or input error. Its text is one line that names the cause and the remedy."""


def describe_invalid(error: ValidationError) -> str:
    """Every fault of a failed validation on one line, each with its key. Values are left out."""
    faults = []
    for fault in error.errors():
        key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"])
        text = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"]
        text = text.removeprefix("Value error, ")
        faults.append(f"{key.lstrip('.')}: {text}" if key else text)
    return "; ".join(faults)
