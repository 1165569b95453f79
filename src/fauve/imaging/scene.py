"""Fit all the sources of an image, each group with the light of the others taken away."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fauve.fitting.functions.gaussian_rows import describe
from fauve.fitting.functions.gaussians import natural_limits
from fauve.fitting.functions.procedure import Procedure
from fauve.imaging.detection import Sky, cut
from fauve.imaging.groups import Batch, batches, group, radius
from fauve.kernels.jit import Array
from fauve.kernels.parallel import map_blocks
from fauve.likelihood.model import Constraints
from fauve.likelihood.noise import Correlation
from fauve.models.data import Data
from fauve.models.gaussian.model import GaussianModel
from fauve.models.gaussian.shapes import AXES_NAMES, PER_SOURCE, gaussian, pixel_grid
from fauve.result import Flag, Result

# A source may move this many sigma from where it was found, and this many pixels at the least.
_FREEDOM = 2.0

# This allows an axis ratio of 6 on the diagonal. Longer fits are streaks, or a map's ragged edge.
_LARGEST_BETA = 0.95

# Light is subtracted out to here, where it is 4e-6 of the peak.
_SUBTRACTED_SIGMAS = 5


class Sources(NamedTuple):
    """What is known of n sources.

    Attributes:
        parameters: (n, 7) in the lecture's form, with no background.
        anchors: (n, 2) the places near which they must stay.
        sigma: (n,) the sizes for which their stamps are cut.
    """

    parameters: Array
    anchors: Array
    sigma: Array

    def select(self, rows: Array) -> Self:
        """Return a copy of some rows."""
        return type(self)(*(array[rows] for array in self))

    def joined(self, other: Self) -> Self:
        """Return these sources, followed by others."""
        return type(self)(*map(np.concatenate, zip(self, other, strict=True)))


@dataclass(frozen=True, eq=False)
class Scene:
    """An image, and how its sources are to be fitted.

    Attributes:
        shape: the (sx, sy, beta) that all sources have, if that is known.
        forced: whether sources stay where they were put.
        least_sigma: the size of the smallest source that is expected.
        threshold: the significance that counts as a detection.
    """

    sky: Sky
    correlation: Correlation | None
    shape: tuple[float, float, float] | None
    forced: bool
    integrate: bool
    least_sigma: float
    threshold: float
    threads: int

    def residuals(self, sources: Sources) -> Array:
        """Return the image less its background and these sources."""
        return self.sky.excess - _draw(sources.parameters, sources.sigma, self.sky.excess.shape)

    def fit(self, sources: Sources) -> Result:
        """Fit each group once, and return the sources with axes."""
        residuals, labels = self.residuals(sources), group(sources.anchors, sources.sigma)
        work = list(batches(labels, sources.anchors, radius(sources.sigma)))

        def fit_batch(batch: Batch) -> Result:
            return self._fit_batch(batch, residuals, *sources.select(batch.members))

        fitted = Result.concatenate(list(map_blocks(fit_batch, work, self.threads)))
        fitted = fitted.select(np.argsort(np.concatenate([b.members.ravel() for b in work])))
        grouping = {"group": labels + 1, "group_size": np.bincount(labels)[labels]}
        return replace(fitted, columns={**fitted.columns, **grouping})

    def _fit_batch(
        self, batch: Batch, residuals: Array, sources: Array, anchors: Array, sigma: Array
    ) -> Result:
        """Fit groups whose sources are (n, n_sources, 7), in their stamps' own coordinates."""
        xy = _pixels(batch)
        values = cut(residuals, *xy) + _light(xy, sources, sigma).sum(axis=1)
        near = _distances(xy, anchors) <= radius(sigma)[..., None, None]
        values[~near.any(axis=1)] = np.nan
        data = Data.gather(values, cut(self.sky.noise, *xy), correlation=self.correlation)
        start = sources.copy()
        start[..., 1:3] -= batch.corners[:, None]
        corners = batch.corners.repeat(sources.shape[1], axis=0)
        own = self._constraints(data, anchors, sigma, corners)
        joined = Constraints(*(_join(array.reshape(sources.shape)) for array in own))
        model = GaussianModel(data, integrate=self.integrate)
        result = Procedure().run(model, _join(start), joined, AXES_NAMES)
        # A source is flagged only for its own bounds, not for those of the rest of its group.
        at_edge = own.at_bound(_separate(result.values)).any(axis=1)
        result = describe(result, own, batch.side**2, fitted_axes=False)
        result.flags[~at_edge] &= ~Flag.AT_EDGE
        result.values[:, 1:3] += corners
        return result

    def _constraints(self, data: Data, anchors: Array, sigma: Array, corners: Array) -> Constraints:
        """Return the constraints of each source in turn."""
        anchors, sigma = anchors.reshape(-1, 2), sigma.reshape(-1, 1)
        constraints = Constraints.none(len(sigma), 7)
        lower, upper = constraints.lower, constraints.upper
        lower[:], upper[:] = natural_limits(data, axes=False, integrate=self.integrate)
        freedom = 0 if self.forced else _FREEDOM * np.maximum(sigma, 1)
        lower[:, 1:3] = np.maximum(anchors - freedom, -0.5) - corners
        upper[:, 1:3] = (
            np.minimum(anchors + freedom, np.array(self.sky.noise.shape[::-1]) - 0.5) - corners
        )
        lower[:, 5], upper[:, 5] = -_LARGEST_BETA, _LARGEST_BETA
        # Anything wider is part of the background, as far as these pixels can tell.
        upper[:, 3:5] = radius(sigma)
        if self.shape:
            lower[:, 3:6] = upper[:, 3:6] = self.shape
        return constraints


def _join(sources: Array) -> Array:
    """Turn (n, n_sources, 7) into a group's parameters, which end with one background."""
    return np.hstack([sources[..., :PER_SOURCE].reshape(len(sources), -1), sources[:, 0, -1:]])


def _separate(parameters: Array) -> Array:
    """Return (n x n_sources, 7) from groups' parameters, with no background."""
    return np.pad(parameters[:, :-1].reshape(-1, PER_SOURCE), ((0, 0), (0, 1)))


def _pixels(batch: Batch) -> Array:
    """Return the (2, n, side, side) x and y of the stamps' pixels in the image."""
    grid = pixel_grid((batch.side, batch.side)).astype(int)
    return grid[:, None] + batch.corners.T[:, :, None, None]


def _distances(xy: Array, places: Array) -> Array:
    """Return (n, n_sources, side, side) from each source of each group to each pixel."""
    dx, dy = xy[:, :, None] - np.moveaxis(places, -1, 0)[..., None, None]
    return np.sqrt(dx**2 + dy**2)


def _light(xy: Array, sources: Array, sigma: Array) -> Array:
    """Return (n, n_sources, side, side), the light of each source out to a fixed distance."""
    light = gaussian(
        xy[:, :, None], *np.moveaxis(sources[..., :PER_SOURCE], -1, 0)[..., None, None]
    )
    return light * (
        _distances(xy, sources[..., 1:3]) <= _SUBTRACTED_SIGMAS * sigma[..., None, None]
    )


def _draw(sources: Array, sigma: Array, shape: tuple[int, ...]) -> Array:
    """Return an image of all the sources."""
    image = np.zeros(shape)
    for batch in batches(np.arange(len(sources)), sources[:, 1:3], _SUBTRACTED_SIGMAS * sigma):
        x, y = xy = _pixels(batch)
        light = _light(xy, sources[batch.members], sigma[batch.members])[:, 0]
        inside = (x >= 0) & (x < shape[1]) & (y >= 0) & (y < shape[0])
        np.add.at(image.ravel(), (y * shape[1] + x)[inside], light[inside])
    return image
