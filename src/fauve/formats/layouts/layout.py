"""`Layout`: how one pipeline stores its spectra."""

import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fauve.formats.contents import Contents
from fauve.formats.sheet import Sheet

# Km/s. A pipeline's velocity beyond this marks a failure, or a galaxy.
_FASTEST_STAR = 5000.0


def pipelines_velocity(velocity: Any, error: Any) -> dict[str, Any]:
    """Return the catalogue's columns, with NaN for what cannot be a star's km/s."""
    known = abs(velocity) < _FASTEST_STAR
    return {
        "rv_pipeline": np.where(known, velocity, np.nan),
        "rv_pipeline_error": np.where(known & (error > 0) & (error < _FASTEST_STAR), error, np.nan),
    }


@dataclass(frozen=True)
class Layout:
    """How to recognise a kind of file, and what such files leave unsaid. A file's own word wins.

    Attributes:
        instrument: whose spectra these are, or None for a pipeline that serves several.
        keys: header keys, each with a regular expression for the start of its value in upper case.
        holds: the columns or images that must be there.
        when: a further test, where those two cannot tell.
        columns: for each role that the usual names do not settle, its addresses in order of
            preference, as for `--column`; or a function that computes it from the sheet.
        arms: what stands for "{arm}" in those addresses, in turn.
        tables: whether the file's "first" such table is the spectrum, "each" is one, or those with
            one id are "arms".
        frame: as in SPECSYS. "TOPOCENT" wants a barycentric correction, and "SOURCE" is at rest.
        resolution: the resolving power, or a header key with the power for each of its values.
        mask_bits: the bits of the mask that reject a pixel. By default all do.
        id_keys: the header keys that may name the star.
        integer_id: the survey's own name for the id, if that is one of `INTEGER_IDS`.
        velocity: the header keys or columns with the pipeline's velocity and its error, and the
            km/s in their unit.
        finish: changes the `Contents` in ways that none of the above can say.
        split: changes them further when single exposures are asked for.
    """

    name: str
    instrument: str | None = None
    _: KW_ONLY
    keys: Mapping[str, str] = field(default_factory=dict)
    holds: str = ""
    when: Callable[[Sheet], bool] = lambda sheet: True
    columns: Mapping[str, str | Callable[[Sheet], Any]] = field(default_factory=dict)
    arms: tuple[str, ...] = ("",)
    tables: Literal["first", "each", "arms"] = "first"
    unit: str | None = None
    medium: str | None = None
    frame: Literal["BARYCENT", "HELIOCEN", "TOPOCENT", "SOURCE"] | None = None
    resolution: float | tuple[str, Mapping[str, float]] | None = None
    mask_bits: int | None = None
    id_keys: tuple[str, ...] = ()
    integer_id: str = ""
    velocity: tuple[str, str, float] | None = None
    finish: Callable[[Contents, Sheet], None] = lambda contents, sheet: None
    split: Callable[[Contents, Sheet], None] = lambda contents, sheet: None

    @cached_property
    def clue(self) -> str:
        """A key or a name without which a sheet cannot have this layout, or "" if none is sure."""
        return next((n.lower() for n in (*self.keys, *self.holds.split())), "").partition(":")[0]

    def recognises(self, sheet: Sheet) -> bool:
        for key, start in self.keys.items():
            if not ((value := sheet.fact(key)) and re.match(start, value)):
                return False
        for address in self.holds.split():
            if not sheet.locate(address):
                return False
        return self.when(sheet)

    def resolving_power(self, sheet: Sheet) -> float | None:
        if isinstance(self.resolution, tuple):
            return self.resolution[1].get(sheet.fact(self.resolution[0]))
        return self.resolution


UNKNOWN = Layout("none known; read by the usual names", tables="each")
