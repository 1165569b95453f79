"""What the rest of fauve asks of a way to interpolate between models."""

from typing import Protocol

import numpy as np

from fauve.kernels.jit import Array


class Interpolator(Protocol):
    """A smooth function from d parameters to k values."""

    def __call__(self, points: Array) -> Array:
        """Return float32 (n, 1 + d, k) at (n, d) points: the values, then each derivative."""


class Layout(Protocol):
    """How a grid's nodes are arranged, which decides how to interpolate between them."""

    def interpolator(self, values: Array) -> Interpolator:
        """Interpolate (n_nodes, k) values. Zeros pad k to a multiple of 16."""

    def in_hole(self, points: Array) -> Array:
        """Tell which of (n, d) points lie where models are missing."""

    def holes(self) -> Array:
        """Return the (n_holes, d) nodes that are known to be missing."""


class Scaled:
    """Shapes times a brightness that is interpolated in its logarithm, as absolute flux needs."""

    def __init__(self, shape: Interpolator, log_scale: Interpolator) -> None:
        self.shape, self.log_scale = shape, log_scale

    def __call__(self, points: Array) -> Array:
        rows, log_scale = self.shape(points), self.log_scale(points)[:, :, :1]
        rows[:, 1:] += log_scale[:, 1:] * rows[:, :1]
        rows *= np.exp(log_scale[:, :1])
        return rows
