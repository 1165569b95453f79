"""What commands tell the user along the way. It all goes to standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

_SECONDS_BETWEEN_LINES = 60
_STEPS = 1_000_000


def say(line: str) -> None:
    click.echo(line, file=sys.stderr)  # While a bar is drawn, this is its stand-in.


@contextmanager
def announcing_compilation() -> Iterator[None]:
    """Explain the wait, if a kernel turns out not to be in the cache."""
    from numba.core import event

    class Announcer(event.Listener):
        has_spoken = False

        def on_start(self, _event: Any) -> None:
            if not self.has_spoken:
                self.has_spoken = True
                say("Compiling for this machine, which takes up to a minute, just once.")

        def on_end(self, _event: Any) -> None:
            pass

    with event.install_listener("numba:compile", Announcer()):
        yield


@contextmanager
def long_progress(what: str) -> Iterator[Callable[[int, int | None], None]]:
    """Yield a function of (done, total), for work that may take a moment or a day.

    A terminal gets a bar unless the work is over at once, and a log gets a line a minute.
    """
    draw: Any = None
    last_line = time.monotonic()

    def update(done: int, total: int | None) -> None:
        nonlocal draw, last_line
        if sys.stderr.isatty() and not draw and done != total:
            draw = stack.enter_context(_progress_bar(what))
        if draw:
            # The bar forgets its speed whenever its total changes, as an estimate does.
            draw(done * _STEPS // total if total else 0, _STEPS if total else None)
        elif time.monotonic() > last_line + _SECONDS_BETWEEN_LINES:
            last_line = time.monotonic()
            say(f"{what}: {done:,}" + (f" of about {total:,}" if total else ""))

    with ExitStack() as stack:
        yield update


@contextmanager
def _progress_bar(what: str) -> Iterator[Callable[[int, int | None], None]]:
    """Yield a function of (done, total). It draws only on a terminal, and leaves nothing behind."""
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(what, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
