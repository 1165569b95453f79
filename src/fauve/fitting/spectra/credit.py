"""What a catalogue records for a paper's sake: the grids that made it, and whom to cite."""

from collections.abc import Iterable, Mapping
from typing import Any

from fauve.grid import Grid
from fauve.version import __version__

_METHODS = {
    "matisse": "Recio-Blanco, Bijaoui & de Laverny (2006), for MATISSE",
    "mcmc": "Foreman-Mackey et al. (2013), for emcee",
}


def describe_grids(grids: Iterable[Grid]) -> dict[str, dict[str, Any]]:
    """Return each grid's name, description and calibration, under its digest."""
    return {
        grid.digest: {
            "name": grid.name,
            "description": grid.description,
            "calibration": grid.calibration and {"n_stars": grid.calibration.record.get("n_stars")},
        }
        for grid in grids
    }


def citations(settings: Mapping[str, Any]) -> list[str]:
    """Return whom to cite, given the settings as a catalogue records them."""
    used = " ".join(str(settings[name]) for name in ("method", "start", "optimiser")).lower()
    return [
        f"fauve {__version__}, as its CITATION.cff says",
        *(work for method, work in _METHODS.items() if method in used),
        "the works that each grid's description names",
    ]


def in_words(grids: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """Say of each of `describe_grids` whether it was calibrated."""
    sentences = []
    for digest, grid in grids.items():
        state = "not calibrated, so the errors do not allow for faults of its models"
        if calibration := grid["calibration"]:
            n_stars = calibration["n_stars"]
            state = f"calibrated on {n_stars:,} reference stars" if n_stars else "calibrated"
        sentences.append(f"The grid {grid['name'] or digest} is {state}.")
    return sentences
