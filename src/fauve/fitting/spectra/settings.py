"""`Settings`: all that a `Fitter` can be told, checked once and then frozen."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np

from fauve.errors import FauveError
from fauve.kernels.jit import Array
from fauve.models.spectrum.settings import ModelSettings
from fauve.projection.kernel import Kernel
from fauve.projection.matisse import Matisse

Named = str | Matisse | Kernel
"""A method or a first guess: its name, or its settings."""

PerStar = float | Array
"""One value for all the spectra, or one for each."""

_LONGEST_LISTED = 16


@dataclass(frozen=True, kw_only=True, eq=False)
class Settings(ModelSettings):
    """The settings that `Fitter` describes."""

    method: Named = "ml"
    start: Named | Sequence[Named] | None = None
    elements: bool | str | Sequence[str] = False
    fixed: Mapping[str, PerStar] | None = None
    bounds: Mapping[str, tuple[PerStar | None, PerStar | None]] | None = None
    priors: Mapping[str, tuple[PerStar, PerStar]] | None = None
    per_star: Any = None
    profile: bool = False
    keep_model: bool = False
    errors: Literal["curvature", "sandwich"] = "curvature"
    optimiser: str = "lm"
    starts: int = 1
    steps: int | None = None
    seed: int = 0
    keep_path: bool = False
    threads: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given = self.elements.split(",") if isinstance(self.elements, str) else self.elements
        object.__setattr__(
            self, "elements", (tuple(given) or False) if np.iterable(given) else given or False
        )
        if self.elements and self.binary:
            raise FauveError("elements are fitted only for single stars; leave out binary")

    @property
    def doubts_width(self) -> bool:
        """Only maximum likelihood and MATISSE, as it is tuned by default, can fit a width."""
        method = self.method
        can = (
            method.is_tuned
            if isinstance(method, Matisse)
            else str(method).lower() in ("ml", "matisse")
        )
        return can and super().doubts_width

    def keywords(self) -> dict[str, Any]:
        """Return the arguments that would make these again."""
        return {field.name: getattr(self, field.name) for field in fields(self)}


def describe(setting: Any) -> Any:
    """Return a setting in values that JSON can hold. A long array becomes its fingerprint."""
    if isinstance(setting, Mapping):
        return {str(name): describe(value) for name, value in setting.items()}
    if isinstance(setting, np.ndarray | np.generic):
        if setting.size > _LONGEST_LISTED:
            text = setting.dtype.kind in "OUS"
            values = "\n".join(map(str, setting.flat)).encode() if text else setting.tobytes()
            return f"{setting.size} values, sha256 {hashlib.sha256(values).hexdigest()[:16]}"
        return describe(np.asarray(setting).tolist())
    if isinstance(setting, list | tuple):
        return [describe(value) for value in setting]
    if isinstance(setting, float) and not np.isfinite(setting):
        return str(setting)
    return setting if isinstance(setting, str | int | float | None) else str(setting)
