"""Choose the method and the first guess that a `Fitter`'s settings name."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from fauve.checks import check_count
from fauve.errors import FauveError
from fauve.fitting.spectra.estimate import Guess, Method
from fauve.fitting.spectra.matisse import matisse
from fauve.fitting.spectra.maximum import maximum_likelihood
from fauve.fitting.spectra.projected import by_projection
from fauve.fitting.spectra.settings import Named, Settings
from fauve.fitting.spectra.starts import default_guess, from_projection, from_several
from fauve.likelihood.optimisers import check_optimiser
from fauve.projection.checks import check_choice
from fauve.projection.estimators import Estimator, Nearest
from fauve.projection.guess import refine_seeds
from fauve.projection.kernel import Kernel
from fauve.projection.matisse import Matisse

_PROJECTIONS: dict[str, Estimator] = {
    "matisse": Matisse(),
    "kernel": Kernel(),
    "nearest": Nearest(),
}

_ONLY_FOR_ML = (
    "optimiser",
    "starts",
    "steps",
    "keep_path",
    "errors",
    "profile",
    "binary",
    "elements",
)


def choose_method(labels: Sequence[str], settings: Settings) -> Method:
    """Return the method, or refuse settings that it would have to ignore."""
    method, guess = projection_named("method", settings.method, "ml"), first_guess(settings.start)
    if method is None:
        check_optimiser(settings.optimiser, settings.starts, settings.steps)
        check_count("seed", settings.seed, 0)
        check_choice("errors", settings.errors, ("curvature", "sandwich"))
        if settings.elements:  # This fit is then only a start.
            settings = replace(settings, optimiser="lm", starts=1, steps=None, keep_path=False)
        return partial(maximum_likelihood, guess=guess or default_guess, settings=settings)
    for name in _ONLY_FOR_ML:
        if getattr(settings, name) != getattr(Settings, name):
            raise FauveError(
                f"{name} belongs to maximum likelihood; leave it out, or use method ml"
            )
    if not (isinstance(method, Matisse) and method.is_tuned):
        _refuse_what_needs_a_fit(labels, settings)
    if guess and not (isinstance(method, Matisse) and method.local):
        raise FauveError("this method takes no first guess; leave out start, or use ml or matisse")
    if isinstance(method, Matisse):
        return partial(matisse, settings=method, guess=guess)
    return partial(by_projection, estimator=method)


def projection_named(setting: str, value: object, *others: str) -> Estimator | None:
    """Return the projection that a setting stands for, or None for one of the other names."""
    if isinstance(value, Matisse | Kernel):
        return value
    name = value.lower() if isinstance(value, str) else value
    check_choice(setting, name, (*others, *_PROJECTIONS))
    return _PROJECTIONS.get(str(name))


def first_guess(start: Named | Sequence[Named] | None) -> Guess | None:
    """Return the guess that the setting `start` names, if any."""
    if start is None:
        return None
    if isinstance(start, list | tuple) and start and None not in start:
        return partial(from_several, tuple(filter(None, map(first_guess, start))))
    projection = projection_named("start", start, "seeds")
    return refine_seeds if projection is None else partial(from_projection, projection)


def _refuse_what_needs_a_fit(labels: Sequence[str], settings: Settings) -> None:
    remedy = "use method ml, or matisse with its default inversion and centre"
    for parameter in settings.broadenings:
        raise FauveError(f"this method cannot fit {parameter.name}; {remedy}")
    roles, table = ("value", "lower", "upper"), settings.per_star
    if table is not None and any(table.find(name, role) for name in labels for role in roles):
        raise FauveError(f"this method cannot honour per_star; {remedy}")
    for kind in ("fixed", "bounds", "priors"):
        for name in labels:
            if name in (getattr(settings, kind) or ()):
                raise FauveError(f"this method cannot honour {kind} for {name}; {remedy}")
