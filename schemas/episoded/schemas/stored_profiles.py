"""Profiles that an earlier version put in the log, or in an archive."""

from typing import Any

# Written out, so that a later change to the built-in profile leaves history alone.
_COUNT = {
    "message": "stf_gen",
    "sequence": "sequence",
    "total": {"message": "end_run", "field": "total_stf_files"},
    "within": 30.0,
}
_VARIANTS = {"run_imminent_worker": "fast_processing", "slice": "fast_processing"}


def upgraded(stored: Any) -> Any:
    """The built-in profile of store format 0001 could not count, so its lossy runs would read `intact`."""
    if not isinstance(stored, dict) or stored.get("name") != "swf" or "count" in stored:
        return stored
    if not isinstance(episodes := stored.get("episodes"), dict):
        return stored
    return stored | {"count": [_COUNT], "episodes": episodes | {"variants": _VARIANTS}}
