"""Fits a notice into a service's limit on length. Pure."""

import re
from collections.abc import Callable

_LINK = re.compile(r"\w+: https?://\S+")
_SHORTEST_TITLE = 20


def shorten(title: str, body: str, fits: Callable[[str, str], bool]) -> tuple[str, str]:
    """Drops whole lines from the end, then cuts the title. The line with the link is the last to go.

    No line is cut, because that could leave a quoted name open to be read as markup.
    """
    if fits(title, body):
        return title, body
    lines = body.split("\n")
    link = next(filter(_LINK.fullmatch, lines), lines[0])
    for count in reversed(range(len(lines))):
        kept = lines[:count] if link in lines[:count] else [*lines[:count], link]
        if fits(title, body := "\n".join([*kept, "…"])):
            return title, body
    while not fits(title, link) and len(title) > _SHORTEST_TITLE:
        title = cut_title(title, len(title) * 3 // 4)
    return title, link


def cut_title(title: str, length: int) -> str:
    if len(title) <= length:
        return title
    title = title[: length - 2]
    return title + "…" + "`" * (title.count("`") % 2)
