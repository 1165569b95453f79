"""Fit the abundances of single elements, and say which of them each spectrum has measured."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fauve.errors import FauveError
from fauve.fitting.spectra.estimate import Estimate
from fauve.fitting.spectra.maximum import search_from
from fauve.fitting.spectra.rows import rows_of
from fauve.fitting.spectra.settings import Settings
from fauve.grid import Grid
from fauve.grid.responses import ratio_name, symbol
from fauve.kernels.jit import Array
from fauve.likelihood.engine import minimise
from fauve.likelihood.model import Constraints, Solution, Stopping
from fauve.models.spectrum.elements import SPREAD, ElementProblem, free_elements
from fauve.models.spectrum.problem import Problem
from fauve.result import Flag, Result

MEASURED, GIVEN, AT_EDGE, UPPER_LIMIT, UNMEASURED = STATUSES = (
    "measured",
    "given",
    "at edge",
    "upper limit",
    "unmeasured",
)

BUNDLED_ELEMENTS = tuple("C N Na Mg Al Si S Ca Ti Cr Mn Ni Zr Ba Ce Nd".split())  # noqa: SIM905
"""Those of both bundled grids, so that "auto" gives every row the same columns."""

# An element is measured if this share of any change in it would come back, or if it is this many
# sigmas above the usual ratio.
_LEAST_SENSITIVITY = 0.6
_PLAIN_SIGMAS = 3.5

# Upper limits hold in 95% of cases, and are given up to this many dex above the usual abundance.
_LIMIT_SIGMAS = 1.645
_HIGHEST_LIMIT = 1.0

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
        result = _judged(self.problem, result, self.estimate.parameters, self._sensitivity)
        return _only(result, self.problem.ratios.start, self.wanted, self.places)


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


def _judged(problem: ElementProblem, result: Result, fitted: Array, sensitivity: Array) -> Result:
    """Add each element's status and upper limit, and blank whatever it has not measured."""
    ratios, errors = problem.ratios, result.errors[:, problem.ratios]
    measured = _are_measured(problem, fitted, errors, sensitivity)
    limits = _upper_limits(problem, fitted, errors, sensitivity)
    cases = {
        GIVEN: (problem.precision == 0) & (~measured | (errors == 0)) & np.isfinite(errors),
        AT_EDGE: measured & problem.constraints.at_bound(fitted)[:, ratios],
        MEASURED: measured,
        UPPER_LIMIT: np.isfinite(limits),
    }
    status = np.select(list(cases.values()), list(cases), UNMEASURED)
    blank = np.zeros(result.values.shape, bool)
    blank[:, ratios] = (status == UPPER_LIMIT) | (status == UNMEASURED)
    columns = dict(result.columns)
    for j, name in enumerate(result.names[ratios]):
        for key in [key for key in columns if key.startswith(f"{name}_")]:
            columns[key] = np.where(blank[:, ratios][:, j], np.nan, columns[key])
        columns[f"{name}_status"] = status[:, j]
        columns[f"{name}_limit"] = np.where(status[:, j] == UPPER_LIMIT, limits[:, j], np.nan)
    return replace(
        result,
        values=np.where(blank, np.nan, result.values),
        covariance=np.where(blank[:, None] | blank[:, :, None], np.nan, result.covariance),
        columns=columns,
        arrays={
            key: np.where(blank[:, None], np.nan, array) if array.ndim == 3 else array
            for key, array in result.arrays.items()
        },
    )


def _are_measured(
    problem: ElementProblem, fitted: Array, errors: Array, sensitivity: Array
) -> Array:
    """Tell which of the (n, e) ratios the data have decided, and not the prior.

    Lines grow with abundance, so a cut on the fitted error would keep the values that noise has
    raised. The test is therefore of the lines as they usually are, unless they are plainly strong.
    """
    rows, e = np.arange(problem.n_rows), len(problem.elements)
    offsets, slopes = problem.offsets(rows, fitted)[:, :e], problem.changes(rows, fitted)[:, :e, 1]
    usual, now = (
        np.sum(np.square(a, dtype=float), axis=2) for a in (problem.coefficients[:, :e, 0], slopes)
    )
    learnt, assumed = sensitivity * usual, (1 - sensitivity) * now
    enough = (learnt > _LEAST_SENSITIVITY * (learnt + assumed)) & (errors < SPREAD)
    plain = (offsets > _PLAIN_SIGMAS * np.minimum(errors, SPREAD)) & (offsets > 2 * errors)
    return (enough | plain) & (sensitivity > _LEAST_SENSITIVITY)


def _upper_limits(
    problem: ElementProblem, fitted: Array, errors: Array, sensitivity: Array
) -> Array:
    """Return (n, e) limits that owe nothing to each element's own prior, or NaN where too high."""
    rows, e = np.arange(problem.n_rows), len(problem.elements)
    offsets, share = problem.offsets(rows, fitted)[:, :e], sensitivity.clip(1e-9, 1)
    # The rise that the data allow if the lines grew linearly. A dip below the fit counts as none.
    rise = np.maximum(offsets, 0) * (1 - share) / share + _LIMIT_SIGMAS * errors / share**0.5
    coefficients = problem.coefficients[:, :e].astype(float)
    slope = problem.changes(rows, fitted)[:, :e, 1].astype(float)
    growth = np.sum(slope * coefficients[:, :, 1], axis=2) / (np.sum(slope**2, axis=2) + 1e-300)
    rise = 2 * rise / (1 + np.sqrt(1 + 2 * growth.clip(0, np.log(10)) * rise))
    return np.where(offsets + rise < _HIGHEST_LIMIT, fitted[:, problem.ratios] + rise, np.nan)


def _only(result: Result, r: int, wanted: Sequence[str], places: Array) -> Result:
    """Keep the elements that are wanted. Those that the grid lacks are unmeasured."""
    names = list(map(ratio_name, wanted))

    def take(array: Array, axis: int = -1) -> Array:
        blank = np.full_like(array.take([0], axis), np.nan)
        return np.concatenate([array, blank], axis).take(places, axis)

    prefixes = tuple(f"{name}_" for name in result.names[r:])
    columns = {key: c for key, c in result.columns.items() if not key.startswith(prefixes)}
    suffixes = [
        key.removeprefix(prefixes[0]) for key in result.columns if key.startswith(prefixes[0])
    ]
    for name in names:
        for suffix in suffixes:
            like = result.columns[prefixes[0] + suffix]
            absent = np.full_like(like, UNMEASURED if suffix == "status" else np.nan)
            columns[f"{name}_{suffix}"] = result.columns.get(f"{name}_{suffix}", absent)
    return replace(
        result,
        names=(*result.names[:r], *names),
        values=take(result.values),
        covariance=take(take(result.covariance), 1),
        columns=columns,
        arrays={key: take(a) if a.ndim == 3 else a for key, a in result.arrays.items()},
    )
