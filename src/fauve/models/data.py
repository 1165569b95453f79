"""What a fit of a function or of Gaussians knows of its data and their noise."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from fauve.errors import FauveError
from fauve.kernels.jit import Array
from fauve.likelihood.model import Model
from fauve.likelihood.noise import Correlation, covariance_root

Noise = Literal["known", "estimated", "poisson", "own"]


@dataclass(frozen=True, eq=False)
class Data:
    """A stack of n data sets of one shape.

    Attributes:
        values: (n, *shape), not finite where a pixel is left out.
        error: (n or 1, n_pixels or 1), which is 1 unless the noise is known.
        noise: Gaussian and "known", Gaussian and to be "estimated" from the residuals, "poisson",
            or hidden in a user's "own" likelihood.
        correlation: of Gaussian noise. It changes the errors of a fit, but not its weights.
        covariance: (n_pixels, n_pixels) of Gaussian noise, which a fit does weigh by.
        order: (n or 1, n_pixels) that puts neighbours side by side, if they are not stored so.
    """

    values: Array
    error: Array
    noise: Noise
    correlation: Correlation | None = None
    covariance: Array | None = None
    order: Array | None = None

    @classmethod
    def gather(
        cls,
        values: Array,
        error: Any = None,
        *,
        noise: str = "gaussian",
        mask: Any = None,
        correlation: Any = None,
        covariance: Any = None,
    ) -> Data:
        """Check what a user says about the noise of (n, *shape) values."""
        if noise not in ("gaussian", "poisson"):
            raise FauveError(f'noise is {noise!r}; use "gaussian" or "poisson"')
        if mask is not None:
            values = np.where(_spread(mask, values.shape, "mask") != 0, np.nan, values)
        shape, kind = values.shape[1:], _kind_of_noise(noise, error, correlation, covariance)
        if kind == "poisson" and (values < 0).any(where=np.isfinite(values)):
            raise FauveError("Poisson counts cannot be negative; give them with their background")
        if covariance is not None:
            covariance_root(covariance, int(np.prod(shape)))
            covariance = np.asarray(covariance, float)
        sigma = _spread(1.0 if error is None else error, values.shape, "error")
        if sigma.size == 1 and not 0 < sigma.item() < np.inf:
            raise FauveError(
                f"error is {sigma.item()}; give a positive number, or None to estimate it"
            )
        if sigma[0].size > 1:
            sigma = np.broadcast_to(sigma, (len(sigma), *shape))
        sigma = sigma.reshape(len(sigma), -1)
        return cls(values, sigma, kind, Correlation.of(correlation, shape), covariance)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of one data set."""
        return self.values.shape[1:]

    def select(self, rows: slice) -> Data:
        """Return some of the data sets."""
        error = self.error[rows] if len(self.error) > 1 else self.error
        order = self.order[rows] if self.order is not None and len(self.order) > 1 else self.order
        return replace(self, values=self.values[rows], error=error, order=order)

    def weights(self) -> Array:
        """Return 1 / error in the shape of `error`, and 0 where that is not usable."""
        return np.divide(1, self.error, out=np.zeros(self.error.shape), where=self.error > 0)


class DataModel(Model):
    """A model of a block of `Data`.

    Attributes:
        n_used: (n,) how many pixels each problem has.
        level: (n,) a factor on its errors, which a fit sets once it has estimated the noise.
    """

    def __init__(self, data: Data, n_used: Array) -> None:
        self.data, self.n_used, self.level = data, n_used, np.ones(len(n_used))

    def predict(self, rows: Array, parameters: Array) -> Array:
        """Return the (k, n_pixels) models, in the units of the data."""
        raise FauveError("a log-likelihood has no model to keep; leave keep_model off")

    def measure(self, parameters: Array, curvature: Array, scatter: Array) -> dict[str, Array]:
        """Return columns of the model's own, given the true covariance of the gradient."""
        return {}


def as_numbers(values: Any, what: str) -> Array:
    """Return a user's array as floats, with NaN where it is masked. Float32 is not widened."""
    try:
        numbers = np.asarray(values)
        if numbers.dtype.kind == "c":
            raise TypeError
        numbers = numbers.astype(np.float32 if numbers.dtype.char == "f" else float, copy=False)
    except (TypeError, ValueError):
        raise FauveError(
            f"{what} must be an array of real numbers, with rows of one length"
        ) from None
    return np.where(np.ma.getmask(values), np.nan, numbers) if np.ma.is_masked(values) else numbers


def _kind_of_noise(noise: str, error: Any, correlation: Any, covariance: Any) -> Noise:
    gaussian = sum(given is not None for given in (error, correlation, covariance))
    if noise == "poisson":
        if gaussian:
            raise FauveError("Poisson noise follows from the counts; give no error or correlation")
        return "poisson"
    if covariance is not None and gaussian > 1:
        raise FauveError("a covariance describes the whole noise; give no error or correlation")
    return "estimated" if error is None and covariance is None else "known"


def _spread(values: Any, shape: tuple[int, ...], what: str) -> Array:
    """Give an array as many axes as the stack. It may also hold one value for each data set."""
    array = as_numbers(values, what)
    if array.shape == shape[:1] and array.shape != shape[1:]:
        return array.reshape(-1, *[1] * (len(shape) - 1))
    try:
        np.broadcast_to(array, shape)
    except ValueError:
        expected = f"{shape[1:]} or {shape}" if shape[0] > 1 else shape[1:]
        raise FauveError(
            f"{what} has shape {array.shape}; give one number, or {expected}"
        ) from None
    return array.reshape((1,) * (len(shape) - array.ndim) + array.shape)
