"""The options that every command which fits spectra shares: one for each setting of `Fitter`."""

import functools
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import click
from click.core import ParameterSource

from fauve.cli.options import Command, finite, named, open_pair, pair, parser


def _continuum(text: str) -> int | str | None:
    word = text.lower()
    return None if word == "none" else word if word in ("auto", "spline", "scale") else int(word)


def _ranges(texts: tuple[str, ...]) -> list[Any]:
    return ["telluric" if text.lower() == "telluric" else pair(text) for text in texts]


def _method(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    """Parse a name, or one with its settings such as matisse:inversion=direct,retry=false."""
    if text is None or ":" not in text:
        return text
    from dataclasses import fields

    from fauve.projection.kernel import Kernel
    from fauve.projection.matisse import Matisse

    name, _, listed = text.lower().partition(":")
    kinds: dict[str, Any] = {"matisse": Matisse, "kernel": Kernel}
    if name not in kinds:
        raise click.BadParameter("only matisse and kernel have settings")
    known, settings = [field.name for field in fields(kinds[name])], {}
    for key, _, value in (entry.partition("=") for entry in listed.split(",")):
        if (key := key.strip().replace("-", "_")) not in known or not value:
            raise click.BadParameter(f"give {name}:KEY=VALUE, with keys from {', '.join(known)}")
        settings[key] = value
        with suppress(ValueError):
            settings[key] = json.loads(value)
    return kinds[name](**settings)


def _elements(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    if text and not all(word.strip().removesuffix("_fe").isalpha() for word in text.split(",")):
        raise click.BadParameter("list some, as in Mg,Ca, or put --elements after the inputs")
    return True if text in ("", "all") else text and text.split(",")


_FLAG = {"is_flag": True}

# Each setting's option, help and further arguments. The defaults are those of `Fitter` itself.
_OPTIONS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "grid": (
        "--grid",
        "A grid's file; rvs, optical, rvs-raw or optical-raw; or auto, which chooses "
        "by each spectrum's wavelengths. [default: auto]",
        {"metavar": "GRID"},
    ),
    "method": (
        "--method",
        "ml, matisse, kernel or nearest; or with settings, as in kernel:shape=gaussian. "
        "[default: ml]",
        {"callback": _method, "metavar": "METHOD"},
    ),
    "start": (
        "--start",
        "The first guess: seeds, or a projection given as --method is.",
        {"callback": _method, "metavar": "METHOD"},
    ),
    "continuum": (
        "--continuum",
        "What multiplies the model: a polynomial, a spline or a reported scale. [default: auto]",
        {"callback": parser(_continuum), "metavar": "DEGREE|auto|spline|scale|none"},
    ),
    "rv": ("--rv/--no-rv", "Fit a radial velocity. [default: yes]", {}),
    "rv_range": (
        "--rv-range",
        "The velocities to search, in km/s. [default: -600,600]",
        {"callback": parser(pair), "metavar": "LOW,HIGH"},
    ),
    "rv_per_arm": ("--rv-per-arm", "Give each arm or exposure its own velocity.", _FLAG),
    "vsini": (
        "--vsini/--no-vsini",
        "Fit the projected rotation, trusting the stated resolution, or leave it out. "
        "[default: fit it along with a velocity, and doubt the resolution]",
        {},
    ),
    "broadening": ("--broadening", "Fit a further Gaussian broadening.", _FLAG),
    "emission": (
        "--emission/--no-emission",
        "Allow for emission in the cores of lines. [default: yes]",
        {},
    ),
    "binary": ("--binary", "Fit two stars of one composition.", _FLAG),
    "elements": (
        "--elements",
        "Also fit the abundances of all the grid's elements, or report only those listed.",
        {"is_flag": False, "flag_value": "", "callback": _elements, "metavar": "[Mg,Ca,...]"},
    ),
    "robust": ("--robust/--no-robust", "Reject outlying pixels. [default: yes]", {}),
    "exclude": (
        "--exclude",
        "Observed Angstrom to leave out. Repeatable.",
        {"callback": parser(_ranges), "multiple": True, "metavar": "LOW,HIGH|telluric"},
    ),
    "fixed": (
        "--fix",
        "Hold a parameter at a value. Repeatable.",
        {"callback": named(finite), "multiple": True, "metavar": "NAME=VALUE"},
    ),
    "bounds": (
        "--bound",
        "Keep a parameter within a range, of which one end may be left out. Repeatable.",
        {"callback": named(open_pair), "multiple": True, "metavar": "NAME=LOW,HIGH"},
    ),
    "priors": (
        "--prior",
        "Give a parameter a Gaussian prior. Repeatable.",
        {"callback": named(pair), "multiple": True, "metavar": "NAME=MEAN,SIGMA"},
    ),
    "per_star": (
        "--per-star",
        "A table of priors, fixed values and bounds for each star, matched by id.",
        {"type": click.Path(), "metavar": "TABLE"},
    ),
    "profile": ("--profile", "Add asymmetric intervals, from the likelihood's profile.", _FLAG),
    "keep_model": ("--keep-model", "Keep each spectrum's model, residuals and pulls.", _FLAG),
    "errors": (
        "--errors",
        "From the curvature, or a sandwich of the residuals. [default: curvature]",
        {"metavar": "curvature|sandwich"},
    ),
    "optimiser": (
        "--optimiser",
        "lm, steepest, cg, bfgs, simplex, random, annealing, evolution or mcmc. [default: lm]",
        {"metavar": "NAME"},
    ),
    "starts": ("--starts", "How many starts to try. [default: 1]", {"type": int, "metavar": "N"}),
    "steps": ("--steps", "The most steps that the optimiser takes.", {"type": int, "metavar": "N"}),
    "seed": ("--seed", "For optimisers that draw at random.", {"type": int, "metavar": "N"}),
    "keep_path": ("--keep-path", "Keep the optimiser's path.", _FLAG),
    "threads": (
        "--threads",
        "How many threads to use. [default: one for each CPU allowed]",
        {"type": int, "metavar": "N"},
    ),
}


def fitting_option(name: str) -> Callable[[Command], Command]:
    """Return one of the options by itself."""
    flag, description, more = _OPTIONS[name]
    return click.option(flag, name, help=description, **more)


def fitting_options(*, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Add the options, and pass those that were given as one dictionary for `Fitter(**fitting)`.

    `without` names the settings that a command has no use for, or defines for itself.
    """
    names = [name for name in _OPTIONS if name not in without]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathered(*arguments: Any, **options: Any) -> Any:
            source_of = click.get_current_context().get_parameter_source
            values = {name: options.pop(name) for name in names}
            fitting = {n: v for n, v in values.items() if source_of(n) != ParameterSource.DEFAULT}
            if "rv_range" in fitting:
                if not fitting.get("rv", True):
                    raise click.UsageError("--rv-range and --no-rv conflict; give one of them")
                fitting["rv"] = fitting.pop("rv_range")
            return command(*arguments, fitting=fitting, **options)

        for name in reversed(names):
            fitting_option(name)(gathered)
        return gathered

    return decorate
