"""Recognises a workflow's routes, however their id is written."""

import re
from collections.abc import Iterable, Mapping

ID = "{id}"

_PLACEHOLDER = re.compile(
    r"""
      \{\{[^{}\n]*+\}\}                # {{ x }}
    | [$\#]?\{[\w.:!()\[\]]*+\}        # ${x}, #{x}, {x}
    | \(\?P<\w++>[^()\n]*+\)           # (?P<x>\d+)
    | (?<=/)<(?:\w++:)?\w++>           # <int:x>
    | %(?:\(\w++\))?[sd]               # %s
    | (?<=/)[:$][A-Za-z_]\w*+          # :x, $x
    """,
    re.VERBOSE,
)
_CONCRETE_ID = re.compile(r"\d+|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_ORIGIN = re.compile(r"https?://[^/\s\"']*+")
_DEEPEST_MOUNT = 3
_ENVIRONMENTS = ("live", "prod", "production", "staging", "dev", "test", "beta", "app")
# Under these, the same ending is another route, or a folder on disk.
_NOT_A_MOUNT = {
    "api",
    "admin",
    "static",
    "media",
    "templates",
    "var",
    "tmp",
    "etc",
    "usr",
    "opt",
    "home",
    "srv",
    "mnt",
}
PATH = re.compile(r"(?:[\w./-]|\{id\})++")


def with_plain_ids(text: str) -> str:
    """The same lines, with each placeholder as `{id}` and each URL as a path."""
    return _PLACEHOLDER.sub(ID, _ORIGIN.sub(" ", text))


class Routes:
    """The steps' paths, and any path under the declared prefixes that is scoped to one id."""

    def __init__(self, paths: Iterable[str], shape: Mapping[str, str]) -> None:
        self._id_name = shape.get("scoped_id_param")
        self._steps: dict[tuple[str, ...], str] = {}
        for path in map(with_plain_ids, paths):
            if "/" in path and (segments := self._segments(path)):
                self._steps[segments] = "/" + "/".join(segments) + ("/" if path.endswith("/") else "")
        slashed = not self._steps or any(path.endswith("/") for path in self._steps.values())
        self._ending = "/" if slashed else ""
        page, api = (self._segments(shape.get(key, "")) for key in ("page_prefix", "api_prefix"))
        self._prefixes = [(*page, ID), (*api, *page, ID)] if page else []

    def __bool__(self) -> bool:
        return bool(self._steps or self._prefixes)

    def recognise(self, path: str) -> str | None:
        """The one spelling of a path that `PATH` found, if it is a route of the workflow."""
        if "/" not in path:
            return None
        # A leading placeholder is a base URL, and a last full stop ends a sentence.
        segments = self._segments(path.removeprefix(ID).rstrip("."))
        if route := self._route(segments):
            return route
        # An application may be mounted under a prefix, as in /live/shop/orders/.
        for depth in range(1, _DEEPEST_MOUNT + 1) if path.startswith(("/", ID)) else ():
            mount, rest = segments[:depth], segments[depth:]
            # One word at the end of a longer path, such as /admin/orders/, is too weak a match.
            is_distinct = len(rest) > 1 or set(mount) <= {ID, *_ENVIRONMENTS}
            if is_distinct and _NOT_A_MOUNT.isdisjoint(mount) and (route := self._route(rest)):
                return route
        return None

    def _route(self, segments: tuple[str, ...]) -> str | None:
        if segments in self._steps:
            return self._steps[segments]
        if any(segments[: len(prefix)] == prefix for prefix in self._prefixes):
            return "/" + "/".join(segments) + self._ending
        return None

    def _segments(self, path: str) -> tuple[str, ...]:
        parts = [part for part in path.split("/") if part]
        return tuple(ID if part == self._id_name or _CONCRETE_ID.fullmatch(part) else part for part in parts)
