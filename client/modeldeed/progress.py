"""Progress bars, on standard error and only where someone is watching."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from modeldeed_marks.probes import Progress


@contextmanager
def progress_bars() -> Iterator[Progress]:
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda step, done, total: None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.TextColumn("{task.description}"), progress.BarColumn(), progress.TimeElapsedColumn()
    tasks: dict[str, progress.TaskID] = {}
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bars:

        def report(step: str, done: int, total: int) -> None:
            if step not in tasks:
                tasks[step] = bars.add_task(step)
            bars.update(tasks[step], completed=done, total=total)

        yield report
