"""Turn a run's sample into the arrays that its catalogue carries for the report.

docs/catalogues.md describes each of them.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fauve.emulators import emulator_of
from fauve.fitting.spectra.fitter import Fitter
from fauve.fitting.spectra.prediction import observed_shifts
from fauve.grid import Grid
from fauve.kernels.jit import Array
from fauve.models.spectrum.preparing.unstated import fill_unstated
from fauve.survey.batching import batches
from fauve.survey.sample import N_DRAWN, N_WORST, Sample, lowest, worst_of

N_TYPICAL = 6

# One spectrum in this many is fitted again, which keeps the cost near 1%.
_ONE_IN = 100
_FEWEST_DRAWN = 12
_MOST_PIXELS = 1 << 14

# Weights stop growing here, so that one bright star cannot be the whole stack.
_HIGHEST_SNR = 100.0

_STACKED = ("model", "residuals", "pulls")
_SHOWN = ("wavelength", "flux", "model", "residuals", "pulls")


def attachments(
    fitter: Fitter, sample: Sample, first_rows: Mapping[int, int], n_rows: int
) -> dict[str, Array]:
    """Fit the sample again, keeping its models. `first_rows` places each task in the catalogue."""
    n_drawn = min(max(n_rows // _ONE_IN, _FEWEST_DRAWN), N_DRAWN)
    sample = sample.where(np.isin(sample.candidates["task"], list(first_rows))).best(n_drawn)
    if not len(candidates := sample.candidates):
        return {}
    stars = _refit(fitter, sample)
    drawn = lowest(candidates, candidates["random"], n_drawn)
    worst, others = worst_of(candidates), drawn[~candidates["flagged"][drawn]]
    distance = np.abs(candidates["misfit"][others] - np.median(candidates["misfit"][drawn]))
    shown = np.concatenate([worst, others[lowest(candidates[others], distance, N_TYPICAL)]])
    examples = {name: _padded([_cut(stars[i], name) for i in shown]) for name in _SHOWN}
    examples |= {
        "row": np.array([first_rows[task] + row for task, row, *_ in candidates[shown].tolist()]),
        "misfit": candidates["misfit"][shown],
        "worst": np.isin(shown, worst).astype(np.uint8),
    }
    grids = (fitter.grid_for(spectra) for _, spectra in sample.blocks)
    stack = _stack(max(grids, key=lambda grid: grid.n_pixels), [stars[i] for i in drawn])
    return _named("example", examples) | _named("stack", stack)


def _refit(fitter: Fitter, sample: Sample) -> list[dict[str, Any]]:
    """Return each star's arrays, in the order of the sample's candidates."""
    quickest = {"profile": False, "keep_path": False, "optimiser": "lm", "steps": None}
    fitter = fitter.replace(keep_model=True, threads=1, **quickest)
    stars = {}
    for rows, spectra in batches([spectra for _, spectra in sample.blocks], moving=False):
        result, spectra = (
            fitter.fit(spectra, unmatched="ignore"),
            fill_unstated(spectra, fitter.grid),
        )
        arrays = {"wavelength": spectra.wavelength, "flux": spectra.flux}
        arrays = {name: np.broadcast_to(a, spectra.flux.shape) for name, a in arrays.items()}
        arrays |= {name: result.arrays[name] for name in _STACKED}
        arrays |= {"snr": result.columns["snr"], "shifts": observed_shifts(spectra, result)}
        for i, row in enumerate(rows):
            shared = {"arms": spectra.arm_slices, "medium": spectra.medium}
            stars[row] = shared | {name: array[i] for name, array in arrays.items()}
    return [stars[row] for row in range(len(stars))]


def _cut(star: Mapping[str, Any], name: str) -> Array:
    """Return an array over the pixels that the model spans."""
    reached = np.flatnonzero(np.isfinite(star["model"]))
    values = star[name][reached[0] : reached[-1] + 1] if len(reached) else star[name]
    return values[:: -(-len(values) // _MOST_PIXELS)]


def _padded(rows: Sequence[Array]) -> Array:
    padded = np.full((len(rows), max(map(len, rows))), np.nan, np.float32)
    with np.errstate(over="ignore"):
        for padded_row, row in zip(padded, rows, strict=True):
            padded_row[: len(row)] = row
    return padded


def _stack(grid: Grid, stars: Sequence[Mapping[str, Any]]) -> dict[str, Array]:
    """Average the stars on the grid's own pixels, with each one's flux scaled to about 1."""
    pixels = slice(None, None, -(-grid.n_pixels // _MOST_PIXELS))
    wavelength = np.exp(emulator_of(grid, grid.medium).axis)[pixels]
    sums = np.zeros((len(_STACKED) + 2, len(wavelength)))
    for star in stars:
        weight = min(star["snr"], _HIGHEST_SNR) ** 2
        for values in _at_rest(star, emulator_of(grid, star["medium"]).axis[pixels]):
            terms = np.vstack([weight * values, np.ones((2, len(wavelength))) * [[weight], [1]]])
            np.add(sums, terms, out=sums, where=np.isfinite(terms).all(axis=0))
    *totals, weights, count = sums
    means = {name: _mean(total, weights) for name, total in zip(_STACKED, totals, strict=True)}
    return {"wavelength": wavelength, **means, "weight": weights, "count": count.astype(np.int32)}


def _at_rest(star: Mapping[str, Any], axis: Array) -> Iterator[Array]:
    """Yield the `_STACKED` arrays of each arm, at the rest frame's ln(wavelength)s `axis`."""
    for arm, shift in zip(star["arms"], star["shifts"], strict=True):
        model, place = star["model"][arm], np.log(star["wavelength"][arm]) - shift
        reached = np.isfinite(model)
        if reached.any() and (level := np.abs(model[reached]).mean()):
            arrays = (star[name][arm][reached] for name in _STACKED)
            values = [np.interp(axis, place[reached], array, np.nan, np.nan) for array in arrays]
            yield np.array(values) / [[level], [level], [1]]


def _mean(total: Array, weight: Array) -> Array:
    return (total / np.where(weight > 0, weight, np.nan)).astype(np.float32)


def _named(kind: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {f"{kind}_{name}": array for name, array in arrays.items()}


def combine(shards: Sequence[tuple[int, Mapping[str, Array]]]) -> dict[str, Array]:
    """Join the attachments of catalogues, each given with the row at which it now starts."""
    moved = [{**a, "example_row": a["example_row"] + first} for first, a in shards if a]
    if not moved:
        return {}
    facts = {
        name: np.concatenate([arrays[f"example_{name}"] for arrays in moved])
        for name in ("row", "misfit", "worst")
    }
    flagged, typical = np.flatnonzero(facts["worst"]), np.flatnonzero(facts["worst"] == 0)
    worst = flagged[np.argsort(-facts["misfit"][flagged], kind="stable")[:N_WORST]]
    shown = np.concatenate([worst, typical[:: max(len(typical) // N_TYPICAL, 1)][:N_TYPICAL]])
    examples = {name: column[shown] for name, column in facts.items()}
    examples["worst"] = np.isin(shown, worst).astype(np.uint8)
    for name in _SHOWN:
        rows = [row for arrays in moved for row in arrays[f"example_{name}"]]
        examples[name] = _padded([rows[i] for i in shown])

    # Shards of a mixed survey may have had different grids, and the widest one's stack is kept.
    widest = max((arrays["stack_wavelength"] for arrays in moved), key=np.ptp)
    alike = [arrays for arrays in moved if np.array_equal(arrays["stack_wavelength"], widest)]

    def every(name: str) -> Array:
        return np.array([arrays[f"stack_{name}"] for arrays in alike])

    weights = every("weight")
    stack = {"wavelength": widest}
    stack |= {n: _mean(np.nansum(every(n) * weights, 0), weights.sum(0)) for n in _STACKED}
    stack |= {"weight": weights.sum(0), "count": every("count").sum(0, np.int32)}
    return _named("example", examples) | _named("stack", stack)
