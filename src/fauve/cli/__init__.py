"""The `fauve` command. It parses arguments, calls the library and prints.

Command modules import the library inside their functions, so that `--help` starts at once.
"""

import atexit
import errno
import functools
import gc
import os
from pathlib import Path
from typing import Any

import click

from fauve.cli.compile import compile_kernels
from fauve.cli.demo import demo
from fauve.cli.ferre import ferre
from fauve.cli.fit import fit, merge
from fauve.cli.forecast import forecast
from fauve.cli.grid import grid
from fauve.cli.grid_check import check
from fauve.cli.inspect import inspect
from fauve.cli.learn import calibrate, train
from fauve.cli.report import report
from fauve.cli.simulate import simulate
from fauve.cli.sources import sources
from fauve.cli.validate import validate
from fauve.errors import FauveError, FileError
from fauve.version import __version__

_OUTPUTS = ("output", "page", "picture")


def _sparing_inputs(callback: Any) -> Any:
    """Refuse an output that is also one of the command's inputs, even with --overwrite."""

    @functools.wraps(callback)
    def guarded(**options: Any) -> Any:
        files: dict[bool, list[Path]] = {True: [], False: []}
        for name, given in options.items():
            # `fit` checks for itself: it skips its last catalogue if a pattern takes that in.
            if (callback.__name__, name) == ("fit", "inputs"):
                continue
            for value in given if isinstance(given, tuple) else [given]:
                if isinstance(value, str | Path) and os.path.isfile(value):  # noqa: PTH113
                    files[name in _OUTPUTS].append(Path(value))
        for output in files[True]:
            if any(map(output.samefile, files[False])):
                raise FileError(output, "this is also an input; give the output another name")
        return callback(**options)

    return guarded


class _Commands(click.Group):
    """Reports a user's mistake as one line, without a traceback."""

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        for command in cmd.commands.values() if isinstance(cmd, click.Group) else [cmd]:
            command.callback = _sparing_inputs(command.callback)
        super().add_command(cmd, name)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["arguments"] = list(args)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except FauveError as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                where = error.filename or "the output"
                raise click.ClickException(f"{where}: {error.strerror}; free some space") from None
            if error.filename is None:
                raise
            cause = FileError(
                error.filename, f"{error.strerror}; check the path and its permissions"
            )
            raise click.ClickException(str(cause)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="fauve")
def main() -> None:
    """Physical parameters, with error bars that can be believed, from spectra and images."""
    # Imports make many objects that never become garbage. Looking through them again and again,
    # and once more at exit, would be a quarter of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


main.add_command(calibrate)
main.add_command(train)
main.add_command(compile_kernels)
main.add_command(demo)
main.add_command(ferre)
main.add_command(fit)
main.add_command(forecast)
grid.add_command(check)
main.add_command(grid)
main.add_command(inspect)
main.add_command(merge)
main.add_command(report)
main.add_command(simulate)
main.add_command(sources)
main.add_command(validate)
