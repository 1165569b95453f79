"""The options that every command which reads spectra shares."""

import functools
from collections.abc import Callable
from typing import Any

import click

from fauve.cli.options import POSITIVE, Command


def _bits(_context: click.Context, _option: click.Parameter, text: str | None) -> int | None:
    try:
        return None if text is None else int(text, 0)
    except ValueError:
        raise click.BadParameter("give a sum of bits, such as 20735 or 0x50ff") from None


def _lags(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    try:
        return None if text is None else tuple(map(float, text.split(",")))
    except ValueError:
        raise click.BadParameter("give numbers with commas between, such as 0.5,0.1") from None


def _names(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> Any:
    return tuple(name.strip() for text in texts for name in text.split(",") if name.strip())


def pairs(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> Any:
    """Parse the values of a repeatable option of the form A=B."""
    entries = [entry.partition("=") for entry in _names(context, option, texts)]
    if not all(value for _, _, value in entries):
        raise click.BadParameter(f"give it as {option.metavar}")
    return tuple((key.strip(), value.strip()) for key, _, value in entries)


_OPTIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "medium": (
        "Whether the wavelengths are in air or in vacuum.",
        {"type": click.Choice(["air", "vacuum"], case_sensitive=False)},
    ),
    "resolution": ("The spectra's resolving power.", {"type": POSITIVE, "metavar": "R"}),
    "fwhm": (
        "Or the width of their line-spread function.",
        {"type": POSITIVE, "metavar": "ANGSTROM"},
    ),
    "unit": ("The unit of their wavelengths, such as nm.", {"metavar": "UNIT"}),
    "mask_bits": (
        "The bits of their mask that reject a pixel, such as 0x50ff. 0 ignores the mask.",
        {"callback": _bits, "metavar": "BITS"},
    ),
    "correlation": (
        "Of their noise at lags 1, 2, ..., such as 0.5,0.1. 0 makes it independent.",
        {"callback": _lags, "metavar": "LAGS"},
    ),
    "barycentric": (
        "To add to measured velocities, in place of the header's correction.",
        {"type": float, "metavar": "KM/S"},
    ),
    "columns": (
        "Which column, extension (hdu1) or row or band (hdu0:2) is the wavelength, flux, error, "
        "ivar, variance, mask or id. Repeatable. `fauve inspect` shows what a file holds.",
        {"callback": pairs, "multiple": True, "metavar": "ROLE=NAME"},
    ),
    "carry": (
        "A column or header key to copy into the catalogue. Repeatable.",
        {"callback": _names, "multiple": True, "metavar": "NAME"},
    ),
    "exposures": (
        "Take each exposure by itself, with its date, in place of their sum.",
        {"is_flag": True, "default": None},
    ),
}


def reading_options(command: Command) -> Command:
    """Add the reading options, and pass those that were given as one dictionary, `reading`.

    It suits both `read_spectra(source, **reading)` and `ReadOptions(**reading)`.
    """

    @functools.wraps(command)
    def gathered(*arguments: Any, **options: Any) -> Any:
        given = {name: options.pop(name) for name in _OPTIONS}
        reading = {name: value for name, value in given.items() if value not in (None, ())}
        return command(*arguments, reading=reading, **options)

    for name in reversed(_OPTIONS):
        reading_option(name)(gathered)
    return gathered


def reading_option(name: str) -> Callable[[Command], Command]:
    """Return one of the options by itself."""
    description, settings = _OPTIONS[name]
    flag = "--column" if name == "columns" else f"--{name.replace('_', '-')}"
    return click.option(flag, name, help=description, **settings)
