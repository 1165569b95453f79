"""The report on a catalogue. A section is left out where the catalogue has nothing for it."""

import json
from typing import Any

import numpy as np

from fauve.assess.validate import Validation
from fauve.fitting.spectra.credit import in_words
from fauve.fitting.spectra.elements import STATUSES
from fauve.kernels.jit import Array
from fauve.report import plot
from fauve.report.page import Page, Parts, Picture, Section, Table
from fauve.report.plot.canvas import plane
from fauve.report.plot.catalog import MOST_POINTS, element_names, reduced_chi2
from fauve.report.plot.spectra import fitted
from fauve.result import Flag, Result
from fauve.wording import number, percent, with_unit

_LISTED_ROWS = 50
_WORST_ROWS = 10
_FEWEST_FOR_STATISTICS = 20
_EXAMPLE = ("wavelength", "flux", "model", "residuals", "pulls")


def catalog_page(result: Result) -> Page:
    is_kiel = {"teff", "logg"} <= set(result.names)
    sections = {
        "Kiel diagram" if is_kiel else "Overview": _overview(result),
        "Parameters": _parameters(result),
        "Elements": _elements(result),
        "Against the truth": _truth(result),
        "Flags": flag_parts(result),
        "Stacked residuals": _stack(result),
        "Worst fits": _examples(result, worst=True),
        "Typical fits": _examples(result, worst=False),
        "Rows": _rows(result),
        "How it was made": _provenance(result),
    }
    n = len(result)
    headlines = {"fit" if n == 1 else "fits": f"{n:,}"}
    headlines["flagged"] = f"{np.count_nonzero(~result.clean):,}"
    if "snr" in result.columns:
        headlines["median S/N"] = number(_quantiles(result.columns["snr"])[1])
    headlines["median chi-square / dof"] = number(_quantiles(reduced_chi2(result))[1], digits=3)
    summary = f"A catalogue of {', '.join(result.names)}."
    summary = " ".join([summary, *in_words(result.meta.get("grids", {}))])
    if result.meta.get("n_unreadable"):
        summary += f" Files that could not be used: {result.meta['n_unreadable']:,}."
    made = [Section(title, list(parts)) for title, parts in sections.items()]
    return Page("Catalogue", summary, made, headlines)


def _quantiles(values: Array) -> Array:
    finite = values[np.isfinite(values)]
    return np.quantile(finite, [0.16, 0.5, 0.84]) if len(finite) else np.full(3, np.nan)


def _overview(result: Result) -> Parts:
    if len(result.names) < 2 or not np.isfinite(result.values).any():
        return
    x, y = plane(result.names)
    grey = " Flagged rows are grey." if 0 < result.clean.sum() < len(result) else ""
    others = [name for name in result.names if name not in (x, y)]
    if len(result) > MOST_POINTS or not others:
        yield Picture.of(plot.kiel, result, caption=f"{y} against {x}.{grey}")
    if others:
        caption = f"{y} against {x}, coloured by {others[0]}.{grey}"
        yield Picture.of(plot.kiel, result, colour=others[0], caption=caption)
    if "alpha" in others[1:] and len(result) <= MOST_POINTS:
        caption = f"alpha against {others[0]}.{grey}"
        yield Picture.of(plot.kiel, result, others[0], "alpha", caption=caption)


def _parameters(result: Result) -> Parts:
    if len(result) < 2 or not np.isfinite(result.values).any():
        return
    cells = [["", "16%", "median", "84%", "median error"]]
    for name, values, errors in zip(result.names, result.values.T, result.errors.T, strict=True):
        error = _quantiles(errors)[1]
        figures = (number(figure, error) for figure in (*_quantiles(values), error))
        cells.append([with_unit(name, result.units), *figures])
    yield Table(cells)
    if len(result) < _FEWEST_FOR_STATISTICS:
        return
    names = [*result.names, *({"snr"} & set(result.columns)), "chi2/dof"]
    caption = "Clean rows are blue, with flagged ones above them in grey."
    yield Picture.of(plot.distributions, result, names, caption=caption)
    if "snr" in result.columns:
        caption = "The median error against S/N, in a band that holds 68% of the rows."
        yield Picture.of(plot.errors, result, caption=caption)


def _elements(result: Result) -> Parts:
    if not (names := element_names(result)) or not len(result):
        return
    cells = [["share of rows", *STATUSES]]
    for name in names:
        status = result.columns[f"{name}_status"]
        cells.append([name, *(percent(np.mean(status == word)) for word in STATUSES)])
    yield Table(cells)
    if any(np.isfinite(result[name][result.clean]).any() for name in names):
        caption = "The clean rows that measure each element. Grey triangles are upper limits."
        yield Picture.of(plot.abundances, result, caption=caption)


def _truth(result: Result) -> Parts:
    if (validation := Validation(result)).names:
        yield "The catalogue holds true values. " + " ".join(validation.notes())
        yield Table(validation.cells())
        caption = "Fitted against true values. Honest errors put the misses under the red curve."
        yield Picture.of(plot.recovery, validation, caption=caption)


def flag_parts(result: Result) -> Parts:
    """Yield each flag that occurs, in words."""
    counts = {flag: np.count_nonzero(result.flagged(flag)) for flag in Flag}
    cells = [
        [flag.words, str(flag.value), f"{n:,}", percent(n / len(result), 1), flag.advice]
        for flag, n in sorted(counts.items(), key=lambda item: -item[1])
        if n
    ]
    if not cells:
        yield "No row is flagged."
        return
    yield "A row may carry several flags, and its column flags is the sum of their bits."
    yield Table([["flag", "bit", "rows", "share", "what it means"], *cells], words=(0, 4))


def _stack(result: Result) -> Parts:
    if (n := int(np.max(result.attachments.get("stack_count", 0)))) > 1:
        caption = (
            f"The mean of {n:,} spectra drawn at random, at rest and weighted by their S/N. Noise "
            "averages away, so a feature that remains is a fault of the models or the instrument."
        )
        yield Picture.of(plot.stack, result, strips=None, caption=caption)


def _examples(result: Result, worst: bool) -> Parts:
    kept, misfits = result.attachments, np.nan_to_num(reduced_chi2(result), nan=np.inf)
    for i in np.flatnonzero(np.asarray(kept.get("example_worst", [])) == worst):
        row, misses = int(kept["example_row"][i]), np.abs(misfits - kept["example_misfit"][i])
        if row >= len(result) or misses[row] > misses.min():  # The rows have been sorted since.
            row = int(misses.argmin())
        _, (name, *cells, flags) = result.select(row).cells()
        pairs = zip([*result.names, "chi2/dof"], cells, strict=True)
        facts = [f"{head} = {cell}".replace(" ", "\N{NO-BREAK SPACE}") for head, cell in pairs]
        where = f" in {result.source['file'][row]}" if "file" in result.source else ""
        caption = f"{name}{where}: {', '.join(facts)}."
        caption += f" Flagged: {flags}. {Flag(int(result.flags[row])).advice}" if flags else ""
        arrays = {name: kept[f"example_{name}"][i] for name in _EXAMPLE}
        yield Picture.of(fitted, **arrays, height=2.7, strips=None, caption=caption)


def _rows(result: Result) -> Parts:
    rows = np.arange(len(result))
    if len(result) > _LISTED_ROWS:
        rows = rows if result.clean.all() else rows[~result.clean]
        rows = rows[np.argsort(-reduced_chi2(result)[rows], kind="stable")[:_WORST_ROWS]]
        which = "rows" if result.clean.all() else "flagged rows"
        yield f"The {which} with the highest chi-square for each degree of freedom."
    if len(rows):
        heading, *cells = result.select(rows).cells(len(rows))
        if "id" not in result.source:
            cells = [[str(row), *rest] for row, (_, *rest) in zip(rows, cells, strict=True)]
        yield Table([heading, *cells], words=(0, len(heading) - 1))


def _provenance(result: Result) -> Parts:
    meta = dict(result.meta)
    unreadable, grids, cite = (meta.pop(key, None) for key in ("unreadable", "grids", "cite"))
    for digest, grid in (grids or {}).items():
        yield f"{in_words({digest: grid})[0]} Its digest is {digest}. {grid['description']}".strip()
    if cite:
        yield f"Please cite {'; '.join(cite)}."
    nested = {key: meta.pop(key) for key in ("settings", "reading") if key in meta}
    cells = [[key, _setting(value)] for key, value in meta.items() if _is_set(value)]
    for key, settings in nested.items():
        listed = (f"{name} = {_setting(v)}" for name, v in settings.items() if _is_set(v))
        cells.append([key, ", ".join(listed) or "as the files state"])
    if "grid" in meta and not result.attachments:
        yield (
            "This catalogue carries no sample of its spectra. For stacked residuals and examples "
            "of fits, make it with fauve fit or fit_survey, in any format but CSV."
        )
    if cells:
        yield Table([["", "recorded in the catalogue"], *cells], words=(0, 1))
    if unreadable:
        yield Table([["file that could not be used", "cause"], *unreadable], words=(0, 1))


def _is_set(value: Any) -> bool:
    return value is not None and not (isinstance(value, list | tuple | dict) and not value)


def _setting(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
