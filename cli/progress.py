"""A progress bar for long compilations, on a terminal."""

import threading
from collections.abc import Callable, Generator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from ..driver.options.declarations import Options
from ..driver.pipeline.edits import pipeline
from ..report.plain import plain

QUIET_SECONDS = 1.0
"""The delay before the bar appears, so that a short compilation shows none."""


@contextmanager
def progress(label: str, options: Options) -> Generator[Callable[[str], None]]:
    """Shows a progress bar, and yields a function to call with each pass's name as it starts."""
    names = (options.pipeline or pipeline()).names
    display = Progress(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(20),
        TimeElapsedColumn(),
        TextColumn("{task.fields[doing]}", markup=False),
        # Warnings pass through this console while the display is up.
        console=Console(stderr=True, markup=False, emoji=False, highlight=False),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    task = display.add_task(plain(label), total=len(names), doing="reading")

    def announce(name: str) -> None:
        display.update(task, completed=names.index(name), doing=plain(name))

    delay = threading.Timer(QUIET_SECONDS, display.start)
    delay.start()
    try:
        yield announce
    finally:
        delay.cancel()
        delay.join()
        if display.live.is_started:
            display.stop()
