"""Progress bars and notices. Both go to standard error; without a terminal, a line now and then stands for a bar."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

T = TypeVar("T")
log = logging.getLogger("advyolo")
_console = Console(stderr=True)
_columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
_bars = Progress(*_columns, console=_console, transient=True, disable=not _console.is_terminal, redirect_stdout=False)
_QUIET_SECONDS = 30
_changing = threading.Lock()  # held while a bar is added or removed


@contextmanager
def bar(title: str, total: float) -> Iterator[Callable[[float], None]]:
    """Show a progress bar, and yield a function that takes how much of `total` is done.

    The bars of several threads share one display.
    """
    started = time.monotonic()
    last_logged = started

    def report(done: float) -> None:
        """Move the bar. Without a terminal, log a line if none has been logged for a while."""
        nonlocal last_logged
        _bars.update(task, completed=done)
        now = time.monotonic()
        if not _console.is_terminal and now - last_logged > _QUIET_SECONDS and 0 < done < total:
            last_logged = now
            seconds_left = (now - started) * (total / done - 1)
            log.info("%s: %.0f%%, %s left", title, 100 * done / total, roughly(seconds_left))

    with _changing:
        task = _bars.add_task(title, total=total)
        _bars.start()
    try:
        yield report
    finally:
        with _changing:
            _bars.remove_task(task)
            if not _bars.tasks:
                _bars.stop()


def track(items: Iterable[T], title: str, total: int) -> Iterator[T]:
    """Yield the items, with a progress bar over `total` of them."""
    with bar(title, total) as report:
        for done, item in enumerate(items, 1):
            report(done)
            yield item


def roughly(seconds: float) -> str:
    """Word a duration with no more precision than an estimate has, as in "about 3 min"."""
    if seconds < 90:
        return f"about {max(5, 5 * round(seconds / 5))} s"
    if seconds < 90 * 60:
        return f"about {seconds / 60:.0f} min"
    return f"about {seconds / 3600:.1f} h"
