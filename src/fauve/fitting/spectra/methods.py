"""Choose the method and the first guess that a `Fitter`'s settings name."""

from collections.abc import Mapping
from typing import Any

from fauve.errors import FauveError
from fauve.fitting.spectra.estimate import Method
from fauve.fitting.spectra.matisse import MatisseMethod
from fauve.fitting.spectra.maximum import Guess, MaximumLikelihood
from fauve.fitting.spectra.projected import Projected
from fauve.fitting.spectra.starts import Several, Start, default_guess
from fauve.grid import Grid
from fauve.likelihood.optimisers import check_optimiser
from fauve.projection.checks import check_choice
from fauve.projection.estimators import Nearest, Settings
from fauve.projection.guess import refine_seeds
from fauve.projection.kernel import Kernel
from fauve.projection.matisse import Matisse

_PROJECTIONS: dict[str, Settings] = {"matisse": Matisse(), "kernel": Kernel(), "nearest": Nearest()}

_SEARCH = {"optimiser": "lm", "starts": 1, "steps": None, "keep_path": False, "errors": "curvature"}


def choose_method(grid: Grid, settings: Mapping[str, Any]) -> Method:
    """Return the method, or refuse settings that it would have to ignore."""
    method = _projection_named("method", settings["method"], "ml")
    guess = _guess(settings["start"])
    if method is None:
        check_optimiser(settings["optimiser"], settings["starts"], settings["steps"])
        check_choice("errors", settings["errors"], ("curvature", "sandwich"))
        search = {name: settings[name] for name in (*_SEARCH, "seed")}
        return MaximumLikelihood(guess=guess or default_guess, **search)
    for name, default in (_SEARCH | {"profile": False}).items():
        if settings[name] != default:
            raise FauveError(
                f"{name} belongs to maximum likelihood; leave it out, or use method ml"
            )
    if not (isinstance(method, Matisse) and method.is_tuned):
        _refuse_what_needs_a_fit(grid, settings)
    if guess and not (isinstance(method, Matisse) and method.local):
        raise FauveError("this method takes no first guess; leave out start, or use ml or matisse")
    return MatisseMethod(method, guess) if isinstance(method, Matisse) else Projected(method)


def _projection_named(setting: str, value: Any, *others: str) -> Settings | None:
    """Return the projection that a setting stands for, or None for one of the other names."""
    if isinstance(value, Matisse | Kernel):
        return value
    name = value.lower() if isinstance(value, str) else value
    check_choice(setting, name, (*others, *_PROJECTIONS))
    return _PROJECTIONS.get(name)


def _guess(start: Any) -> Guess | None:
    if start is None:
        return None
    if isinstance(start, list | tuple) and start and None not in start:
        return Several(tuple(filter(None, map(_guess, start))))
    projection = _projection_named("start", start, "seeds")
    return refine_seeds if projection is None else Start(projection)


def _refuse_what_needs_a_fit(grid: Grid, settings: Mapping[str, Any]) -> None:
    remedy = "use method ml, or matisse with its default inversion and centre"
    for name in ("vsini", "broadening"):
        if settings[name]:
            raise FauveError(f"this method cannot fit {name}; {remedy}")
    for kind in ("fixed", "bounds", "priors"):
        for name in grid.names:
            if name in (settings[kind] or ()):
                raise FauveError(f"this method cannot honour {kind} for {name}; {remedy}")
