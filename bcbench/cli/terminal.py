"""Terminal output. Text from a user's data or spec is never interpreted as markup or as an escape sequence."""

import math
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

    from bcbench.engine.progress import Observer, Progress

_LOG_INTERVAL_SECONDS = 30


def sanitize_text(text: str) -> str:
    """Replace each control character, other than a newline, with a space."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)


def print_to_stderr(text: str) -> None:
    print(sanitize_text(text), file=sys.stderr)


def make_console(stderr: bool = False) -> Console:
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(1, round(seconds))} s"
    if seconds < 90 * 60:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:,.1f} h"


@contextmanager
def show_progress() -> Iterator[Observer]:
    """Yield an observer that updates a progress bar, or that logs a line periodically if stderr is redirected."""
    console = make_console(stderr=True)
    if not console.is_terminal:
        yield _make_logging_observer(console)
        return
    from rich.progress import BarColumn, SpinnerColumn, TextColumn
    from rich.progress import Progress as ProgressBar
    from rich.table import Column

    columns = (
        SpinnerColumn(),
        BarColumn(14),
        TextColumn("{task.fields[step_counts]}"),
        TextColumn("{task.description}", markup=False, table_column=Column(ratio=1, no_wrap=True)),
    )
    with ProgressBar(*columns, console=console, transient=True, expand=True, refresh_per_second=4) as bar:
        task_id = bar.add_task("reading the data", total=None, step_counts="")

        def update_bar(progress: Progress) -> None:
            bar.update(
                task_id,
                description=sanitize_text(progress.description),
                completed=progress.finished_count,
                total=progress.total_count or None,
                step_counts=_format_step_counts(progress),
            )

        yield update_bar


def _make_logging_observer(console: Console) -> Observer:
    last_log_time = -math.inf

    def log_progress(progress: Progress) -> None:
        nonlocal last_log_time
        if progress.total_count and time.monotonic() - last_log_time > _LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            console.print(f"{_format_step_counts(progress)}: {sanitize_text(progress.description)}", soft_wrap=True)

    return log_progress


def _format_step_counts(progress: Progress) -> str:
    if not progress.total_count:
        return ""
    remaining_time = format_duration(progress.remaining_seconds or 0)
    return f"{progress.finished_count:,}/{progress.total_count:,} steps, about {remaining_time} left"
