"""Fit the abundances of single elements, and find their errors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fauve.errors import FauveError
from fauve.fitting.spectra.elements.statuses import only, with_statuses
from fauve.fitting.spectra.estimate import Estimate
from fauve.fitting.spectra.maximum import search_from
from fauve.fitting.spectra.rows import rows_of
from fauve.fitting.spectra.settings import Settings
from fauve.grid import Grid
from fauve.grid.responses import symbol
from fauve.kernels.jit import Array
from fauve.likelihood.engine import minimise
from fauve.likelihood.model import Constraints, Solution, Stopping
from fauve.models.spectrum.elements import ElementProblem, free_elements
from fauve.models.spectrum.problem import Problem
from fauve.result import Flag, Result

BUNDLED_ELEMENTS = tuple("C N Na Mg Al Si S Ca Ti Cr Mn Ni Zr Ba Ce Nd".split())  # noqa: SIM905
"""Those of both bundled grids, so that "auto" gives every row the same columns."""

# The first search need only come near, since the responses are then interpolated again.
_NEAR = Stopping(tolerance=30.0, most_evaluations=10)
_MOST_LOOSENINGS = 3

# What interpolation gets wrong in the responses is spread over about this many independent shapes.
_SHAPES_OF_ERROR = 25.0

# Compression, and the effects of two elements together, add this share of the responses.
_LEAST_ERROR = 0.05

# Carbon and nitrogen are seen in molecules, so they also err as if moved by their partners' dex.
_PARTNERS = 0.15

# Beyond its largest step, a response errs by this many dex times the excess squared over the step.
_EXTRAPOLATION = 0.15

# The error in dex that real stars add to an element that no reference stars have checked.
_UNCHECKED_FLOOR = 0.1


def choose_elements(wanted: bool | Sequence[str], grid: Grid, is_auto: bool) -> tuple[str, ...]:
    """Return the symbols that the setting `elements` stands for."""
    if not wanted:
        return ()
    known = BUNDLED_ELEMENTS if is_auto else free_elements(grid)
    if not known:
        raise FauveError(
            "the grid has no responses to elements; add them with `fauve grid responses`"
        )
    if isinstance(wanted, bool | np.bool_):
        return tuple(known)
    for name in wanted if isinstance(wanted, Sequence) else [wanted]:
        if not isinstance(name, str) or symbol(name) not in known:
            raise FauveError(f"elements has {name!r}; give True, or some of {', '.join(known)}")
    return tuple(dict.fromkeys(map(symbol, wanted)))


class ElementFit:
    """The fit of all a grid's elements, which starts from the `first` fit of a `plain` problem.

    `given` has that problem's columns, and then one for each of the elements that are `wanted`.

    Attributes:
        places: which of the problem's columns each of those is, or -1 if the grid lacks it.
    """

    def __init__(
        self,
        plain: Problem,
        first: Estimate,
        settings: Settings,
        wanted: Sequence[str],
        given: Constraints,
    ) -> None:
        self.settings, self.wanted = settings, wanted
        r, own, free = (
            plain.n_reported,
            free_elements(plain.grid),
            Constraints.none(plain.n_rows, 1),
        )
        self.places, taken = _places(r, wanted, own), _places(r, own, wanted)[r:]
        given = Constraints(*(np.hstack(pair)[:, taken] for pair in zip(given, free, strict=True)))
        self.problem = problem = ElementProblem(plain, given)
        near = _come_near(problem, problem.start(first.parameters))
        self.estimate = estimate = search_from(
            problem,
            np.arange(plain.n_rows),
            near.parameters,
            replace(settings, elements=False),
            near,
        )
        self._sensitivity = _account_for_priors(problem, estimate)
        estimate.covariance.systematic[:] += _own_errors(problem, estimate, near.curvature)
        # An [alpha/Fe] that is on the edge only now does no harm, since the ratios are not.
        before, now = (
            p.constraints.at_bound(e.parameters)[:, p.labels]
            for p, e in ((plain, first), (problem, estimate))
        )
        estimate.flags |= int(Flag.AT_EDGE) * (before & now).any(axis=1)
        estimate.flags |= first.flags & int(Flag.SECOND_SOLUTION)

    def rows(self) -> Result:
        """Return the rows of the result, with the elements that are wanted."""
        result = rows_of(self.problem, self.estimate, self.settings)
        result = with_statuses(self.problem, result, self.estimate.parameters, self._sensitivity)
        return only(result, self.problem.ratios.start, self.wanted, self.places)


def _places(r: int, elements: Sequence[str], among: Sequence[str]) -> Array:
    """Return the first r columns, and then where each element's is, or -1."""
    return np.r_[:r, [r + among.index(e) if e in among else -1 for e in elements]]


def _come_near(problem: ElementProblem, start: Array) -> Solution:
    """Search roughly, and settle all that the responses and the priors owe to the solution."""
    near = minimise(problem, start, problem.constraints, stopping=_NEAR)
    problem.claim_vectors(near.parameters, near.curvature)
    problem.anchor(near.parameters)
    rows = np.arange(problem.n_rows)
    for _ in range(_MOST_LOOSENINGS):
        rows = rows[problem.loosen(rows, near.parameters[rows])]
        here, constraints = near.parameters[rows], problem.constraints.select(rows)
        near.update(rows, minimise(problem, here, constraints, rows=rows, stopping=_NEAR))
    return near


def _account_for_priors(problem: ElementProblem, estimate: Estimate) -> Array:
    """Take the ratios' priors out of chi-square and the noise, and return the (n, e) sensitivity.

    That is the share of a change in each element that its estimate would follow.
    """
    rows, r = np.arange(problem.n_rows), problem.n_reported
    estimate.chi2 = np.maximum(estimate.chi2 - problem.penalty(rows, estimate.parameters), 0)
    inverse, prior = estimate.covariance.inverse, problem.prior(rows)
    assert inverse is not None
    from_prior = inverse @ prior @ inverse
    # `propagate` takes these priors for data, unless it sums over the pixels.
    summed = (
        np.any([arm.noise.correlated for arm in problem.arms], axis=0) | estimate.from_residuals
    )
    estimate.covariance.noise[:] -= from_prior * ~summed[:, None, None]
    estimate.covariance.systematic[:] += from_prior
    prior += problem.constraints.precision[:, :r, None] * np.eye(r)
    return 1 - np.einsum("njk,nkj->nj", inverse, prior)[:, problem.ratios]


def _own_errors(problem: ElementProblem, estimate: Estimate, curvature: Array) -> Array:
    """Return the (n, r, r) covariance that is due to the responses themselves.

    Each errs by a share of its own size, and by as much again in shapes that disturb the fit as
    noise would. The second part does not fall with the S/N, since its chi-square grows.
    """
    rows, ratios, e = np.arange(problem.n_rows), problem.ratios, len(problem.elements)
    offsets = np.abs(problem.offsets(rows, estimate.parameters)[:, :e])
    shares = np.hypot(problem.errors[:, :e], _LEAST_ERROR)
    information = np.diagonal(curvature, axis1=1, axis2=2)[:, ratios] - problem.precision
    power = np.sum((shares * offsets) ** 2 * np.maximum(information, 0), axis=1) / _SHAPES_OF_ERROR
    covariance = estimate.covariance.noise * power[:, None, None]
    responses, own = (
        problem.responses,
        list(map(problem.responses.elements.index, problem.elements)),
    )
    steps = responses.steps[own]
    variance = shares**2 * (offsets**2 + np.isin(problem.elements, ("C", "N")) * _PARTNERS**2)
    variance += (_EXTRAPOLATION * np.maximum(offsets - steps, 0) ** 2 / steps) ** 2
    if responses.floors is not None and responses.are_calibrated_for(problem.grid):
        variance += np.nan_to_num(responses.floors[own], nan=_UNCHECKED_FLOOR) ** 2
    elif problem.grid.calibration is not None:
        variance += _UNCHECKED_FLOOR**2
    if {"C", "N"} <= set(problem.elements):
        # In CN their effects multiply and do not add, so what each owes to the other counts twice.
        pair = np.array([problem.elements.index(element) for element in ("C", "N")])
        both = estimate.covariance.total[:, ratios, ratios][:, pair[:, None], pair]
        variance[:, pair] += both[:, 0, [1]] ** 2 / (both[:, [1, 0], [1, 0]] + 1e-30)
    variance *= ~problem.constraints.fixed[:, ratios]
    covariance[:, ratios, ratios] += variance[:, :, None] * np.eye(e)
    return covariance
