"""Learn how the residuals depend on the parameters, and the covariance of what is left.

The correction is a Gaussian process with a long and a short scale, so it is smooth among the
reference stars and falls to zero far from them.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from fauve.assess.calibration.references import References
from fauve.emulators.calibrated import FEWEST_NEIGHBOURS
from fauve.grid import Grid
from fauve.grid.calibration import Calibration
from fauve.grid.scattered import farthest_first
from fauve.kernels.jit import Array
from fauve.spectra.instrument import Instrument

# Lengths are in standard deviations of the reference stars' parameters.
_LENGTHS = (1.0, 1.5, 2.5, 4.0)
_RIDGES = (0.01, 0.03, 0.1, 0.3, 1.0, 3.0, 10.0)
_MARGIN = 2.0
_LONG_LENGTH, _LONG_VARIANCE = 6.0, 30.0

# The process is carried by this many stars at most, so that its cost grows linearly.
_MOST_CENTRES = 256
_MOST_CORRECTIONS = 24
_WIDTH_PATTERNS = 2

# Stars within this length are alike. It grows while more than a share of the references would be
# flagged as alone, or the typical one would have few neighbours.
_LEAST_REACH = 0.6
_LONELY = 0.1
_TYPICAL_NEIGHBOURS = 15

# A pixel this far from its expected value, in the star's own rms, is a cosmic ray or a defect.
_OUTLIER_SIGMAS = 5.0
_PATTERNS_FOR_FILLING = 10


@dataclass(frozen=True)
class Settings:
    """What cross-validation chooses."""

    length: float = 1.5
    ridge: float = 0.1
    n_nuisance: int = 16


class Space(NamedTuple):
    """Maps parameters to where distances are measured. Uninformative ones have a weight of 0."""

    weight: Array

    @classmethod
    def of(cls, points: Array, informative: Array) -> "Space":
        return cls(np.where(informative, 1 / np.maximum(points.std(axis=0), 1e-30), 0))

    def squared_distances(self, first: Array, second: Array) -> Array:
        return cdist(first * self.weight, second * self.weight, "sqeuclidean")


class _Process:
    """Ridge regression on the kernel's eigenfunctions at some centres."""

    def __init__(self, space: Space, points: Array, length: float) -> None:
        self.space, self.length = space, length
        count = min(len(points), _MOST_CENTRES)
        self.centres = points[farthest_first(points * space.weight, count)]
        variance, functions = np.linalg.eigh(self._kernel(self.centres))
        real = variance > 1e-8 * variance[-1]
        self._whiten = functions[:, real] / np.sqrt(variance[real])
        self.design = self.features(points)

    def _kernel(self, points: Array) -> Array:
        squared = self.space.squared_distances(points, self.centres)
        long = _LONG_VARIANCE * np.exp(-squared / (2 * _LONG_LENGTH**2))
        return long + np.exp(-squared / (2 * self.length**2))

    def features(self, points: Array) -> Array:
        return self._kernel(points) @ self._whiten

    def solve(self, residuals: Array, variance: Array) -> tuple[Array, Array]:
        """Return the coefficients, and each star's residuals from a fit that left it out."""
        weighted = self.design / variance[:, None]
        influence = np.linalg.solve(
            weighted.T @ self.design + np.eye(weighted.shape[1]), weighted.T
        )
        coefficients = influence @ residuals
        leverage = np.sum(self.design * influence.T, axis=1, keepdims=True)
        return coefficients, (residuals - self.design @ coefficients) / (1 - leverage)


def repair(references: References, space: Space) -> References:
    """Replace missing and outlying pixels by what the other stars lead one to expect."""
    measured, settings = references.residuals, Settings()
    process, bad = _Process(space, references.points, settings.length), np.isnan(measured)
    filled = np.where(bad, np.ma.median(np.ma.masked_invalid(measured), axis=0).filled(0), measured)
    # A spike must not become a pattern of its own, so the first round sees it cut down.
    centred = filled - np.median(filled, axis=0)
    limit = 2 * _OUTLIER_SIGMAS * np.maximum(_robust_rms(centred, 1), _robust_rms(centred, 0))
    filled += np.clip(centred, -limit, limit) - centred
    for _ in range(4):
        left = process.solve(filled, np.full(len(filled), settings.ridge))[1]
        unit = left / np.sqrt(np.mean(left**2, axis=1, keepdims=True) + 1e-30)
        patterns = _principal(unit, min(_PATTERNS_FOR_FILLING, len(left) // 5))[1]
        expected = filled - left + left @ patterns.T @ patterns
        misses = np.where(bad, 0, measured - expected)
        usual = _robust_rms(misses, 1) * np.maximum(
            _robust_rms(misses / _robust_rms(misses, 1), 0), 1
        )
        filled = np.where(bad | (np.abs(misses) > _OUTLIER_SIGMAS * usual), expected, measured)
    return replace(references, residuals=filled)


def _robust_rms(values: Array, axis: int) -> Array:
    size = np.ma.median(np.ma.masked_equal(np.abs(values), 0), axis=axis, keepdims=True)
    return 1.4826 * size.filled(1e-30)


def _principal(rows: Array, count: int) -> tuple[Array, Array]:
    """Return the largest singular values of a matrix, and their right-hand vectors."""
    if len(rows) > rows.shape[1]:
        power, vectors = np.linalg.eigh(rows.T @ rows)
        vectors = vectors.T[::-1][:count]
    else:
        power, mixtures = np.linalg.eigh(rows @ rows.T)
        vectors = mixtures.T[::-1][:count] @ rows
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-300
    return np.sqrt(np.maximum(power[::-1][:count], 0)), vectors


def _relative_variance(left: Array) -> Array:
    """Return how much worse than most each star is described, which lowers its weight."""
    power = np.mean(left**2, axis=1)
    return (power / max(np.median(power), 1e-300) + 0.5) / 1.5


def choose_smoothness(references: References, space: Space) -> Settings:
    """Choose the length and the ridge that best predict each star from all the others."""
    usual, processes = Settings(), {n: _Process(space, references.points, n) for n in _LENGTHS}
    ones = np.ones(len(references.points))
    variance = _relative_variance(
        processes[usual.length].solve(references.residuals, usual.ridge * ones)[1]
    )

    def cost(choice: tuple[float, float]) -> float:
        left = processes[choice[0]].solve(references.residuals, choice[1] * variance)[1]
        return float(np.mean(np.log(np.mean(left**2, axis=1) + 1e-300)))

    # A few stars cannot tell close choices apart, and then the smoother one is safer.
    costs = {choice: cost(choice) for choice in product(_LENGTHS, _RIDGES)}
    close = [c for c in costs if costs[c] <= min(costs.values()) + _MARGIN / len(ones)]
    return Settings(*max(close, key=lambda choice: (choice[1], -costs[choice])))


def learn(
    grid: Grid, blank: Calibration, references: References, space: Space, settings: Settings
) -> Calibration:
    """Return `blank` with its correction, nuisance vectors, scatter and map of neighbours."""
    process, residuals = _Process(space, references.points, settings.length), references.residuals
    variance = np.ones(len(residuals))
    for _ in range(2):
        coefficients, left = process.solve(residuals, settings.ridge * variance)
        variance = _relative_variance(left)
    correction = _principal(process.design @ coefficients, _MOST_CORRECTIONS)[1]
    chunks = np.array_split(grid.parameters, -(-len(grid) // 4096))
    weights = np.vstack(
        [process.features(nodes) @ (coefficients @ correction.T) for nodes in chunks]
    )

    # Odd stars show how real spectra can differ, so here they are only partly weighed down.
    count = min(settings.n_nuisance, len(left) - 1)
    size, patterns = _principal(left / variance[:, None] ** 0.25, count)
    rest = np.mean((left - left @ patterns.T @ patterns) ** 2, axis=1) / np.mean(
        references.models**2, axis=1
    )
    rest /= 1 - len(patterns) / len(left)
    nuisance = (
        np.vstack([patterns * size[:, None], _width_patterns(blank, references)]) / len(left) ** 0.5
    )
    return replace(
        blank,
        weights=weights.astype(np.float32),
        correction=correction.astype(np.float32),
        nuisance=nuisance.astype(np.float32),
        # The stars that are described best have the least noise to mistake for the models' error.
        scatter=float(np.sqrt(max(np.percentile(rest - references.noise**2, 20), 0))),
        log_neighbours=_log_neighbours(chunks, references.points, space),
    )


def _width_patterns(blank: Calibration, references: References) -> Array:
    """Return how the stars would change if their line width were off by its likely error.

    The references share that error, so their residuals cannot show it, but other instruments do.
    """
    axis = np.log(blank.wavelength)
    spectra = references.models + references.residuals.mean(axis=0)
    bend = np.gradient(np.gradient(spectra, axis, axis=1), axis, axis=1)
    size, patterns = _principal(
        bend * Instrument.width_error * blank.line_width**2, _WIDTH_PATTERNS
    )
    return patterns * size[:, None]


def _log_neighbours(chunks: list[Array], points: Array, space: Space) -> Array:
    """Return ln of a smooth count of the stars near each node."""
    sample = np.arange(0, len(points), -(-len(points) // 500))
    apart = space.squared_distances(points[sample], points)
    apart[np.arange(len(sample)), sample] = np.inf
    reach, enough = _LEAST_REACH, min(_TYPICAL_NEIGHBOURS, len(points) / 3)
    while reach < 3:
        few, typical = np.quantile(np.exp(-apart / (2 * reach**2)).sum(axis=1), [_LONELY, 0.5])
        if few >= FEWEST_NEIGHBOURS and typical >= enough:
            break
        reach *= 1.05
    counts = [
        np.exp(-space.squared_distances(nodes, points) / (2 * reach**2)).sum(axis=1)
        for nodes in chunks
    ]
    return np.log(np.concatenate(counts) + 1e-3).astype(np.float32)
