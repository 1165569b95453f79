"""A calibration's record in words, for the terminal and for reports."""

from collections.abc import Iterator, Mapping
from typing import Any

from fauve.wording import Cells, first_few, number, percent, with_unit

_LISTED = 10


def remarks(record: Mapping[str, Any]) -> Iterator[str]:
    """Yield a sentence on each thing that the user should know."""
    if record["unmatched"]:
        yield f"Not matched: {record['unmatched']}."
    if record["n_left_out"]:
        causes = "no labels, labels outside the grid, or too few pixels"
        yield f"Left out {record['n_left_out']:,} with {causes}."
    if wrong := record["wrong_labels"]:
        listed = first_few(wrong, _LISTED)
        yield f"Left out {len(wrong):,} whose spectra contradict their labels: {listed}."
    for name in record["unlabelled"]:
        if name in record["accuracy"]:
            yield f"The labels of {name} vary little beyond their errors, so only its zero is set."
        else:
            yield f"{name} has no labels, so it gets a weak prior and no calibrated zero point."
    if zero := record.get("velocity_zero"):
        yield f"The zero of velocity is that of {zero}."
    if shared := record.get("n_shared"):
        yield f"The error floor for other instruments is measured from {shared:,} pairs of spectra."


def accuracy_table(record: Mapping[str, Any], units: Mapping[str, str]) -> Cells:
    """Return the cross-validated figures, each after the plain models' if there are any."""
    cells = [["Cross-validated", "scatter", "rms", "coverage"]]
    for name, stages in record["accuracy"].items():
        row = [with_unit(name, {"rv": "km/s", **units})]
        row += [" -> ".join(number(s[key]) for s in stages.values()) for key in ("scatter", "rms")]
        cells.append([*row, " -> ".join(percent(s["coverage"]) for s in stages.values())])
    return cells
