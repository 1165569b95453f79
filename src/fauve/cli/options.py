"""The options that several commands share, and the parsing of options' values."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Command = Callable[..., Any]
POSITIVE = click.FloatRange(0, min_open=True)

overwrite_option = click.option("--overwrite", is_flag=True, help="Replace outputs that exist.")


def output_option(description: str, *, required: bool = False) -> Callable[[Command], Command]:
    """Return `-o`, which passes a path as `output`."""
    path = click.Path(path_type=Path)
    return click.option("-o", "--output", type=path, required=required, help=description)


def population_options(snr: str) -> Callable[[Command], Command]:
    """Add `snr` and `stars`, which say what to simulate. The help names `snr` as the default."""
    noise = click.option(
        "--snr",
        callback=parser(span),
        metavar="S/N|LOW,HIGH",
        help=f"In each pixel. A range is drawn uniformly in its logarithm. [default: {snr}]",
    )
    stars = click.option(
        "--stars",
        callback=named(span),
        multiple=True,
        metavar="NAME=VALUE|NAME=LOW,HIGH",
        help="For a parameter of the grid, rv, vsini, broadening, ca_emission, balmer_emission, "
        "or a second star's teff_b, logg_b, rv_b or light_ratio. Repeatable. "
        "[default: the whole grid, at rest]",
    )
    return lambda command: noise(stars(command))


def instrument_options(command: Command) -> Command:
    """Add `like`, `pixels` and `window`. The options for reading change the instrument too."""
    options = (
        click.option("--like", type=click.Path(), help="A spectrum whose instrument to copy."),
        click.option(
            "--pixels",
            type=int,
            help="Over the band; Gaia DR3 has 2401. [default: 961 for Gaia, else the grid's]",
        ),
        click.option(
            "--window",
            callback=parser(span),
            metavar="LOW,HIGH",
            help="The Angstrom to keep. [default: all]",
        ),
    )
    for option in reversed(options):
        option(command)
    return command


def finite(text: str) -> float:
    """Parse a number that is neither infinite nor NaN."""
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


def _pieces(text: str) -> list[str]:
    return text.replace(":", ",").split(",")


def parser(parse: Callable[[Any], Any]) -> Callable[..., Any]:
    """Make a callback that answers any mistake with the form that the option expects."""

    def callback(_context: click.Context, option: click.Parameter, given: Any) -> Any:
        try:
            return None if given is None else parse(given)
        except (TypeError, ValueError):
            raise click.BadParameter(f"give it as {option.metavar}") from None

    return callback


def named(parse: Callable[[str], Any]) -> Callable[..., Any]:
    """Make a callback for a repeatable option of the form NAME=VALUE."""

    def each(texts: tuple[str, ...]) -> dict[str, Any]:
        entries = [text.split("=") for text in texts]
        found = {name.strip(): parse(value) for name, value in entries}
        if len(found) < len(entries):
            raise click.BadParameter("a name is given twice; give each once")
        return found

    return parser(each)


def open_pair(text: str) -> tuple[float | None, float | None]:
    """Parse two numbers, either of which may be left out."""
    first, second = (float(piece) if piece.strip() else None for piece in _pieces(text))
    return first, second


def pair(text: str) -> tuple[float, float]:
    """Parse two finite numbers."""
    first, second = map(finite, _pieces(text))
    return first, second


def span(text: str) -> float | tuple[float, float]:
    """Parse one number, or the two ends of a range."""
    return finite(text) if len(_pieces(text)) == 1 else pair(text)
