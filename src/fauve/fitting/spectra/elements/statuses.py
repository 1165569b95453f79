"""Say which elements each spectrum has measured, and give upper limits for the rest."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fauve.grid.responses import ratio_name
from fauve.kernels.jit import Array
from fauve.models.spectrum.elements import SPREAD, ElementProblem
from fauve.result import Result

MEASURED, GIVEN, AT_EDGE, UPPER_LIMIT, UNMEASURED = STATUSES = (
    "measured",
    "given",
    "at edge",
    "upper limit",
    "unmeasured",
)

# An element is measured if this share of any change in it would come back, or if it is this many
# sigmas above the usual ratio.
_LEAST_SENSITIVITY = 0.6
_PLAIN_SIGMAS = 3.5

# Upper limits hold in 95% of cases, and are given up to this many dex above the usual abundance.
_LIMIT_SIGMAS = 1.645
_HIGHEST_LIMIT = 1.0


def with_statuses(
    problem: ElementProblem, result: Result, fitted: Array, sensitivity: Array
) -> Result:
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


def only(result: Result, r: int, wanted: Sequence[str], places: Array) -> Result:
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
