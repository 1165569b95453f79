"""Models at given parameters, as an instrument would see them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.fitting.spectra.best_fit import best_fit
from fauve.kernels.jit import Array
from fauve.kernels.parallel import split
from fauve.likelihood.model import Constraints
from fauve.models.spectrum.elements import ElementProblem, free_elements
from fauve.models.spectrum.preparing.unstated import fill_unstated
from fauve.models.spectrum.problem import Problem
from fauve.models.spectrum.problems import Problems
from fauve.models.spectrum.settings import BROADENINGS, VELOCITIES, ModelSettings
from fauve.models.spectrum.terms.indices import EMISSION_NAMES
from fauve.result import Result
from fauve.spectra import Spectra
from fauve.spectra.wavelengths import doppler

_BLOCK_PIXELS = 1 << 20


def predict(problems: Problems, fitted: ModelSettings, points: Any, like: Spectra) -> Array:
    """Return (n, pixels) models on the pixels of `like`, which holds one spectrum or n."""
    if isinstance(points, Result):
        points = dict(zip(points.names, points.values.T, strict=True))
    named = {name: points[name] for name in points.keys()} if hasattr(points, "keys") else {}  # noqa: SIM118
    grid, settings = problems.grid, _settings_for(named, fitted)
    labels = problems.emulator(like.medium).labels
    extras = [
        parameter.name for parameter in settings.reported(labels, len(like.arms))[len(labels) :]
    ]
    if settings.emission or settings.binary:
        named = {"rv": 0.0} | named
    if missing := [name for name in extras if name not in named]:
        raise FauveError(f"there is no value for {missing[0]}; give {', '.join(extras)}")
    columns = np.broadcast_arrays(*grid.check_points(points).T, *(named[name] for name in extras))
    values = np.column_stack(columns).astype(float)
    if not np.isfinite(values).all():
        raise FauveError(f"{', '.join(extras)} must be finite; drop the rows that are not")
    if len(like) not in (1, len(values)) and np.ndim(like.wavelength) == 2:
        raise FauveError("the spectra differ in their wavelengths; give one, or one for each point")
    like = fill_unstated(like if len(like) == len(values) else like[:1], grid)
    emulator = problems.emulator(like.medium)
    like = replace(like, error=1.0, mask=None, error_known=None, correlation=None)

    models = np.full((len(values), like.n_pixels), np.nan)
    for block in split(len(values), max(_BLOCK_PIXELS // like.n_pixels, 1), 1):
        spectra = like[np.arange(block.start, block.stop) % len(like)]
        for rows, problem in problems.of(
            spectra, emulator.sharpest, settings, Constraints.none(*values[block].shape)
        ):
            parameters = np.zeros((len(rows), problem.size))
            parameters[:, : problem.n_reported] = problem.table.to_fitted(values[block][rows])
            for name in set(EMISSION_NAMES).intersection(named):
                if name in problem.table:
                    parameters[:, problem.table[name]] = np.broadcast_to(named[name], len(values))[
                        block
                    ][rows]
            problem.place(parameters)
            if any(name.endswith("_fe") for name in named.keys() - set(grid.names)):
                problem, parameters = _with_ratios(
                    problem, parameters, named, len(values), block.start + rows
                )
            models[block][rows] = best_fit(problem, parameters, ["model"])["model"]
    return models


def _with_ratios(
    plain: Problem, parameters: Array, named: Mapping[str, Any], n: int, rows: Array
) -> tuple[Problem, Array]:
    """Give some of n rows the ratios to iron that are named. NaN leaves an element as it was."""
    if not free_elements(plain.grid):
        raise FauveError("the grid has no responses to elements; leave out the ratios to iron")
    problem = ElementProblem(plain)
    parameters = problem.start(parameters)
    for name in named.keys() & problem.table.names[problem.ratios]:
        values = np.broadcast_to(np.asarray(named[name], float), n)[rows]
        np.copyto(parameters[:, problem.table[name]], values, where=np.isfinite(values))
    return problem, parameters


def _settings_for(points: Mapping[str, Any], fitted: ModelSettings) -> ModelSettings:
    """Return settings that have just the velocities, broadenings and terms that the points name."""
    speeds = [
        np.ravel(v)
        for name, v in points.items()
        if name in ("rv", "rv_b") or name.removeprefix("rv_").isdigit()
    ]
    glows = any(name in points for name in EMISSION_NAMES)
    ends = np.concatenate([fitted.velocities or VELOCITIES, *speeds])
    ends = ends[np.isfinite(ends)]
    for name, (low, high) in ((p.name, p.bounds) for p in BROADENINGS if p.name in points):
        if np.min(points[name]) < low or np.max(points[name]) > high:
            raise FauveError(f"{name} is out of range; give {low:g} to {high:g} km/s")
    return ModelSettings(
        continuum=None,
        rv=(ends.min(), ends.max()) if speeds or glows or "light_ratio" in points else False,
        rv_per_arm="rv_1" in points,
        vsini="vsini" in points,
        broadening="broadening" in points,
        emission=glows,
        binary="light_ratio" in points,
        robust=False,
        terms=[t for t in fitted.terms if t.moves and all(p.name in points for p in t.parameters)],
    )


def observed_shifts(spectra: Spectra, result: Result) -> Array:
    """Return the (n, arms) shifts in ln(wavelength) from the rest frame to the observed one."""
    found = dict(zip(result.names, result.values.T, strict=True))
    shared = found.get("rv", np.zeros(len(result)))
    velocities = np.column_stack(
        [found.get(f"rv_{i + 1}", shared) for i in range(len(spectra.arms))]
    )
    return doppler(velocities) - doppler(0 if spectra.barycentric is None else spectra.barycentric)
