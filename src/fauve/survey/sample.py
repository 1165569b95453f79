"""The few spectra that a run keeps for its report: the worst flagged fits, and a fair draw.

Whether a spectrum is kept follows from its own fit, so the order of the work does not matter.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fauve.kernels.jit import Array
from fauve.result import Result
from fauve.spectra import Spectra

N_DRAWN, N_WORST = 128, 6

CANDIDATE = np.dtype(
    [("task", "i8"), ("row", "i8"), ("random", "f8"), ("misfit", "f8"), ("flagged", "?")]
)
"""Where a spectrum is, its random number, its reduced chi-square, and whether it has a flag."""

_ARRAYS = [field.name for field in fields(Spectra) if field.name not in ("columns", "notes")]


class Cutoff(NamedTuple):
    """What a spectrum must reach to have a chance of being kept."""

    random: float = np.inf
    misfit: float = -np.inf

    @staticmethod
    def set_by(candidates: Array) -> Cutoff:
        numbers, misfits = candidates["random"], -candidates["misfit"][candidates["flagged"]]
        return Cutoff(_nth_least(numbers, N_DRAWN), -_nth_least(misfits, N_WORST))

    def passed(self, candidates: Array) -> Array:
        is_bad = candidates["flagged"] & (candidates["misfit"] >= self.misfit)
        return is_bad | (candidates["random"] <= self.random)


@dataclass(frozen=True)
class Sample:
    """Blocks of spectra, each with its array of `CANDIDATE`."""

    blocks: tuple[tuple[Array, Spectra], ...] = ()

    @staticmethod
    def of(spectra: Spectra, result: Result, task: int, rows: Array, cutoff: Cutoff) -> Sample:
        """Return those of a task's `rows` that pass the cutoff."""
        fitted = np.flatnonzero(np.isfinite(result.chi2) & (result.dof > 0))
        candidates = np.empty(len(fitted), CANDIDATE)
        candidates["task"], candidates["row"] = task, rows[fitted]
        candidates["random"] = _random_numbers(
            result.chi2[fitted], spectra.columns["index"][fitted]
        )
        candidates["misfit"] = result.chi2[fitted] / result.dof[fitted]
        candidates["flagged"] = ~result.clean[fitted]
        kept = np.flatnonzero(cutoff.passed(candidates))
        kept = kept[_best(candidates[kept], N_DRAWN)]
        return Sample(((candidates[kept], spectra[fitted[kept]]),) if len(kept) else ())

    @cached_property
    def candidates(self) -> Array:
        # Far faster than `concatenate`, which compares the fields of every block.
        return np.frombuffer(
            b"".join(candidates.tobytes() for candidates, _ in self.blocks), CANDIDATE
        )

    @property
    def cutoff(self) -> Cutoff:
        return Cutoff.set_by(self.candidates)

    def __add__(self, other: Sample) -> Sample:
        return Sample(self.blocks + other.blocks).best() if other.blocks else self

    def best(self, n_drawn: int = N_DRAWN) -> Sample:
        """Return the worst fits, and the spectra with the lowest random numbers."""
        return self.where(_best(self.candidates, n_drawn))

    def where(self, kept: Array) -> Sample:
        """Return the spectra for which `kept`, in the order of `candidates`, is true."""
        masks = np.split(kept, np.cumsum([len(candidates) for candidates, _ in self.blocks]))
        return Sample(
            tuple(
                (candidates, spectra) if mask.all() else (candidates[mask], spectra[mask])
                for (candidates, spectra), mask in zip(self.blocks, masks, strict=False)
                if mask.any()
            )
        )

    def to_arrays(self) -> dict[str, Array]:
        """Return plain arrays, to be stored without pickling."""
        arrays: dict[str, Array] = {}
        for i, (candidates, spectra) in enumerate(self.blocks):
            own = {name: getattr(spectra, name) for name in _ARRAYS} | {"candidates": candidates}
            if np.ndim(spectra.instrument):
                own["instrument"] = [name or "" for name in spectra.instrument]
            own |= {f"columns/{name}": column for name, column in spectra.columns.items()}
            arrays |= {f"{i}/{name}": np.asarray(a) for name, a in own.items() if a is not None}
        return arrays

    @staticmethod
    def from_arrays(arrays: Mapping[str, Array]) -> Sample:
        """Undo `to_arrays`."""
        blocks: dict[str, dict[str, Any]] = {}
        for key, array in arrays.items():
            block, name, *column = key.split("/", 2)
            own = blocks.setdefault(block, {"columns": {}})
            if column:
                own["columns"][column[0]] = array
            elif name == "instrument" and array.ndim:
                own[name] = np.array([text or None for text in array.tolist()], object)
            else:
                own[name] = array.item() if name in ("medium", "instrument") else array
        return Sample(tuple((own.pop("candidates"), Spectra(**own)) for own in blocks.values()))


def _random_numbers(chi2: Array, index: Array) -> Array:
    """Return numbers as good as random, by mixing the bits of each fit as SplitMix64 does."""
    bits = chi2.astype(np.float64).view(np.uint64) + index.astype(np.uint64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits / 2.0**64


def _nth_least(values: Array, n: int) -> float:
    return float(np.partition(values, n - 1)[n - 1]) if len(values) >= n else np.inf


def lowest(candidates: Array, key: Array, n: int) -> Array:
    """Return the places of the n lowest keys. The earlier in the inputs wins a tie."""
    return np.lexsort((candidates["row"], candidates["task"], key))[:n]


def worst_of(candidates: Array) -> Array:
    """Return the places of the flagged fits that have the highest reduced chi-square."""
    flagged = np.flatnonzero(candidates["flagged"])
    return flagged[lowest(candidates[flagged], -candidates["misfit"][flagged], N_WORST)]


def _best(candidates: Array, n_drawn: int) -> Array:
    kept = np.zeros(len(candidates), bool)
    kept[lowest(candidates, candidates["random"], n_drawn)] = True
    kept[worst_of(candidates)] = True
    return kept
