"""The reports on a validation, a forecast, a grid's check and a calibration."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fauve.assess.forecast import Forecast
from fauve.assess.grid_check import GridCheck
from fauve.assess.validate import Validation
from fauve.grid import Grid
from fauve.kernels.jit import Array
from fauve.learning.record import accuracy_table, remarks
from fauve.report import plot
from fauve.report.catalog import flag_parts
from fauve.report.page import Page, Parts, Picture, Section, Table
from fauve.report.plot.canvas import plane
from fauve.wording import number, percent, with_unit

_LISTED = 10
_MOST_HEADLINES = 6


def validation_page(validation: Validation) -> Page:
    result, names = validation.result, validation.names
    by_noise = validation.simulated and validation.has_floor
    errors = "errors from noise" if by_noise else "errors"
    headlines = {"stars": f"{len(result):,}"}
    for name in names[: _MOST_HEADLINES - 1]:
        row = validation.statistics(name)
        words = f"{name} coverage" + " by noise" * by_noise
        headlines[words] = percent(row.noise_coverage if by_noise else row.coverage)
    caption = f"Fitted against true values. Honest {errors} put the misses under the red curve."
    recovery = Picture.of(plot.recovery, validation, caption=caption)
    caption = "The scatter should lie on the Cramér-Rao bound, and the coverage on the grey line."
    by_snr = [Picture.of(plot.accuracy, validation, caption=caption)]
    caption = f"Bias over the reported error, and the coverage of the {errors}. White is right."
    regions = [Picture.of(plot.accuracy_map, validation, caption=caption)] if names[1:] else []
    sections = [
        Section("All stars", [*validation.notes(), Table(validation.cells()), recovery]),
        Section("By S/N", by_snr),
        Section("By region", regions),
        Section("Flags", list(flag_parts(result))),
        Section("Tables", [Table(validation.cells(name)) for name in names]),
    ]
    return Page("Validation", validation.title, sections, headlines)


def forecast_page(forecast: Forecast) -> Page:
    units = forecast.expected.units
    errors = list(forecast.errors.items())[:_MOST_HEADLINES]
    falling = Picture.of(plot.precision, forecast, caption="The dot is the S/N that was asked for.")
    caption = (
        "Each pixel's share in the measurement, after what the other parameters and the continuum "
        "take from it. The table's bands are gold."
    )
    sections = [
        Section("Precision", [*forecast.notes(), Table(forecast.cells()), falling]),
        Section("Information", [Picture.of(plot.information, forecast, caption=caption)]),
    ]
    headlines = {with_unit(name, units): f"± {number(error)}" for name, error in errors}
    return Page("Forecast", forecast.title(), sections, headlines)


def grid_check_page(check: GridCheck) -> Page:
    headlines = {
        "models": f"{len(check.parameters):,}",
        "holes": f"{len(check.holes):,}",
        "stand out": f"{len(check.outliers):,}",
        "median error of interpolation": f"{number(100 * np.median(check.interpolation_errors))}%",
    }
    sections = {
        "Coverage": _coverage(check),
        "Interpolation": _interpolation(check),
        "Environments": _environments(check),
    }
    made = [Section(title, list(parts)) for title, parts in sections.items()]
    return Page("Grid check", f"A grid in {', '.join(check.names)}.", made, headlines)


def _planes(check: GridCheck) -> list[tuple[str | None, str | None]]:
    """Return the usual view of a grid, and one along other axes if it has them."""
    if len(check.names) < 3:
        return [(None, None)]
    first = plane(check.names)
    others = [name for name in check.names if name not in first]
    return [first, (others[0], others[1]) if others[1:] else (first[0], others[0])]


def _coverage(check: GridCheck) -> Parts:
    yield "Fits in the cells around a hole are flagged." if len(check.holes) else "It has no holes."
    for pair in _planes(check):
        caption = "Each mark stands for the nodes at all values of any other parameters."
        yield Picture.of(plot.grid_coverage, check, *pair, caption=caption)
    yield from _nodes(check, "holes", check.holes, {})


def _interpolation(check: GridCheck) -> Parts:
    yield (
        "Each model is left out in turn, and predicted from the others. The gap is then twice the "
        "grid's step, and the edges are extrapolated, so a fit's error is several times less."
    )
    for pair in _planes(check):
        caption = "The median rms error, over any other parameters."
        yield Picture.of(plot.grid_errors, check, *pair, caption=caption)
    if len(check.outliers):
        yield "These models stand out from their neighbours. Compute them again, or leave them out."
        misses = [percent(error, 1) for error in check.interpolation_errors[check.outliers]]
        yield from _nodes(
            check, "models", check.parameters[check.outliers], {"off by": misses}, None
        )


def _environments(check: GridCheck) -> Parts:
    least, median, most = np.quantile(check.environment_sizes, [0, 0.5, 1])
    yield (
        f"From {least:,.0f} to {most:,.0f} models correlate above {check.threshold:g} with each "
        f"model, and the median is {median:,.0f}."
    )
    if len(sparse := check.sparse):
        yield "These models have too few for kernel regression."
        sizes = {"environment": list(map(str, check.environment_sizes[sparse]))}
        yield from _nodes(check, "models", check.parameters[sparse], sizes)


def _nodes(
    check: GridCheck,
    what: str,
    points: Array,
    more: dict[str, list[str]],
    most: int | None = _LISTED,
) -> Parts:
    if most and len(points) > most:
        yield f"The first {most} of the {len(points):,} {what}:"
    if len(points):
        each = zip(points[:most], *more.values(), strict=False)
        cells = [[*(f"{value:g}" for value in point), *rest] for point, *rest in each]
        yield Table([[*check.names, *more], *cells], words=())


def calibration_page(grid: Grid) -> Page:
    caption = "Each star was fitted with a calibration that it took no part in."
    picture = Picture.of(plot.calibration, grid, caption=caption)
    assert grid.calibration is not None
    record = grid.calibration.record
    headlines = {"reference stars": f"{record['n_stars']:,}"}
    cells = accuracy_table(record, grid.units)
    for name, (shown, scatter, *_) in zip(record["accuracy"], cells[1:], strict=True):
        if name not in record["unlabelled"] and len(headlines) < _MOST_HEADLINES:
            headlines[f"scatter in {shown}"] = scatter
    explained = (
        "An arrow leads from the plain models to the calibrated ones. The scatter is 1.4826 times "
        "the median miss. A floor is added to every error, so that they cover 68% of the labels."
    )
    sections = [
        Section("Accuracy", [explained, Table(cells), picture]),
        Section("Reference stars", list(_references(grid, record))),
    ]
    return Page(
        "Calibration",
        f"Of {len(grid):,} models, on {record['n_stars']:,} reference stars.",
        sections,
        headlines,
    )


def _references(grid: Grid, record: Mapping[str, Any]) -> Parts:
    yield f"{record['n_stars']:,} were used."
    yield from remarks(record)
    caption = "Where reference stars are scarce, fits are flagged and their errors are widened."
    yield Picture.of(plot.references, grid, caption=caption)
