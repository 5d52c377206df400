"""A progress bar on stderr."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

_REFRESHES_PER_SECOND = 4


class ProgressCallback(Protocol):
    """A receiver of progress updates. A `label` replaces the current one."""

    def __call__(self, completed: int, label: str | None = None, /) -> None:
        """Report that `completed` items are done."""


def ignore_progress(completed: int, label: str | None = None) -> None:
    """Discard a progress update."""


@contextmanager
def show_progress(label: str, total: int | None, *, enabled: bool = True) -> Iterator[ProgressCallback]:
    """Show a progress bar for the duration of a `with` block, if stderr is a terminal.

    Parameters
    ----------
    label : str
        The text before the bar.
    total : int or None
        The number of items. If None, the bar shows the elapsed time instead of the remaining time.
    enabled : bool
        If False, nothing is shown.

    Yields
    ------
    ProgressCallback
        Call it as `update(completed)` or `update(completed, label)`.
    """
    if not (enabled and sys.stderr.isatty()):
        yield ignore_progress
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn() if total else progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        refresh_per_second=_REFRESHES_PER_SECOND,
    ) as bar:
        task = bar.add_task(label, total=total)

        def update_bar(completed: int, label: str | None = None) -> None:
            bar.update(task, completed=completed, description=label)

        yield update_bar
