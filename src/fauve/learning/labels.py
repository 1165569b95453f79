"""What is known of the reference stars, from the user's tables."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import numpy as np

from fauve.errors import FauveError
from fauve.formats import match_rows
from fauve.formats.tables import Columns
from fauve.kernels.jit import Array
from fauve.spectra import Spectra

FEWEST_STARS = 10

# Columns that describe the observation, and so are not trained on unless they are asked for.
_NOT_LABELS = re.compile(
    r"(rv|snr|literature)(_.*)?|ra|dec|star|plate|fib(er|re)(_?id)?|[lm]*jd|flags?|chi2|dof"
)


@dataclass(frozen=True, eq=False)
class Labels:
    """What is known of n spectra. NaN stands for unknown.

    Attributes:
        values: (n, d).
        errors: (n, d).
        velocities: (n,) km/s.
        ids: (n,) of the spectra.
        stars: (n,) names that all the spectra of one star share.
        instruments: (n,) which set of spectra each is from, counted from 0.
        on_scale: (n,) true where the values are on the scale of the first set's.
    """

    values: Array
    errors: Array
    velocities: Array
    ids: Array
    stars: Array
    instruments: Array
    on_scale: Array

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Array) -> Labels:
        return Labels(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def join(cls, sets: Sequence[Labels]) -> Labels:
        """Join the sets. A star that is also in the first takes its labels from there."""
        joined = cls(*(np.concatenate([getattr(s, f.name) for s in sets]) for f in fields(cls)))
        first = {star: row for row, star in enumerate(sets[0].stars)}
        own = np.arange(len(joined))
        rows = np.array([first.get(star, row) for row, star in enumerate(joined.stars)])
        rows = np.where(joined.on_scale, own, rows)
        shared = joined[rows]
        return replace(joined, values=shared.values, errors=shared.errors, on_scale=shared.on_scale)

    @property
    def informative(self) -> Array:
        """(d,) true for the parameters whose labels tell the stars apart."""
        known = np.isfinite(self.values) & self.on_scale[:, None]
        informative = known.sum(axis=0) >= FEWEST_STARS
        for j in np.flatnonzero(informative):
            errors = np.nan_to_num(self.errors[known[:, j], j])
            informative[j] = np.var(self.values[known[:, j], j]) > 2 * np.median(errors) ** 2
        return informative


def labelled_inside(values: Array, bounds: Array) -> Array:
    """Tell which stars have some of their (n, d) labels, and none beyond (2, d) bounds."""
    outside = (values < bounds[0]) | (values > bounds[1])
    return np.isfinite(values).any(axis=1) & ~outside.any(axis=1)


def label_names(table: Columns) -> tuple[str, ...]:
    """Return the columns of numbers, except errors and those that describe the observation."""
    others = {table.id_column, table.file_column, *(table.find(name, "error") for name in table)}
    names = tuple(
        name
        for name, column in table.items()
        if column.dtype.kind in "fiu" and name not in others and not _NOT_LABELS.fullmatch(name)
    )
    if not names:
        raise FauveError(f"{table.source} has no labels; give columns of numbers, such as teff")
    return names


def read_labels(
    table: Columns, names: Sequence[str], spectra: Spectra, instrument: int = 0
) -> tuple[Labels, str]:
    """Return the labels in the order of the spectra, and a line on any that did not match."""
    n = len(spectra)
    if not any(map(table.find, names)):
        raise FauveError(f"{table.source} labels none of {', '.join(names)}; name its columns so")
    rows, unmatched = _match(table, spectra)

    def numbers(name: str, role: str = "value") -> Array:
        if (column := table.find(name, role)) is None:
            return np.full(n, np.nan)
        found = np.append(table.numbers(column), np.nan)[rows]
        return np.where(np.isfinite(found), found, np.nan)

    ids = np.arange(n).astype(str) if spectra.ids is None else spectra.ids
    stars = np.append(table["star"].astype(str), "")[rows] if "star" in table else np.full(n, "")
    labels = Labels(
        values=np.column_stack([numbers(name) for name in names]),
        errors=np.column_stack([np.abs(numbers(name, "error")) for name in names]),
        velocities=numbers("rv"),
        ids=ids,
        stars=np.where(
            np.isin(stars, ("", "nan")), [f"{instrument}/{row}" for row in range(n)], stars
        ),
        instruments=np.full(n, instrument),
        on_scale=np.full(n, instrument == 0),
    )
    return labels, unmatched


def _match(table: Columns, spectra: Spectra) -> tuple[Array, str]:
    """Return each spectrum's row, or -1, and a line on any that have none."""
    by_id = table.id_column and spectra.ids is not None
    if by_id or (table.file_column and "file" in spectra.columns):
        match = match_rows(table, spectra)
        return match.rows, match.report()
    if (n_rows := len(next(iter(table.values())))) != len(spectra):
        raise FauveError(
            f"{table.source} has {n_rows} rows for {len(spectra)} spectra; give one each, or ids"
        )
    return np.arange(n_rows), ""


def require_enough(stars: Array, condition: str) -> None:
    """Refuse to go on unless enough of the (n,) `stars` are true."""
    if (count := np.count_nonzero(stars)) < FEWEST_STARS:
        raise FauveError(f"only {count} reference stars {condition}; give {FEWEST_STARS} or more")
