"""Terminal output: JSON, errors, tables and progress bars."""

import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

PROGRESS_REFRESH_INTERVAL_S = 0.1


def print_json(value: object) -> None:
    """Print one line of strict JSON on standard output."""
    print(json.dumps(value, allow_nan=False), flush=True)


def escape_unprintable(text: object) -> str:
    """Replace unprintable characters with spaces, so that user text cannot inject terminal escapes."""
    return "".join(character if character.isprintable() else " " for character in str(text))


def print_error(error: Exception | str) -> None:
    """Print one line on standard error."""
    if isinstance(error, OSError) and error.filename:
        error = f"{error.filename}: {error.strerror}"
    print(f"wavesight: {escape_unprintable(error)}", file=sys.stderr)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a plain table; None prints as a dash."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(
        *map(escape_unprintable, header), box=box.SIMPLE_HEAD, show_edge=False, collapse_padding=True
    )
    for row in rows:
        table.add_row(*("-" if cell is None else escape_unprintable(cell) for cell in row))
    # Output to a pipe or file is not wrapped.
    width = None if sys.stdout.isatty() else 500
    Console(markup=False, emoji=False, highlight=False, width=width).print(table)


@contextmanager
def show_progress(description: str) -> Iterator[Callable[[float], None]]:
    """Show a bar if standard error is a terminal; yield a callback for the completed fraction, in [0, 1]."""
    if not sys.stderr.isatty():
        yield lambda fraction: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True, soft_wrap=True)
    # Automatic refresh would start a thread, which prevents `batch` from forking its workers.
    with Progress(
        console=console, auto_refresh=False, transient=True, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task(escape(escape_unprintable(description)), total=1.0)
        next_refresh_s = 0.0

        def update_progress(fraction: float) -> None:
            nonlocal next_refresh_s
            bar.update(task, completed=fraction)
            if time.monotonic() >= next_refresh_s:
                next_refresh_s = time.monotonic() + PROGRESS_REFRESH_INTERVAL_S
                bar.refresh()

        yield update_progress
