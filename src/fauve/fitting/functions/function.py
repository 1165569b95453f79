"""Fit a user's function, or maximise a user's log-likelihood."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fauve.checks import in_unit_of
from fauve.errors import FauveError
from fauve.fitting.functions.procedure import Procedure, fit_in_blocks
from fauve.kernels.jit import Array
from fauve.kernels.parallel import count_threads
from fauve.likelihood.constraints import ByName, constrain
from fauve.likelihood.covariance import cramer_rao_bound, fisher_matrix
from fauve.models.data import Data, as_numbers
from fauve.models.function.astropy_models import AstropyFunction, is_astropy_model
from fauve.models.function.calls import Function, as_x, call, name_start
from fauve.models.function.curves import CurveModel
from fauve.models.function.likelihoods import LikelihoodModel
from fauve.result import Flag, Result

# A block's Jacobians hold about this many values: enough to make Python's overheads small.
_BLOCK_VALUES = 400_000


def fit_model(
    function: Callable[..., Any],
    x: Any,
    y: ArrayLike,
    start: Any = None,
    error: ArrayLike | None = None,
    *,
    jacobian: Callable[..., Any] | None = None,
    names: Sequence[str] | None = None,
    batch: bool = False,
    mask: ArrayLike | None = None,
    noise: str = "gaussian",
    correlation: Any = None,
    covariance: ArrayLike | None = None,
    fixed: ByName = None,
    bounds: ByName = None,
    priors: ByName = None,
    threads: int | None = 1,
    **settings: Any,
) -> Result:
    """Fit `function(x, *parameters)` to one data set, or to each of a batch, by maximum likelihood.

    Args:
        function: a batch is fastest if it also accepts a column for each parameter, as plain NumPy
            arithmetic does. An astropy model brings its own start, names, constraints and units.
        x: whatever the function needs: an array, a tuple of arrays, or any object.
        y: data in the function's shape, or a batch with one more axis in front. NaN is left out.
        start: (m,) values, or (n, m) for a batch, or a dictionary by name.
        error: the sigma of Gaussian noise, for all pixels or each. Without it, the noise is
            estimated from the residuals, and reported in the column `noise`.
        jacobian: `jacobian(x, *parameters)` gives the derivatives, with the parameters on the last
            axis. Without it they are found numerically.
        names: of the parameters, in place of those of the function's arguments.
        batch: take y as a batch although x has its shape, because each data set has its own x.
        mask: true where a pixel is to be left out.
        noise: "gaussian", or "poisson" for counts.
        correlation: of the noise at lags 1, 2, ..., which the errors then allow for.
        covariance: (n_pixels, n_pixels) of the noise, in place of `error`.
        fixed: name -> value.
        bounds: name -> (lowest, highest).
        priors: name -> (mean, sigma) of a Gaussian.
        threads: raise it, or give None for all CPUs, if the function is safe to call from several.

    Keyword Args:
        optimiser: "lm" (the default), "steepest", "cg", "bfgs", "simplex", "random", "annealing",
            "evolution" or "mcmc".
        starts: how many starts to try. The column `agreement` says how many reached the best.
        steps: the optimiser's limit on iterations, or the length of MCMC's chains.
        seed: of the random optimisers and starts.
        errors: "curvature" (the default), or "sandwich", which takes each pixel's noise from its
            residual, and so holds when the stated errors are wrong.
        keep_path: record the optimiser's `path`.
        keep_model: keep the `model` and the `residuals`.
    """
    procedure, threads = Procedure.of(settings), count_threads(threads)
    units = {}
    if is_astropy_model(function):
        function = model = AstropyFunction(function, x, y)
        if names is not None:
            raise FauveError("an astropy model names its own parameters; leave out names")
        names, start, units = model.names, model.started_at(start), model.units
        fixed, bounds = {**model.fixed, **(fixed or {})}, {**model.bounds, **(bounds or {})}
    elif start is None:
        raise FauveError("the function's parameters have no start; give a value for each")
    names, start = name_start(function, start, names, skip=1)
    values, error = as_numbers(y, "y"), in_unit_of(y, error)
    if not values.size or not values.ndim:
        raise FauveError(f"y has shape {values.shape}; give an array of data")
    # How many data sets there are is not yet known, but the first call too must be within bounds.
    first = constrain(names, len(values) if values.ndim > 1 else 1, fixed=fixed, bounds=bounds)
    point = np.clip(np.atleast_2d(start)[0], first.lower[0], first.upper[0])
    batch = values.ndim > 1 and (batch or (start.ndim == 2 and len(start) == len(values)))
    caller, epsilon = _try_out(function, as_x(x), values, point, batch)
    values = caller.without_gaps(values.reshape(-1, *caller.shape))
    data = Data.gather(
        values, error, noise=noise, mask=mask, correlation=correlation, covariance=covariance
    )
    if data.noise == "estimated":
        data = replace(data, order=_rising_order(as_x(x), values))
    n, m = len(values), len(names)
    if start.ndim == 2 and len(start) not in (1, n):
        raise FauveError(f"start has {len(start)} rows, but y has {n}; for several, use starts=")
    constraints = constrain(names, n, fixed=fixed, bounds=bounds, priors=priors)
    start = np.clip(start, constraints.lower, constraints.upper)
    caller = caller.probed(start, constraints)
    slopes = caller.derivatives(jacobian, start, constraints) if jacobian else None

    def fit(rows: slice) -> Result:
        limits = constraints.select(rows)
        parts = caller.select(rows), limits, slopes and slopes.select(rows), epsilon
        return procedure.run(CurveModel(data.select(rows), *parts), start[rows], limits, names)

    size = values[0].size * (m + 1) * procedure.starts
    result = fit_in_blocks(fit, n, _BLOCK_VALUES // size, threads)
    if np.isnan(result.chi2).all() and result.flagged(Flag.NOT_CONVERGED).any():
        needs = "finite, and positive where there are counts," if noise == "poisson" else "finite"
        raise FauveError(f"the function and its slopes are not {needs} at the start; try another")
    return replace(result, units=units)


def fit_likelihood(
    log_likelihood: Callable[..., Any],
    start: Any,
    *,
    names: Sequence[str] | None = None,
    fixed: ByName = None,
    bounds: ByName = None,
    priors: ByName = None,
    **settings: Any,
) -> Result:
    """Maximise `log_likelihood(*parameters)`, which returns a number, or a term for each datum.

    The settings are those of `fit_model`. Errors come from the observed information, and `chi2` is
    -2 log L.
    """
    procedure = Procedure.of(settings)
    names, start = name_start(log_likelihood, start, names, skip=0)
    if start.ndim > 1:
        raise FauveError("give one value for each parameter; for several starts, use starts=")
    constraints = constrain(names, 1, fixed=fixed, bounds=bounds, priors=priors)
    start = np.clip(start, constraints.lower, constraints.upper)
    with np.errstate(all="ignore"):
        terms = as_numbers(call(log_likelihood, *start[0]), "the log-likelihood")
    if not np.isfinite(terms).all():
        raise FauveError("the log-likelihood is not finite at the start; try another")
    if procedure.errors == "sandwich" and terms.size <= len(names):
        raise FauveError("for sandwich errors, return each datum's log-likelihood, not their sum")
    model = LikelihoodModel(log_likelihood, terms.size, constraints)
    result = procedure.run(model, start, constraints, names)
    return replace(result, columns={"log_likelihood": -result.chi2 / 2, **result.columns})


def cramer_rao(
    function: Callable[..., Any],
    x: Any,
    parameters: Any,
    error: ArrayLike | None = None,
    *,
    names: Sequence[str] | None = None,
    noise: str = "gaussian",
    covariance: ArrayLike | None = None,
    fixed: ByName = None,
    priors: ByName = None,
) -> Result:
    """Return the least errors that an unbiased estimate from such data could have (Equation 31).

    The arguments are those of `fit_model`, with true `parameters` in place of the data. The
    result's covariance is the bound, and `result["fisher"]` is the Fisher matrix.
    """
    names, truth = name_start(function, parameters, names, skip=1)
    n, x = len(np.atleast_2d(truth)), as_x(x)
    constraints = constrain(names, n, fixed=fixed, priors=priors)
    truth = np.clip(truth, constraints.lower, constraints.upper)
    models = as_numbers([np.atleast_1d(function(x, *row)) for row in truth], "the function's value")
    data = Data.gather(models, error, noise=noise, covariance=covariance)
    if data.noise == "estimated":
        raise FauveError('a bound needs the noise; give error=, covariance= or noise="poisson"')
    caller, epsilon = Function(function, x, data.shape), float(np.finfo(models.dtype).eps)
    model = CurveModel(data, caller, constraints, epsilon=epsilon).careful()
    bound = cramer_rao_bound(model, truth, constraints)
    flags = np.where(np.isfinite(bound).all(axis=(1, 2)), 0, Flag.UNCONSTRAINED)
    dof = model.n_used - (~constraints.fixed).sum(axis=1)
    arrays = {"fisher": fisher_matrix(model, truth)}
    return Result(names, truth, bound, np.zeros(n), dof, flags, arrays=arrays)


def _rising_order(x: object, y: Array) -> Array | None:
    """Return what sorts (n, n_points) data by x, if x is a number for each point."""
    if isinstance(x, np.ndarray) and x.dtype.kind in "iuf" and y.ndim == 2:
        return (
            np.argsort(np.atleast_2d(x), kind="stable")
            if x.shape in (y.shape, y.shape[1:])
            else None
        )
    return None


def _try_out(
    function: Callable[..., Any], x: Any, y: Array, point: Array, batch: bool
) -> tuple[Function, float]:
    """Call the function once, to learn how its shape relates to y's, and its precision."""
    with np.errstate(all="ignore"):
        model = as_numbers(call(function, x, *point), "the function's value")
    epsilon = float(np.finfo(model.dtype).eps)
    if model.shape == y.shape:
        return Function(function, x, y.shape[1:] if batch else y.shape, own_x=batch), epsilon
    if not model.ndim:
        batch = batch or (
            y.ndim > 1 and np.shape(x[0] if isinstance(x, tuple) else x) == y.shape[1:]
        )
        return Function(function, x, y.shape[1:] if batch else y.shape), epsilon
    if model.shape == y.shape[1:]:
        return Function(function, x, model.shape), epsilon
    raise FauveError(
        f"the function returns shape {model.shape}, but y has {y.shape}; "
        "give y in that shape, or a batch with one data set in each row"
    )
