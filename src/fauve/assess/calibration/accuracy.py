"""Turn cross-validated fits into an error floor, and into figures of merit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fauve.emulators.calibrated import excess_variance
from fauve.grid.calibration import Calibration
from fauve.kernels.jit import Array
from fauve.result import Result

ONE_SIGMA = 0.6827

# A fit is poor if its nuisance amplitudes are larger than those of this share of the references,
# and than the least that chance alone could hardly give.
_ORDINARY = 97
_LEAST_STRANGEST = 3.0


def scatter(differences: Array) -> Array:
    """Return 1.4826 x the median absolute difference in each column, or NaN where there is none."""
    return 1.4826 * np.ma.median(np.ma.masked_invalid(np.abs(differences)), axis=0).filled(np.nan)


def with_floor(
    calibration: Calibration, validated: Result, truth: Array, before: Array
) -> Calibration:
    """Add the floor that makes cross-validated errors cover 68% of the (n, d) `truth`."""
    d = truth.shape[1]
    differences = validated.values[:, :d] - truth
    calibration = replace(
        calibration,
        uncalibrated=np.nan_to_num(np.fmax(scatter(before - truth), 3 * scatter(differences))),
        strangest=max(
            float(np.nanpercentile(validated["strangeness"], _ORDINARY)), _LEAST_STRANGEST
        ),
    )
    variance = validated.errors[:, :d] ** 2 + _excess(calibration, validated)
    floor = np.sqrt(np.maximum(np.nanquantile(differences**2 - variance, ONE_SIGMA, axis=0), 0))
    typical = np.nan_to_num(np.clip(differences / (scatter(differences) + 1e-300), -2, 2))
    moments = typical.T @ typical + 1e-9 * np.eye(d)
    floor /= np.sqrt(np.diag(moments))
    return replace(calibration, floor=moments * np.outer(floor, floor))


def _excess(calibration: Calibration, validated: Result) -> Array:
    return excess_variance(calibration, validated["neighbours"], validated["strangeness"])


def summarise(
    names: Sequence[str], calibration: Calibration, labels: Array, before: Result, after: Result
) -> dict[str, dict[str, dict[str, float]]]:
    """Return the scatter, rms and coverage of each labelled parameter, before and after."""
    d = len(names)
    total = after.errors[:, :d] ** 2 + _excess(calibration, after) + np.diag(calibration.floor)
    stages = {"before": (before, before.errors[:, :d]), "after": (after, np.sqrt(total))}
    summary: dict[str, dict[str, dict[str, float]]] = {}
    for j, name in enumerate(names):
        for stage, (result, errors) in stages.items():
            differences = result.values[:, j] - labels[:, j]
            if (known := np.isfinite(differences)).any():
                summary.setdefault(name, {})[stage] = {
                    "scatter": float(scatter(differences[:, None])[0]),
                    "rms": float(np.sqrt(np.mean(differences[known] ** 2))),
                    "coverage": float(np.mean(np.abs(differences[known]) <= errors[known, j])),
                }
    return summary
