"""A progress bar on standard error, which appears only on a terminal and only when the work takes a while."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_QUIET_SECONDS = 0.7
_REDRAW_SECONDS = 0.2


@dataclass(eq=False)
class _Task:
    title: str
    total: int | None
    unit: str
    done: int = 0

    def report(self, done: int) -> None:
        self.done = done

    @property
    def amount(self) -> str:
        if not self.done:
            return ""
        if self.unit == "bytes":
            return f"{self.done / 1e6:,.1f} MB"
        return f"{self.done:,}{f' of {self.total:,}' if self.total else ''} {self.unit}"


class _Display(threading.Thread):
    """Shows the innermost task that is unfinished. It has a thread, since some long work reports nothing."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.tasks: list[_Task] = []
        self.ended = threading.Event()

    def run(self) -> None:
        began = time.monotonic()
        if self.ended.wait(_QUIET_SECONDS):
            return
        from rich.console import Console
        from rich.live import Live
        from rich.progress_bar import ProgressBar
        from rich.table import Table

        options = {"auto_refresh": False, "transient": True, "redirect_stdout": False, "redirect_stderr": False}
        with Live(console=Console(stderr=True), **options) as live:  # type: ignore[arg-type]
            while tasks := self.tasks[::-1]:
                task = next((each for each in tasks if each.total is None or each.done < each.total), tasks[-1])
                line = Table.grid(padding=(0, 1))
                bar = ProgressBar(task.total, task.done, width=30)
                line.add_row(task.title, bar, task.amount, f"{time.monotonic() - began:.0f} s")
                live.update(line, refresh=True)
                if self.ended.wait(_REDRAW_SECONDS):
                    return


_displays: list[_Display] = []
"""At most one."""


@contextmanager
def progress_bar(title: str, total: int | None = None, unit: str = "pods") -> Iterator[Callable[[int], None] | None]:
    """Gives a function to call with the amount done so far. Bars may be nested."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield None
        return
    if outermost := not _displays:
        _displays.append(_Display())
    display, task = _displays[0], _Task(title, total, unit)
    display.tasks.append(task)
    if outermost:
        display.start()
    try:
        yield task.report
    finally:
        display.tasks.remove(task)
        if outermost:
            hide_progress()
            _displays.clear()


def hide_progress() -> None:
    """For good, before anything else is written where the terminal may show it."""
    for display in _displays:
        display.ended.set()
        display.join()
