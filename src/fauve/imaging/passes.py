"""Fit an image's sources in several passes, as their sizes and their neighbours become known."""

from dataclasses import replace

import numpy as np

from fauve.fitting.functions.gaussians import fit_gaussians
from fauve.imaging.detection import cut, rough_sources
from fauve.imaging.scene import Scene, Sources
from fauve.kernels.jit import Array
from fauve.models.gaussian.shapes import lecture_shape, pixel_grid
from fauve.result import Flag, Result

# The first pass finds the sizes, the second the neighbours' light, and the third uses both.
_PASSES = 3

# A source's stamp may grow this much in a pass, so that a bad fit cannot spread over the image.
_MOST_GROWTH = 1.5

# After the first pass, a source with this share of the threshold has another chance.
_DOUBTFUL = 0.7

# A companion is sought within this many sigma. It must remove this share of the excess chi-square,
# and lie this many sigma away: two Gaussians in one place only describe a source's wings.
_COMPANION_REACH = 3.0
_COMPANION_GAIN = 0.75
_COMPANION_DISTANCE = 1.5


def fit_at(scene: Scene, places: Array) -> tuple[Result, Array]:
    """Fit one source at each of (n, 2) places. Return the result, and each row's anchor."""
    result, sources = _fit_in_passes(scene, _first_guess(scene, places), prune=False)
    return result, sources.anchors


def fit_peaks(scene: Scene, peaks: Array) -> tuple[Result, Array]:
    """As `fit_at`, but drop what is not significant, and add companions that made no peak."""
    result, sources = _fit_in_passes(scene, _first_guess(scene, peaks), prune=True)
    blends = np.flatnonzero(result.flagged(Flag.POOR_FIT) & ~result.flagged(Flag.AT_EDGE))
    if len(blends) and (more := _with_companions(scene, sources, result, blends)):
        result, sources = _fit_in_passes(scene, more, prune=True, growth=1)
    return result, sources.anchors


def _first_guess(scene: Scene, places: Array) -> Sources:
    parameters = rough_sources(scene.sky, places, scene.least_sigma)
    if scene.shape:
        parameters[:, 3:6] = scene.shape
    longest = parameters[:, 3:5].max(axis=1) / np.sqrt(1 - np.abs(parameters[:, 5]))
    return Sources(parameters, places, longest)


def _fit_in_passes(
    scene: Scene, sources: Sources, *, prune: bool, growth: float = _MOST_GROWTH
) -> tuple[Result, Sources]:
    for done in range(_PASSES):
        if not len(sources.sigma):
            return _no_sources(), sources
        result = scene.fit(sources)
        significance = np.nan_to_num(result.columns["significance"]) / scene.threshold
        parameters = np.column_stack(
            [result.values[:, :3], *lecture_shape(*result.values[:, 3:6].T)]
        )
        sound = (significance >= 1) & ~result.flagged(Flag.AT_EDGE)
        sources.parameters[sound, :6] = parameters[sound]
        grown = np.clip(result.values[:, 3], scene.least_sigma, growth * sources.sigma)
        sources = sources._replace(sigma=np.where(sound, grown, sources.sigma))
        if prune:
            kept = significance >= (1 if done else _DOUBTFUL)
            sources, result = sources.select(kept), result.select(kept)
    return result, sources


def _with_companions(
    scene: Scene, sources: Sources, result: Result, blends: Array
) -> Sources | None:
    """Try a second source at the highest residual of each blend, and keep those that explain it."""
    residuals, n = scene.residuals(sources), len(result)
    offsets = np.linspace(-1, 1, 21)[pixel_grid((21, 21)).reshape(2, -1).astype(int)]
    reach = _COMPANION_REACH * sources.sigma[blends, None, None]
    around = np.rint(result.values[blends, 1:3, None] + reach * offsets).astype(int)
    heights = np.nan_to_num(cut(residuals, around[:, 0], around[:, 1]))
    companions = sources.select(blends)
    companions.parameters[:, 0] = heights.max(axis=1)
    companions.parameters[:, 1:3] = around[np.arange(len(blends)), :, heights.argmax(axis=1)]
    companions.anchors[:] = companions.parameters[:, 1:3]
    if not scene.shape:
        companions.parameters[:, 3:5], companions.parameters[:, 5] = result.values[blends, 4:5], 0
    trial, both = _fit_in_passes(scene, sources.joined(companions), prune=False, growth=1)

    first, second = trial.select(blends), trial.select(slice(n, None))
    before, after = ((fit.chi2 - fit.dof) for fit in (result.select(blends), first))
    apart = np.hypot(*(first.values[:, 1:3] - second.values[:, 1:3]).T)
    real = (after < (1 - _COMPANION_GAIN) * before) & (
        apart > _COMPANION_DISTANCE * result.values[blends, 4]
    )
    for part in (first, second):
        real &= (part.columns["significance"] > scene.threshold) & ~part.flagged(Flag.AT_EDGE)
    if not real.any():
        return None
    both.anchors[:] = both.parameters[:, 1:3]
    pairs = both.select(np.r_[blends[real], n + np.flatnonzero(real)])
    others = sources.select(np.delete(np.arange(n), blends[real]))
    return others.joined(pairs)


def _no_sources() -> Result:
    empty = fit_gaussians(np.zeros((3, 3)), 1.0).select([])
    grouping = {"group": np.zeros(0, int), "group_size": np.zeros(0, int)}
    return replace(empty, columns={**empty.columns, **grouping})
