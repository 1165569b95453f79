"""Make `Responses` from models that differ in one element at a time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fauve.errors import FauveError
from fauve.grid.grid import Grid
from fauve.grid.responses import (
    MICROTURBULENCE,
    Responses,
    band_edges,
    band_means,
    bend,
    compressed,
    symbol,
)
from fauve.kernels.jit import Array
from fauve.spectra.wavelengths import as_floats, check_medium, in_angstrom, line_width

_NEEDED = ("wavelength", "names", "parameters", "base", "elements", "steps", "difference")


def from_differences(arrays: Mapping[str, Any]) -> Responses:
    """Convert the arrays that `add_responses` describes."""
    if absent := [key for key in _NEEDED if key not in arrays]:
        raise FauveError(f"there is no array {absent[0]!r}; responses need {', '.join(_NEEDED)}")
    names = np.atleast_1d(arrays["names"]).astype(str).tolist()
    elements = list(map(symbol, np.atleast_1d(arrays["elements"]).astype(str).tolist()))
    wavelength = in_angstrom(arrays["wavelength"])
    nodes, base, steps, difference = _checked(arrays, len(names), len(elements), wavelength)
    for element in elements:
        if elements.count(element) > 1 or not (element == MICROTURBULENCE or element.istitle()):
            raise FauveError(
                f"elements has {element!r}; give symbols such as Mg, or vmic, once each"
            )

    def terms() -> Iterator[Array]:
        for j in range(len(elements)):
            design = np.column_stack([steps[j], bend(steps[j][:, None], [elements[j]])[0]])
            design[:, 1] *= np.count_nonzero(np.unique(steps[j])) > 1
            yield np.linalg.pinv(design).astype("f4") @ difference[:, j].astype("f4")

    reach = np.abs(steps).max(axis=1, initial=0)
    if not (len(reach) and reach.all()):
        raise FauveError("each element needs a step that is not 0; check steps")
    axes = _independent(names, nodes)
    width = line_width(wavelength, arrays.get("resolution"), arrays.get("fwhm"))
    return Responses(
        tuple(elements),
        tuple(names[i] for i in axes),
        check_medium(None if arrays.get("medium") is None else str(arrays["medium"])),
        nodes[:, axes],
        nodes[:, names.index("alpha")] if "alpha" in names else np.zeros(len(nodes)),
        wavelength,
        np.nan_to_num(width).astype(np.float32),
        *compressed(terms(), reach),
        reach,
        band_means(base, wavelength, band_edges(wavelength)).astype(np.float32),
    )


def _checked(arrays: Mapping[str, Any], d: int, e: int, wavelength: Array) -> list[Array]:
    found = {key: as_floats(arrays[key], key) for key in ("parameters", "base", "steps")}
    found["difference"] = np.asarray(arrays["difference"])
    k, s, p = len(np.atleast_1d(found["base"])), found["steps"].size // max(e, 1), wavelength.size
    for (key, array), shape in zip(
        found.items(), [(k, d), (k, p), (e, s), (k, e, s, p)], strict=True
    ):
        if array.shape != shape:
            raise FauveError(f"{key} has shape {array.shape}; the other arrays need {shape}")
        if array.dtype.kind not in "fiu" or not np.isfinite(array).all():
            raise FauveError(f"{key} is not all finite numbers; drop those nodes or pixels")
    if wavelength.ndim != 1 or p < 2 or not (np.diff(wavelength, prepend=0) > 0).all():
        raise FauveError("the responses' wavelengths must be positive and rising; sort them")
    if not 1 < len(np.unique(found["parameters"], axis=0)) == k:
        raise FauveError("responses need two or more nodes, all different; check parameters")
    return list(found.values())


def _independent(names: Sequence[str], nodes: Array) -> list[int]:
    """Return the labels that vary, less any [alpha/Fe] that only follows the others."""
    axes = np.flatnonzero(np.ptp(nodes, axis=0)).tolist()
    others = [i for i in axes if names[i] != "alpha"]
    return others if others and len(np.unique(nodes[:, others], axis=0)) == len(nodes) else axes


def from_models(models: Grid) -> Responses:
    """Convert models that have parameters such as `mg_fe`, and move one of them at a time."""
    moved = np.array([name.endswith("_fe") or name == MICROTURBULENCE for name in models.names])
    if models.wavelength is None or not moved.any() or moved.all():
        raise FauveError(
            f"the models vary in {', '.join(models.names)}; responses need wavelengths, labels "
            "such as teff, and abundances named as mg_fe is"
        )
    names, elements = np.array(models.names)[~moved], np.array(models.names)[moved]
    nodes, node_of = np.unique(models.parameters[:, ~moved], axis=0, return_inverse=True)
    bases, table = [], {}
    for node in range(len(nodes)):
        rows = np.flatnonzero(node_of == node)
        values = models.parameters[rows][:, moved]
        apart = np.abs(values - np.median(values, axis=0)) + 1e-6 * np.abs(values)
        bases.append(rows[middle := apart.sum(axis=1).argmin()])
        for row, offsets in zip(rows, (values - values[middle]).round(6), strict=True):
            if len(changed := np.flatnonzero(offsets)) == 1:
                table[node, changed[0], offsets[changed[0]]] = row
    own = [sorted({step for _, i, step in table if i == j}) or [0.0] for j in range(len(elements))]
    steps = np.array([np.resize(some, max(map(len, own))) for some in own])
    base = models.factors.expand(np.array(bases))
    difference = np.empty((len(nodes), *steps.shape, models.n_pixels), np.float32)
    for node, j, s in np.ndindex(difference.shape[:3]):
        if (key := (node, j, steps[j, s])) not in table:
            where = ", ".join(f"{n}={v:g}" for n, v in zip(names, nodes[node], strict=True))
            raise FauveError(
                f"no model at {where} moves only {elements[j]}, by {steps[j, s]:g}; "
                "give every node the same steps"
            )
        difference[node, j, s] = models.factors.expand(np.array([table[key]]))[0] - base[node]
    pixels = {key: getattr(models, key) for key in ("wavelength", "medium", "resolution", "fwhm")}
    found = names, nodes, base, elements, steps, difference
    return from_differences(pixels | dict(zip(_NEEDED[1:], found, strict=True)))
