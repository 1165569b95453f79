"""What fits of functions and of Gaussians share: the search, the noise level, errors and flags."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from itertools import chain
from typing import Any, Self

import numpy as np

from fauve.checks import check_count
from fauve.errors import FauveError
from fauve.kernels.jit import Array
from fauve.kernels.parallel import map_blocks, one_blas_thread, split
from fauve.likelihood.covariance import (
    error_matrix,
    error_matrix_by_svd,
    excess_sigmas,
    gradient_scatter,
    inflation,
    sandwich,
)
from fauve.likelihood.model import Constraints, Solution
from fauve.likelihood.optimisers import Record, check_optimiser, optimise
from fauve.likelihood.sampling import reshape_chains
from fauve.likelihood.structure import structure_sigmas
from fauve.models.data import DataModel
from fauve.result import ROW_FIELDS, Flag, Result

# A fit is poor when chance would give its chi-square less often than this many sigma.
_POOR_FIT_SIGMAS = 5

# At about one count a pixel, the mean deviance is this much above 1.
_DEVIANCE_EXCESS = 1.16

# Beyond this, the normal equations lose the seventh digit of a variance.
_ILL_CONDITIONED = 1e8

# A solution within this share of its error from a bound is on it.
_ON_BOUND = 1e-3

_DESIGN_VALUES_AT_ONCE = 200_000


@dataclass(frozen=True, kw_only=True)
class Procedure:
    """How to fit, whatever the model. `fit_model` describes the settings."""

    optimiser: str = "lm"
    starts: int = 1
    steps: int | None = None
    seed: int = 0
    errors: str = "curvature"
    keep_path: bool = False
    keep_model: bool = False

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> Self:
        """Make a procedure from a user's keywords."""
        known = [field.name for field in fields(cls)]
        if unknown := set(settings) - set(known):
            raise FauveError(f"there is no setting {min(unknown)!r}; see the function's help")
        return cls(**settings)

    def __post_init__(self) -> None:
        check_optimiser(self.optimiser, self.starts, self.steps)
        check_count("seed", self.seed, 0)
        if self.errors not in ("curvature", "sandwich"):
            raise FauveError(f'errors is {self.errors!r}; use "curvature" or "sandwich"')

    def meta(self, noise: str) -> dict[str, Any]:
        """Return the settings that a catalogue records."""
        names = ("optimiser", "starts", "steps", "seed", "errors")
        return {"noise": noise} | {name: getattr(self, name) for name in names}

    def run(
        self, model: DataModel, start: Array, constraints: Constraints, names: tuple[str, ...]
    ) -> Result:
        """Fit a block of problems."""
        noise, record = model.data.noise, Record(keep_path=self.keep_path)
        dof = model.n_used - _count(~constraints.fixed)
        n_priors = _count((constraints.precision > 0) & ~constraints.fixed)
        unusual = (n_priors > 0) | (self.starts > 1 or self.optimiser != "lm")
        if noise == "estimated" and unusual.any():
            self._find_level(model, start, constraints, dof, unusual)
        search: dict[str, Any] = {"seed": self.seed, "starts": self.starts, "steps": self.steps}
        solution = optimise(model, start, constraints, self.optimiser, record=record, **search)
        values, chi2 = solution.parameters, solution.chi2
        # Failed rows carry infinities and NaN through the sums, and are then blanked.
        with np.errstate(invalid="ignore", divide="ignore", over="ignore"):
            if n_priors.any():
                chi2 = chi2 - constraints.penalty(values)
            covariance, chi2 = self._assess(model, solution, constraints, chi2, dof, record)
        # Priors can stand in for data, except to show how large the noise is.
        spare = dof - 1 if noise == "estimated" else dof + n_priors
        scarce = ((spare < 0) | (model.n_used == 0)) & (noise != "own")
        if (failed := scarce | ~np.isfinite(solution.chi2)).any():
            record.flags[failed] = np.where(scarce[failed], Flag.TOO_FEW_PIXELS, Flag.NOT_CONVERGED)
            for array in (values, covariance, chi2, *record.columns.values()):
                array[failed] = np.nan
        arrays = record.arrays | (_model_and_residuals(model, values) if self.keep_model else {})
        measured = values, covariance, chi2, np.maximum(dof, 0), record.flags
        return Result(
            names, *measured, columns=record.columns, arrays=arrays, meta=self.meta(noise)
        )

    def _find_level(
        self, model: DataModel, start: Array, constraints: Constraints, dof: Array, needed: Array
    ) -> None:
        """Estimate the noise beforehand, for the fits that need chi-square on its true scale."""
        unweighed = constraints._replace(precision=0 * constraints.precision)
        for limits, starts in ((unweighed, 1), (constraints, self.starts), (constraints, 1)):
            found = optimise(model, start, limits, starts=starts, seed=self.seed)
            start = found.parameters
            variance = (found.chi2 - limits.penalty(start)) / np.maximum(dof, 1)
            model.level *= np.sqrt(
                np.where(needed & (variance > 0) & (variance < np.inf), variance, 1)
            )

    def _assess(
        self,
        model: DataModel,
        solution: Solution,
        constraints: Constraints,
        chi2: Array,
        dof: Array,
        record: Record,
    ) -> tuple[Array, Array]:
        """Return the covariance and chi-square to report. Add columns and flags to the record."""
        noise, values = model.data.noise, solution.parameters
        errors = _error_matrix(model, solution, constraints)
        covariance, scatter, expected = errors, solution.curvature, dof
        if self.errors == "sandwich" or model.data.correlation:
            scatter, expected = self._scatter(model, values, errors, dof)
            covariance = sandwich(errors, scatter, constraints.precision)
        if noise == "estimated":
            variance = np.maximum(chi2, 0) / expected
            record.columns["noise"], chi2 = model.level * np.sqrt(variance), chi2 * model.level**2
            if self.errors == "curvature":
                factor = np.maximum(variance, np.finfo(float).tiny)[:, None, None]
                covariance, scatter = covariance * factor, scatter * factor
            if not model.data.correlation:
                record.flags[_leaves_structure(model, values, dof)] |= Flag.POOR_FIT
        elif noise != "own":
            record.flags[_is_poor(model, chi2, expected)] |= Flag.POOR_FIT
        if "chain" in record.arrays and covariance is not errors:
            chain = reshape_chains(record.arrays["chain"], values, errors, covariance)
            record.arrays["chain"] = chain.clip(
                constraints.lower[:, None], constraints.upper[:, None]
            )
        record.columns = model.measure(values, solution.curvature, scatter) | record.columns
        record.flags |= _judge(solution, covariance, constraints)
        return covariance, chi2

    def _scatter(
        self, model: DataModel, values: Array, errors: Array, dof: Array
    ) -> tuple[Array, Array]:
        """Return the true covariance of the gradient, and the mean chi-square."""
        data, scatter = model.data, np.empty_like(errors)
        if self.errors == "sandwich" and data.correlation:
            raise FauveError("correlated noise has its own sandwich covariance; leave errors= out")
        at_once = max(1, _DESIGN_VALUES_AT_ONCE // (data.values[0].size * errors.shape[1]))
        for rows in np.split(np.arange(len(dof)), range(at_once, len(dof), at_once)):
            design = model.linearise(rows, values[rows])
            scatter[rows] = gradient_scatter(design, data.correlation, data.shape)
        if not data.correlation:
            return scatter * (model.n_used / dof)[:, None, None], dof
        # Each parameter absorbs a whole patch of correlated noise, not just one pixel of it.
        absorbed = np.einsum("njk,njk->n", np.where(np.isfinite(errors), errors, 0), scatter)
        return scatter, np.fmax(model.n_used - absorbed, 1)


def fit_in_blocks(fit: Callable[[slice], Result], n: int, largest: int, threads: int) -> Result:
    """Join fit(rows) for blocks of n rows. Each is copied at once, and its memory used again."""
    blocks = split(n, max(1, largest), threads)
    with one_blas_thread():
        parts = map_blocks(fit, blocks, threads)
        first = next(parts)
        whole = [np.empty((n, *array.shape[1:]), array.dtype) for array in _arrays(first)]
        for rows, part in zip(blocks, chain([first], parts), strict=True):
            for into, array in zip(whole, _arrays(part), strict=True):
                into[rows] = array
    rest = iter(whole)
    joined: dict[str, Any] = {name: next(rest) for name in ROW_FIELDS}
    joined["columns"] = {name: next(rest) for name in first.columns}
    joined["arrays"] = {name: next(rest) for name in first.arrays}
    return replace(first, **joined)


def _arrays(result: Result) -> tuple[Array, ...]:
    fitted = (getattr(result, name) for name in ROW_FIELDS)
    return *fitted, *result.columns.values(), *result.arrays.values()


def _count(marks: Array) -> Array:
    """Count the true values in each short row, several times faster than `sum` does."""
    return np.einsum("nj->n", marks.astype(np.int64))


def _error_matrix(model: DataModel, solution: Solution, constraints: Constraints) -> Array:
    precision, fixed = constraints.precision, constraints.fixed
    errors = error_matrix(solution.curvature, precision, fixed)
    if careful := model.careful():
        hard = inflation(solution.curvature, errors) > _ILL_CONDITIONED
        if len(rows := np.flatnonzero(hard & np.isfinite(solution.chi2))):
            design = careful.linearise(rows, solution.parameters[rows])
            errors[rows] = error_matrix_by_svd(design, precision[rows], fixed[rows])
    return errors


def _judge(solution: Solution, covariance: Array, constraints: Constraints) -> Array:
    """Return the flags that any solution can earn."""
    values, errors = solution.parameters, np.sqrt(np.einsum("njj->nj", covariance))
    gap = np.minimum(values - constraints.lower, constraints.upper - values)
    determined = np.isfinite(errors)
    on_bound = (gap <= np.where(determined, _ON_BOUND * errors, 0)) & ~constraints.fixed
    flags = np.where(solution.converged, 0, Flag.NOT_CONVERGED).astype(np.int32)
    flags[_count(on_bound) > 0] |= Flag.AT_EDGE
    flags[_count(~determined) > 0] |= Flag.UNCONSTRAINED
    return flags


def _is_poor(model: DataModel, chi2: Array, expected: Array) -> Array:
    correlation = model.data.correlation
    dof = expected / (correlation.area if correlation else 1)
    ratio = chi2 / expected / (_DEVIANCE_EXCESS if model.data.noise == "poisson" else 1)
    return (expected > 0) & (excess_sigmas(ratio, dof) > _POOR_FIT_SIGMAS)


def _leaves_structure(model: DataModel, values: Array, dof: Array) -> Array:
    """Tell which fits leave residuals that are plainly not white noise, whatever their size."""
    found, rows = np.zeros(len(dof), bool), np.flatnonzero(np.isfinite(values).all(axis=1))
    if len(rows):
        data = model.data.values[rows].reshape(len(rows), -1).astype(float, copy=False)
        order = np.arange(data.shape[1])[None] if model.data.order is None else model.data.order
        order = order[rows] if len(order) > 1 else order
        models = np.ascontiguousarray(model.predict(rows, values[rows]), float)
        found[rows] = structure_sigmas(data, models, order, dof[rows]) > _POOR_FIT_SIGMAS
    return found


def _model_and_residuals(model: DataModel, values: Array) -> dict[str, Array]:
    fitted = np.full(model.data.values.shape, np.nan)
    if len(rows := np.flatnonzero(np.isfinite(values[:, 0]))):
        fitted[rows] = model.predict(rows, values[rows]).reshape(len(rows), *model.data.shape)
    return {"model": fitted, "residuals": model.data.values - fitted}
