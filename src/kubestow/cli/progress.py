"""A progress bar on standard error, which appears only on a terminal and only when the work takes a while."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_QUIET_SECONDS = 0.7


@contextmanager
def progress_bar(title: str, total: int | None = None, unit: str = "pods") -> Iterator[Callable[[int], None] | None]:
    """Gives a function to call with the amount done so far."""
    if not sys.stderr.isatty():
        yield None
        return
    appear_at = time.monotonic() + _QUIET_SECONDS
    update: Callable[[int], None] | None = None

    def report(done: int) -> None:
        nonlocal update
        if not update and time.monotonic() > appear_at:
            update = _start(stack, title, total, unit)
        if update:
            update(done)

    with ExitStack() as stack:
        yield report


def _start(stack: ExitStack, title: str, total: int | None, unit: str) -> Callable[[int], None]:
    from rich import progress
    from rich.console import Console

    amount = progress.FileSizeColumn() if unit == "bytes" else progress.TextColumn(f"{{task.completed:,}} {unit}")
    columns = progress.TextColumn(title), progress.BarColumn(), amount, progress.TimeElapsedColumn()
    bar = stack.enter_context(progress.Progress(*columns, console=Console(stderr=True), transient=True))
    task = bar.add_task(title, total=total)
    return lambda done: bar.update(task, completed=done)
