"""`calibrate`: from a grid and labelled spectra to a grid that is right on real stars."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from fauve.assess.calibration.accuracy import scatter, summarise, with_floor
from fauve.assess.calibration.correction import Settings, Space, choose_smoothness, learn, repair
from fauve.assess.calibration.references import (
    FEWEST_STARS,
    Labels,
    References,
    blank_calibration,
    labelled_inside,
    measure,
    measure_sharpness,
    read_labels,
    trim,
)
from fauve.emulators.calibrated import novelty
from fauve.errors import FauveError
from fauve.fitting.spectra.fitter import Fitter
from fauve.formats import read_grid, read_spectra
from fauve.grid import Grid
from fauve.grid.calibration import Calibration
from fauve.kernels.jit import Array
from fauve.kernels.parallel import one_blas_thread
from fauve.models.spectrum.preparing.unstated import fill_unstated
from fauve.result import Result
from fauve.spectra import Spectra

MOST_STARS = 50_000

_SETTINGS = ("continuum", "rv", "rv_per_arm", "robust", "exclude", "threads")
_NUISANCE_COUNTS = (16, 8, 32)

# A label is taken to be wrong where it misses the cross-validated fit by this many sigmas.
_WRONG_SIGMAS = 5.0

# A star must cover this share of the calibration's pixels.
_LEAST_PIXELS = 0.2


def calibrate(grid: Any, spectra: Any, labels: Any, **settings: Any) -> Grid:
    """Return the grid with a calibration learnt from reference stars, in place of any that it had.

    The result's `calibration.record` holds the cross-validated accuracy before and after.

    Args:
        grid: a `Grid`, a path, or the name of a bundled grid.
        spectra: ten or more reference stars from one instrument, as `Spectra` or a path.
        labels: a table, its path, or a dict of columns such as `teff` and `teff_error`. Rows are
            matched by `id` or `file`, or else taken in order. NaN, or no column, means unknown.
        settings: `continuum`, `rv`, `rv_per_arm`, `robust`, `exclude` and `threads`, as for
            `Fitter`.
    """
    if unknown := set(settings) - set(_SETTINGS):
        raise FauveError(f"calibrate has no setting {unknown.pop()!r}; use {', '.join(_SETTINGS)}")
    grid, spectra = read_grid(grid).with_calibration(None), read_spectra(spectra)
    if grid.wavelength is None:
        raise FauveError("the grid has no wavelengths; only grids of spectra can be calibrated")
    if len(spectra) > MOST_STARS:
        raise FauveError(
            f"there are {len(spectra):,} reference stars; choose {MOST_STARS:,} or fewer"
        )
    known, unmatched = read_labels(labels, grid, spectra)
    rows = np.flatnonzero(labelled_inside(known.values, grid))
    _require_enough(len(rows), "have labels inside the grid")
    plain = Fitter(grid, **settings)
    before = plain.fit(spectra[rows])

    sharpness = measure_sharpness(plain, fill_unstated(spectra[rows], grid))
    blank = blank_calibration(grid, spectra[rows], sharpness)
    references = measure(
        Fitter(grid.with_calibration(blank), **settings), spectra[rows], known.values[rows]
    )
    blank, references = trim(blank, references)
    usable = np.isfinite(references.residuals).mean(axis=1) > _LEAST_PIXELS
    _require_enough(usable.sum(), "have enough pixels in the grid's range")
    rows, references, before = rows[usable], references[usable], before.select(usable)

    study = _Study.of(grid, blank, spectra[rows], known[rows], references, settings)
    chosen, trusted, after = study.choose()
    truth = np.where(np.isfinite(known.values[rows]), known.values[rows], references.points)
    calibration = study.learn(trusted, chosen)
    calibration = with_floor(
        calibration,
        after.select(trusted),
        truth[trusted],
        before.values[trusted, : len(grid.names)],
    )
    ids = (np.arange(len(spectra)) if spectra.ids is None else spectra.ids)[rows].astype(str)
    record = {
        "n_stars": int(trusted.sum()),
        "n_left_out": len(spectra) - len(rows),
        "unmatched": unmatched,
        "wrong_labels": ids[~trusted].tolist(),
        "unlabelled": [
            n for n, told in zip(grid.names, study.space.weight, strict=True) if not told
        ],
        "settings": asdict(chosen),
        "accuracy": summarise(grid.names, calibration, known.values[rows], before, after),
        "stars": _sample_of_stars(known.values[rows], before, after),
    }
    return grid.with_calibration(replace(calibration, record=record))


def _require_enough(count: int, condition: str) -> None:
    if count < FEWEST_STARS:
        raise FauveError(f"only {count} reference stars {condition}; give {FEWEST_STARS} or more")


@dataclass(frozen=True, eq=False)
class _Study:
    """The reference stars, ready to be learnt from in any combination."""

    grid: Grid
    blank: Calibration
    spectra: Spectra
    labels: Labels
    references: References
    space: Space
    fit_settings: dict[str, Any]

    @classmethod
    def of(
        cls,
        grid: Grid,
        blank: Calibration,
        spectra: Spectra,
        labels: Labels,
        references: References,
        settings: dict[str, Any],
    ) -> "_Study":
        space = Space.of(references.points, labels.informative)
        # A parameter without useful labels gets a weak prior, or it soaks up the others' noise.
        width = np.maximum(2 * references.points.std(axis=0), np.ptp(grid.bounds, axis=0) / 4)
        prior = np.where(
            labels.informative | (width == 0), np.nan, [np.median(references.points, axis=0), width]
        )
        with one_blas_thread():
            references = repair(references, space)
        return cls(grid, replace(blank, prior=prior), spectra, labels, references, space, settings)

    def learn(self, stars: Array, settings: Settings) -> Calibration:
        with one_blas_thread():
            return learn(self.grid, self.blank, self.references[stars], self.space, settings)

    def cross_validate(self, trusted: Array, settings: Settings) -> Result:
        """Fit every star with a calibration that it took no part in."""
        n_folds = 10 if len(trusted) < 100 else 5
        folds = np.random.default_rng(0).permutation(len(trusted)) % n_folds
        parts = []
        for fold in range(n_folds):
            grid = self.grid.with_calibration(self.learn(trusted & (folds != fold), settings))
            parts.append(Fitter(grid, **self.fit_settings).fit(self.spectra[folds == fold]))
        return Result.concatenate(parts).select(np.argsort(np.argsort(folds, kind="stable")))

    def choose(self) -> tuple[Settings, Array, Result]:
        """Return the best settings, the stars whose labels can be trusted, and their validation."""
        everyone = np.ones(len(self.spectra), bool)
        trusted = ~self._wrong(self.cross_validate(everyone, Settings()))
        trusted = trusted if trusted.sum() >= FEWEST_STARS else everyone
        with one_blas_thread():
            smoothness = choose_smoothness(self.references[trusted], self.space)
        counts = dict.fromkeys(min(count, int(trusted.sum()) - 1) for count in _NUISANCE_COUNTS)
        choices = [replace(smoothness, n_nuisance=count) for count in counts]
        tried = {choice: self.cross_validate(trusted, choice) for choice in choices}
        # Fewer vectors than usual carry worse to other instruments, and more are slower. So either
        # must win by more than chance.
        costs = np.array([self._cost(tried[choice], trusted) for choice in choices])
        costs[0] -= 1 / trusted.sum() ** 0.5
        best = choices[costs.argmin()]
        return best, trusted, tried[best]

    def _wrong(self, validated: Result) -> Array:
        """Find labels that miss by far more than their errors, the fit's and the usual scatter.

        The scatter counts for more where references are few, since those stars are precious.
        """
        d = len(self.grid.names)
        differences = validated.values[:, :d] - self.labels.values
        usual = scatter(differences) * (1 + 4 * novelty(validated["neighbours"][:, None]))
        variance = (
            np.fmax(usual, validated.errors[:, :d]) ** 2 + np.nan_to_num(self.labels.errors) ** 2
        )
        return (differences**2 > _WRONG_SIGMAS**2 * variance).any(axis=1)

    def _cost(self, validated: Result, stars: Array) -> float:
        """The mean absolute difference from the labels, as a logarithm averaged over parameters."""
        told = np.flatnonzero(self.space.weight)
        misses = np.ma.masked_invalid(
            np.abs((validated.values[:, told] - self.labels.values[:, told])[stars])
        )
        return float(np.log(misses.mean(axis=0).filled(1) + 1e-300).sum()) / max(len(told), 1)


def _sample_of_stars(labels: Array, before: Result, after: Result) -> dict[str, Any]:
    """Return up to 1,000 stars' labels and fitted values, for figures. None stands for unknown."""
    rows = slice(None, None, -(-len(labels) // 1000))
    stages = {"labels": labels, "before": before.values, "after": after.values}
    return {
        stage: [
            [float(f"{x:.5g}") if np.isfinite(x) else None for x in row]
            for row in values[rows, : labels.shape[1]]
        ]
        for stage, values in stages.items()
    }
