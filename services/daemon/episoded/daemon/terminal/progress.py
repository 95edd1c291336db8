"""Progress bars on stderr, shown only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from episoded.daemon.terminal.output import printable

Advance = Callable[[int, int], None]


@contextmanager
def progress_bars() -> Iterator[Callable[[str], Advance]]:
    """Yields a function that adds a named bar, and returns a callback that takes (done, total)."""
    shown = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
    )
    with Progress(
        *shown, console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bars:

        def add(name: str) -> Advance:
            task = bars.add_task(printable(name), total=None)
            return lambda done, total: bars.update(task, completed=done, total=total or None)

        yield add


def say(text: str) -> None:
    print(printable(text), file=sys.stderr)
