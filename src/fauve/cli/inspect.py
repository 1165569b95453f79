"""`fauve inspect`."""

from typing import Any

import click

from fauve.cli.reading import reading_options


@click.command()
@click.argument("inputs", nargs=-1, required=True, type=click.Path(), metavar="FILE...")
@reading_options
def inspect(inputs: tuple[str, ...], reading: dict[str, Any]) -> None:
    """Show what would be read from files of spectra, and from where.

    It takes the options of `fauve fit` for reading, so they can be tried here first.
    """
    from fauve.formats import ReadOptions, list_files
    from fauve.formats.inspection import inspect_file

    for path in list_files(inputs):
        facts = inspect_file(path, ReadOptions(**reading))
        click.echo("\n".join([str(path), *(f"  {k:<13}{fact}" for k, fact in facts.items())]))
