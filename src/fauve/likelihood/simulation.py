"""The distribution of any estimator, by Monte Carlo or by the bootstrap.

An estimator is any function that takes a stack of data sets, (n, *shape), and returns a `Result`
or an array with a row for each.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fauve.checks import check_count
from fauve.errors import FauveError
from fauve.kernels.jit import Array
from fauve.kernels.parallel import split
from fauve.likelihood.noise import Correlation, covariance_root
from fauve.result import Result
from fauve.wording import aligned

Estimator = Callable[[Array], Any]

_VALUES_AT_ONCE = 4_000_000
ONE_SIGMA = 0.6827

# Each redraw fills a share of the pixels that the last one took from gaps in the data.
_MOST_REDRAWS = 1000
_MOST_DRAWS = 10**9


@dataclass(frozen=True, eq=False, repr=False)
class Distribution:
    """What an estimator gave on n simulated data sets. Statistics leave out the failures.

    Attributes:
        names: the m estimated quantities.
        samples: (n, m) the estimates, NaN where the estimator failed.
        truth: (m,) what they should be. For the bootstrap, the estimate from the real data.
        errors: (n, m) the errors that the estimator claimed, NaN if it claims none.
        flags: (n,) its flags.
    """

    names: tuple[str, ...]
    samples: Array
    truth: Array
    errors: Array
    flags: Array

    def __getitem__(self, name: str) -> Array:
        """Return the samples of one quantity."""
        return dict(zip(self.names, self.samples.T, strict=True))[name]

    @property
    def succeeded(self) -> Array:
        """(n,) true where every estimate is a number."""
        return np.asarray(np.isfinite(self.samples).all(axis=1))

    @property
    def bias(self) -> Array:
        """(m,) the mean estimate less the truth."""
        return self.samples[self.succeeded].mean(axis=0) - self.truth

    @property
    def covariance(self) -> Array:
        """(m, m) the covariance of the estimates."""
        return np.atleast_2d(np.cov(self.samples[self.succeeded].T))

    @property
    def scatter(self) -> Array:
        """(m,) the standard deviation of the estimates."""
        return np.sqrt(np.diag(self.covariance))

    @property
    def coverage(self) -> Array:
        """(m,) how often the claimed error reached the truth. It should be 0.68."""
        miss, claimed = np.abs(self.samples - self.truth), self.errors
        return np.where(np.isnan(claimed + miss), np.nan, miss <= claimed)[self.succeeded].mean(0)

    def interval(self, level: float = ONE_SIGMA) -> Array:
        """Return (2, m): the central range that holds this share of the estimates."""
        return np.quantile(self.samples[self.succeeded], [0.5 - level / 2, 0.5 + level / 2], axis=0)

    def __repr__(self) -> str:
        headings = ["truth", "bias", "scatter", "coverage"]
        rows = zip(self.names, *(getattr(self, heading) for heading in headings), strict=True)
        cells = [[name, *(f"{figure:.4g}" for figure in figures)] for name, *figures in rows]
        table = aligned([["", *headings], *cells])
        failed = np.count_nonzero(~self.succeeded)
        return f"{table}\n{len(self.samples):,} simulations, {failed:,} failed"


def monte_carlo(
    estimator: Estimator,
    model: ArrayLike,
    error: ArrayLike | None = None,
    *,
    noise: str = "gaussian",
    correlation: Any = None,
    covariance: ArrayLike | None = None,
    truth: Mapping[str, float] | ArrayLike | None = None,
    n: int = 1000,
    seed: int = 0,
) -> Distribution:
    """Run an estimator on n noisy copies of a model.

    Args:
        model: one data set without noise.
        error: the sigma of Gaussian noise, one for all pixels or for each.
        noise: "gaussian", or "poisson" for a model in counts.
        correlation: of Gaussian noise, at lags 1, 2, ..., or as a `Correlation`.
        covariance: (n_pixels, n_pixels) of Gaussian noise, in place of `error`.
        truth: the right answer, by name or in order. By default, the estimate without noise.
    """
    clean, rng = _one_data_set(model), np.random.default_rng(seed)
    given = [noise == "poisson", error is not None, covariance is not None]
    if noise not in ("gaussian", "poisson") or sum(given) != 1:
        raise FauveError('describe the noise with one of error=, covariance= and noise="poisson"')
    correlated = Correlation.of(correlation, clean.shape)
    if correlated and error is None:
        raise FauveError("a correlation needs an error, which gives the size of the noise")
    root = None if covariance is None else covariance_root(covariance, clean.size)
    sigma = _like(clean, 1 if error is None else error, "error")

    def draw(k: int) -> Array:
        if noise == "poisson":
            return rng.poisson(np.fmax(clean, 0), (k, *clean.shape)) + 0 * clean
        if root is not None:
            return clean + (rng.standard_normal((k, clean.size)) @ root.T).reshape(k, *clean.shape)
        if correlated:
            return clean + sigma * correlated.draw(rng, k, clean.shape)
        return clean + sigma * rng.standard_normal((k, *clean.shape))

    names, right, _, _ = _estimate(estimator, clean[None])
    if isinstance(truth, Mapping):
        if unknown := set(truth) - set(names):
            raise FauveError(f"truth names {min(unknown)!r}; use {', '.join(names)}")
        truth = [truth.get(name, value) for name, value in zip(names, right[0], strict=True)]
    right = right[0] if truth is None else _like(right[0], truth, "truth")
    return _simulate(estimator, draw, n, clean.size, right)


def bootstrap(
    estimator: Estimator,
    data: ArrayLike,
    model: ArrayLike | None = None,
    error: ArrayLike | None = None,
    *,
    block: int = 1,
    n: int = 1000,
    seed: int = 0,
) -> Distribution:
    """Run an estimator on n resamplings of one data set, which needs no theory of the noise.

    Args:
        data: NaN pixels stay missing.
        model: the best fit, to which resampled residuals are added. Without one, the data are
            taken to be repeated measurements along their first axis, and those are resampled.
        error: the relative size of each pixel's noise, where that varies.
        block: move runs of this many pixels together, along every axis. For correlated noise, take
            ten times the correlation length or more (Künsch 1989).
    """
    observed, rng = _one_data_set(data), np.random.default_rng(seed)
    if not isinstance(block, Integral) or not 1 <= 2 * block <= max(observed.shape):
        raise FauveError(f"block is {block!r}; give a whole number, up to half the data's length")
    _, best, _, _ = _estimate(estimator, observed[None])
    if model is None:

        def resample(k: int) -> Array:
            return observed[_blocks(rng, k, observed.shape[:1], block)]

        return _simulate(estimator, resample, n, observed.size, best[0])

    fitted = _like(observed, model, "model")
    sigma = _like(observed, 1 if error is None else error, "error")
    residuals = (observed - fitted) / np.where((sigma > 0) & (sigma < np.inf), sigma, np.nan)
    usable = np.isfinite(residuals)
    n_used, m = usable.sum(), best.shape[1]
    if n_used <= m:
        raise FauveError(f"only {n_used} pixels are usable; the bootstrap needs many more")
    # A fit absorbs part of the noise, and leaves residuals that are smaller by this factor.
    pool = (residuals - residuals[usable].mean()).ravel() * np.sqrt(n_used / (n_used - m))

    def draw(k: int) -> Array:
        drawn = np.full((k, *observed.shape), np.nan)
        for _ in range(_MOST_REDRAWS):
            if not (gaps := usable & ~np.isfinite(drawn)).any():
                break
            drawn[gaps] = pool[_blocks(rng, k, observed.shape, block)[gaps]]
        return fitted + sigma * drawn

    return _simulate(estimator, draw, n, observed.size, best[0])


def _blocks(rng: np.random.Generator, k: int, shape: tuple[int, ...], block: int) -> Array:
    """Return (k, *shape) flat indices, in blocks from random places that wrap round the edges."""
    places = np.indices(shape)
    corners = [rng.integers(size, size=(k, *(-(-np.array(shape) // block)))) for size in shape]
    indices = [c[:, *(places // block)] + p % block for c, p in zip(corners, places, strict=True)]
    return np.ravel_multi_index(indices, shape, mode="wrap")


def _simulate(
    estimator: Estimator, draw: Callable[[int], Array], n: int, size: int, truth: Array
) -> Distribution:
    check_count("n", n, 2, _MOST_DRAWS)
    batches = split(n, max(1, _VALUES_AT_ONCE // size), 1)
    parts = [_estimate(estimator, draw(batch.stop - batch.start)) for batch in batches]
    names, *arrays = zip(*parts, strict=True)
    samples, errors, flags = map(np.concatenate, arrays)
    return Distribution(names[0], samples, truth, errors, flags)


def _estimate(estimator: Estimator, stack: Array) -> tuple[tuple[str, ...], Array, Array, Array]:
    """Return the names, values, errors and flags that an estimator gives."""
    outcome = estimator(stack)
    if isinstance(outcome, Result):
        names, values, errors, flags = outcome.names, outcome.values, outcome.errors, outcome.flags
    else:
        values = np.atleast_1d(np.asarray(outcome, float))
        values = values.reshape(len(values), -1)
        names = tuple(f"p{j}" for j in range(values.shape[1]))
        errors, flags = np.full_like(values, np.nan), np.zeros(len(values), np.int32)
    if len(values) != len(stack):
        raise FauveError(
            f"the estimator gave {len(values)} rows for a stack of {len(stack)} data sets; "
            "it must give one row for each"
        )
    return names, values, errors, flags


def _one_data_set(data: ArrayLike) -> Array:
    """Accept a stack of one, as a single spectrum's flux or a single fit's model comes."""
    array: Array = np.atleast_1d(np.ma.filled(np.ma.asarray(data, float), np.nan))
    return array[0] if array.ndim > 1 and len(array) == 1 else array


def _like(array: Array, values: Any, what: str) -> Array:
    try:
        return np.broadcast_to(_one_data_set(values), array.shape)
    except ValueError:
        raise FauveError(f"{what} has shape {np.shape(values)}; give {array.shape}") from None
