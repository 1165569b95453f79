"""`calibrate` and `train`: from labelled spectra to a grid that is right on real stars."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.fitting.spectra.auto import grid_for
from fauve.fitting.spectra.fitter import Fitter
from fauve.fitting.spectra.settings import Settings
from fauve.formats import read_spectra, read_table
from fauve.formats.tables import Columns
from fauve.grid import Grid, GridSource
from fauve.grid.grid import MOST_PARAMETERS, check_names
from fauve.kernels.jit import Array
from fauve.learning import accuracy, placing
from fauve.learning.fits import Fits, select
from fauve.learning.foundations import Models, NoModels, Start
from fauve.learning.labels import (
    FEWEST_STARS,
    Labels,
    label_names,
    labelled_inside,
    read_labels,
    require_enough,
)
from fauve.learning.lessons import Lesson, Recipe
from fauve.learning.model_errors import Allowances, by_spread
from fauve.models.spectrum.preparing.unstated import fill_unstated
from fauve.spectra import Spectra

Progress = Callable[[int, int], None]

MOST_STARS = 50_000

_SETTINGS = ("continuum", "rv", "rv_per_arm", "robust", "exclude", "threads")

# Cross-validation has more folds where stars are few, and stops once it has tried enough.
_FOLDS, _FOLDS_OF_FEW, _FEW, _ENOUGH_TRIED = 5, 10, 100, 2500

# What a star that lacks some labels counts for, until they have been fitted.
_TRUST_IN_GUESSES = 0.01


def calibrate(
    grid: GridSource,
    spectra: Any,
    labels: Any,
    *,
    highest_resolution: float | None = None,
    allowances: Allowances | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Grid:
    """Return the grid with a calibration learnt from reference stars, in place of any that it had.

    The result's `calibration.record` holds the cross-validated accuracy before and after.

    Args:
        grid: a `Grid`, a path, the name of a bundled grid, or "auto".
        spectra: ten or more reference stars, as `Spectra` or a path. For several instruments, give
            a list of those, and a list of as many `labels`.
        labels: a table, its path, or a dict of columns such as `teff` and `teff_error`. Rows are
            matched by `id` or `file`, or else taken in order. NaN, or no column, means unknown.
            A column `star` names the spectra of one star, and `rv` gives velocities. In a list,
            the first table sets the scale.
        highest_resolution: a resolving power to smooth to. By default, the first spectra's own.
        allowances: for the ways in which other spectra may differ from these.
        progress: is called with the steps that are done, and their number.
        settings: `continuum`, `rv`, `rv_per_arm`, `robust`, `exclude` and `threads`, as for
            `Fitter`.
    """
    checked = _checked(highest_resolution, settings)
    sets, tables = _read(spectra, labels)
    plain = grid_for(grid, sets[0]).with_calibration(None)
    foundation = Models(Fitter(plain, **settings), highest_resolution)
    sets = [fill_unstated(spectra, plain) for spectra in sets]
    return _learn(Recipe(foundation, allowances or Allowances(), checked), sets, tables, progress)


def train(
    spectra: Any,
    labels: Any,
    *,
    names: Sequence[str] | None = None,
    highest_resolution: float | None = None,
    allowances: Allowances | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> Grid:
    """Return a grid that is learnt from labelled spectra alone. Arguments are as for `calibrate`.

    Args:
        names: of the 1 to 25 labels. By default they are the table's columns of numbers, except
            errors and those that describe the observation, such as `rv`, `snr` and `ra`.
    """
    checked = _checked(highest_resolution, settings)
    sets, tables = _read(spectra, labels)
    names = _trained_names(tables[0], names)
    if any(spectra.wavelength is None for spectra in sets):
        raise FauveError("the spectra have no wavelengths; give them, or a file that holds them")
    if len({spectra.medium is None for spectra in sets}) > 1:
        raise FauveError("some spectra do not say whether they are in air or vacuum; give medium")
    foundation = NoModels(names, checked, highest_resolution)
    return _learn(Recipe(foundation, allowances or Allowances(), checked), sets, tables, progress)


def _checked(resolution: float | None, settings: dict[str, Any]) -> Settings:
    if unknown := set(settings) - set(_SETTINGS):
        raise FauveError(f"there is no setting {unknown.pop()!r}; use {', '.join(_SETTINGS)}")
    if resolution is not None and not 0 < resolution < np.inf:
        raise FauveError(f"highest_resolution is {resolution}; give one such as 2000")
    return Settings(**settings)


def _trained_names(table: Columns, names: Sequence[str] | None) -> Sequence[str]:
    names = label_names(table) if names is None else [names] if isinstance(names, str) else names
    if not 1 <= len(names) <= MOST_PARAMETERS:
        raise FauveError(
            f"there are {len(names)} labels; choose 1 to {MOST_PARAMETERS} with names (--names)"
        )
    if absent := [name for name in names if not table.find(name)]:
        raise FauveError(f"{table.source} has no column {absent[0]!r}; it has {', '.join(table)}")
    return check_names(names, len(names))


def _read(spectra: Any, labels: Any) -> tuple[list[Spectra], list[Columns]]:
    if not isinstance(labels, list | tuple):
        spectra, labels = [spectra], [labels]
    if not isinstance(spectra, list | tuple) or len(spectra) != len(labels) or not labels:
        raise FauveError("give one table of labels, or a list with one for each set of spectra")
    sets = list(map(read_spectra, spectra))
    if (count := sum(map(len, sets))) > MOST_STARS:
        raise FauveError(f"there are {count:,} reference stars; choose {MOST_STARS:,} or fewer")
    return sets, list(map(read_table, labels))


def _learn(
    recipe: Recipe, sets: list[Spectra], tables: list[Columns], progress: Progress | None
) -> Grid:
    """Learn a first model, mend the labels and velocities with it, and learn again."""
    foundation = recipe.foundation
    read = [read_labels(t, foundation.names, sets[k], k) for k, t in enumerate(tables)]
    labels = Labels.join([labels for labels, _ in read])
    kept = labelled_inside(labels.values, foundation.bounds)
    require_enough(kept & (labels.instruments == 0), "have labels in range")
    sets, labels = select(sets, kept), labels[kept]
    folds = _folds(labels)
    steps = _Steps(progress, 4 + folds.max() + 1)

    start = foundation.start(sets, labels)
    steps.advance()
    start, wrong = _mended(recipe, sets, labels, start)
    steps.advance()
    lesson = Lesson(recipe, sets, labels, start, ~wrong)
    steps.advance()
    parts = []
    for fold in range(folds.max() + 1):
        parts.append(lesson.test(~wrong & (folds != fold), folds == fold))
        steps.advance()
    tried = np.argsort(folds, kind="stable")[np.count_nonzero(folds < 0) :]
    after, tried = Fits.join(parts)[np.argsort(tried)], np.sort(tried)
    grid = _finished(lesson, labels, wrong, tried, after)
    steps.advance()

    assert grid.calibration is not None
    record = {
        "n_stars": int(np.count_nonzero(lesson.residuals.trust)),
        "n_left_out": int(np.count_nonzero(~kept) + np.count_nonzero(~lesson.usable)),
        "unmatched": "; ".join(unmatched for _, unmatched in read if unmatched),
        "wrong_labels": labels.ids[wrong].tolist(),
        "velocity_zero": start.velocity_zero,
    }
    record |= grid.calibration.record
    return grid.with_calibration(replace(grid.calibration, record=record))


class _Steps:
    """Counts the steps that are done, for whoever watches."""

    def __init__(self, progress: Progress | None, total: int) -> None:
        self.progress, self.done, self.total = progress, -1, int(total)
        self.advance()

    def advance(self) -> None:
        self.done += 1
        if self.progress:
            self.progress(self.done, self.total)


def _folds(labels: Labels) -> Array:
    """Return the fold in which each spectrum is tried, or -1. A star's spectra share theirs."""
    _, first, star = np.unique(labels.stars, return_index=True, return_inverse=True)
    n_folds = min(_FOLDS_OF_FEW if len(first) < _FEW else _FOLDS, len(first))
    if n_folds < _FOLDS:
        raise FauveError(f"the spectra are of only {n_folds} stars; give {FEWEST_STARS} or more")
    folds = (np.random.default_rng(0).permutation(len(first)) % n_folds)[
        np.argsort(np.argsort(first))
    ]
    return np.where(folds[star] < -(-_ENOUGH_TRIED * n_folds // len(labels)), folds[star], -1)


def _mended(
    recipe: Recipe, sets: list[Spectra], labels: Labels, start: Start
) -> tuple[Start, Array]:
    """Return better parameters and shifts, and which stars' spectra contradict their labels."""
    labelled = np.isfinite(labels.values[labels.on_scale]).any(axis=0)
    whole = np.isfinite(labels.values[:, labelled]).all(axis=1)
    trust = labels.on_scale * np.where(whole, 1, _TRUST_IN_GUESSES)
    first = Lesson(recipe, sets, labels, start, trust)
    fits, shifts = recipe.fit(first.grid(labels.on_scale), sets)
    values, errors = placing.on_one_scale(labels, fits)
    wrong = placing.contradicted(
        values, errors, labels.on_scale, first.kinds.of(start.points), fits
    )
    wrong &= np.count_nonzero(labels.on_scale & ~wrong) >= FEWEST_STARS
    points = placing.best_points(values, errors, fits, start.points)
    return start._replace(points=points.clip(*recipe.foundation.bounds), shifts=shifts), wrong


def _finished(lesson: Lesson, labels: Labels, wrong: Array, tried: Array, after: Fits) -> Grid:
    """Return the grid of all the trusted stars, with the floors and the accuracy of those tried."""
    grid, start, kernel = lesson.grid(~wrong), lesson.start, lesson.residuals.kernel
    assert grid.calibration is not None
    first, later = accuracy.pairs_of(labels.stars[tried])
    across = labels.instruments[tried][first] != labels.instruments[tried][later]
    foreign = accuracy.disagreement(after[first[across]], after[later[across]])

    sets = labels.instruments[tried]
    strangest = max(accuracy.strangest(after[sets == k]) for k in np.unique(sets))
    scored = (labels.instruments[tried] == 0) & lesson.usable[tried]
    rows, after = tried[scored], after[scored]
    known, points, right = labels[rows], start.points[rows], ~wrong[rows]
    before = start.before[rows] if start.before else None
    truth = np.where(np.isfinite(known.values).any(axis=0), known.values, points)
    unaided = accuracy.scatter(before.values - truth) if before else points.std(axis=0)
    weights = lesson.kinds.members(points[right])
    calibration = accuracy.with_floors(
        replace(grid.calibration, strangest=strangest), after[right], truth[right], weights, unaided
    )
    places = map(by_spread(kernel).places, (points[right], grid.parameters))
    calibration = accuracy.with_local_errors(calibration, after[right], truth[right], *places)
    calibration = replace(calibration, foreign_floor=foreign)

    velocities = known.velocities
    if not np.isfinite(velocities).any() and before is None:
        velocities = start.velocities[rows]
    truth = np.column_stack([known.values, velocities])
    record = {
        "unlabelled": [
            name for name, s in zip(grid.names, kernel.spread, strict=True) if np.isinf(s)
        ],
        "settings": {"lengths": kernel.lengths.tolist(), "ridge": kernel.ridge},
        "n_shared": int(np.count_nonzero(across)) * (foreign is not None),
        "accuracy": accuracy.summarise(
            grid.names, calibration, grid.layout.nearest(points), truth, before, after
        ),
        "stars": accuracy.sample_of_stars(known.values, before, after),
    }
    return grid.with_calibration(replace(calibration, record=record))
