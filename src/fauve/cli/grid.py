"""`fauve grid`."""

import click


@click.group()
def grid() -> None:
    """Build, describe and check grids of models."""
