"""Turn cross-validated fits into error floors, and into figures of merit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from fauve.emulators.calibrated import excess_variance
from fauve.grid.calibration import Calibration
from fauve.kernels.jit import Array
from fauve.learning.fits import Fits
from fauve.learning.labels import FEWEST_STARS
from fauve.likelihood.simulation import ONE_SIGMA

# A fit is poor if its nuisance amplitudes are larger than those of this share of the references,
# and than the least that chance alone could hardly give.
_ORDINARY = 97
_LEAST_STRANGEST = 3.0

# So many stars set the least floor at each node.
_NEAREST = 20

Figures = dict[str, float]


def scatter(differences: Array) -> Array:
    """Return 1.4826 x the median absolute difference in each column, or NaN where there is none."""
    return 1.4826 * np.ma.median(np.ma.masked_invalid(np.abs(differences)), axis=0).filled(np.nan)


def covering_floor(differences: Array, variance: Array, weights: Array | None = None) -> Array:
    """Return the (d, d) covariance to add to (n, d) variances, to cover 68% of the differences."""
    weights = np.ones(len(differences)) if weights is None else weights
    floor = np.zeros(differences.shape[1])
    for j, lacking in enumerate((differences**2 - variance).T):
        if weights[known := np.isfinite(lacking)].sum():
            needed = np.quantile(
                lacking[known], ONE_SIGMA, weights=weights[known], method="inverted_cdf"
            )
            floor[j] = np.sqrt(max(needed, 0))
    typical = np.nan_to_num(np.clip(differences / (scatter(differences) + 1e-300), -2, 2))
    moments = typical.T @ (typical * weights[:, None]) + 1e-9 * np.eye(len(floor))
    floor /= np.sqrt(np.diag(moments))
    return moments * np.outer(floor, floor)


def strangest(fits: Fits) -> float:
    """Return the largest strangeness that is ordinary among these fits."""
    return max(float(np.percentile(np.nan_to_num(fits.strangeness), _ORDINARY)), _LEAST_STRANGEST)


def with_floors(
    calibration: Calibration, fits: Fits, truth: Array, kind_weights: Array, unaided: Array
) -> Calibration:
    """Add the floors that make cross-validated errors cover 68% of the (n, d) `truth`.

    `kind_weights` are (kinds, n), and `unaided` is the (d,) error where nothing has been learnt.
    """
    differences = fits.values - truth
    calibration = replace(
        calibration,
        uncalibrated=np.nan_to_num(np.fmax(unaided, 3 * scatter(differences))),
    )
    variance = _variance(calibration, fits)
    floors = [covering_floor(differences, variance, weights) for weights in kind_weights]
    return replace(calibration, floor=np.array(floors))


def with_local_errors(
    calibration: Calibration, fits: Fits, truth: Array, places: Array, node_places: Array
) -> Calibration:
    """Raise the floor at any node whose nearest stars it covers too seldom.

    A kind's floor is set by its commonest stars, and the metal-poor ones among them do worse.
    """
    lacking = (fits.values - truth) ** 2 - _variance(calibration, fits)
    needed = np.zeros((len(node_places), lacking.shape[1]))
    for j, known in enumerate(np.isfinite(lacking).T):
        if np.count_nonzero(known) > _NEAREST:
            nearest = KDTree(places[known]).query(node_places, _NEAREST)[1]
            needed[:, j] = np.quantile(lacking[known, j][nearest], ONE_SIGMA, axis=1)
    needed -= np.diagonal(calibration.floor, axis1=1, axis2=2)[calibration.kinds]
    return replace(calibration, local_error=np.sqrt(np.maximum(needed, 0), dtype=np.float32))


def _variance(calibration: Calibration, fits: Fits) -> Array:
    return fits.variance + excess_variance(calibration, fits.neighbours, fits.strangeness)


def pairs_of(stars: Array) -> tuple[Array, Array]:
    """Return the rows of each star's first spectrum, and of each later one."""
    _, first, star = np.unique(stars, return_index=True, return_inverse=True)
    later = np.flatnonzero(first[star] != np.arange(len(stars)))
    return first[star[later]], later


def disagreement(first: Fits, second: Fits) -> Array | None:
    """Return the (d, d) covariance by which two fits of each star differ beyond their noise."""
    if len(first.values) < FEWEST_STARS:
        return None
    return covering_floor(first.values - second.values, first.noise**2 + second.noise**2)


def _figures(differences: Array, variance: Array) -> Figures:
    known = np.isfinite(differences)
    return {
        "scatter": float(scatter(differences[:, None])[0]),
        "rms": float(np.sqrt(np.mean(differences[known] ** 2))),
        "coverage": float(np.mean(differences[known] ** 2 <= variance[known])),
    }


def summarise(
    names: Sequence[str],
    calibration: Calibration,
    nodes: Array,
    truth: Array,
    before: Fits | None,
    after: Fits,
) -> dict[str, dict[str, Figures]]:
    """Return the scatter, rms and coverage of each labelled parameter, before and after.

    The last of the (n, d + 1) `truth` is the velocity, and `nodes` are the (n,) nearest.
    """
    assert calibration.local_error is not None
    floors = np.diagonal(calibration.floor, axis1=1, axis2=2)[calibration.kinds]
    floors = (floors + calibration.local_error**2)[nodes]
    stages = {"before": (before, before.variance)} if before else {}
    stages["after"] = after, _variance(calibration, after) + floors
    summary: dict[str, dict[str, Figures]] = {}
    for stage, (fits, variance) in stages.items():
        differences = np.column_stack([fits.values, fits.velocities[:, 0]]) - truth
        variance = np.column_stack([variance, fits.velocities[:, 1] ** 2])
        for j, name in enumerate([*names, "rv"]):
            if np.isfinite(differences[:, j]).any():
                summary.setdefault(name, {})[stage] = _figures(differences[:, j], variance[:, j])
    return summary


def sample_of_stars(labels: Array, before: Fits | None, after: Fits) -> dict[str, list]:
    """Return up to 1,000 stars' labels and fitted values, for figures. None stands for unknown."""
    rows = slice(None, None, -(-len(labels) // 1000))
    stages = {"labels": labels, "after": after.values} | (
        {"before": before.values} if before else {}
    )
    return {
        stage: [
            [float(f"{x:.5g}") if np.isfinite(x) else None for x in row] for row in values[rows]
        ]
        for stage, values in stages.items()
    }
