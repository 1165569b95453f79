"""Compare fitted velocities with a pipeline's, and with those of a star's other exposures."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from fauve.catalog.heading import Heading, Rows, as_rows
from fauve.kernels.jit import Array
from fauve.result import Flag, Result
from fauve.spectra.spectra import AT_REST

# Zero points differ by some hundreds of m/s, however small the errors are.
_DISAGREEING_SIGMAS, _DISAGREEING_SPEED = 5, 1.0

# Binaries still count, since their changing velocity is what is sought.
_UNSOUND = int(
    Flag.NOT_CONVERGED | Flag.POOR_FIT | Flag.TOO_FEW_PIXELS | Flag.SECOND_SOLUTION | Flag.REJECTED
)
_VARIABILITY = {"n_exposures": "i4", "rv_scatter": "f8", "rv_chi2": "f8"}


def disagreements(result: Result) -> Counter[str]:
    """Return a note for the summary, with the number of clean rows that it is about."""
    if "rv_pipeline" not in result.source or "rv" not in result.names:
        return Counter()
    ours, theirs = result.names.index("rv"), result.source
    error = np.hypot(result.errors[:, ours], np.nan_to_num(theirs.get("rv_pipeline_error", 0)))
    least = np.maximum(_DISAGREEING_SIGMAS * error, _DISAGREEING_SPEED)
    differ = np.abs(result.values[:, ours] - theirs["rv_pipeline"]) > least
    note = (
        f"had no flag, yet rv is over {_DISAGREEING_SIGMAS} sigma from the pipeline's rv_pipeline"
    )
    return +Counter({note: int(np.sum(differ & result.clean & (theirs.get(AT_REST, 0) != 1)))})


def with_variability(
    heading: Heading, read: Callable[[], Iterable[Rows]]
) -> tuple[Heading, Iterable[Rows]]:
    """Add each star's statistics to its rows, if they are exposures. That takes two `read`s."""
    if not heading.meta["reading"].get("exposures") or "rv" not in heading.dtypes:
        return heading, read()
    *names, flags = (name for name in heading.dtypes if name not in _VARIABILITY)
    dtypes = {name: heading.dtypes[name] for name in names}
    dtypes |= {name: np.dtype(code) for name, code in _VARIABILITY.items()}
    dtypes[flags] = heading.dtypes[flags]
    heading = replace(heading, dtypes=dtypes, units={**heading.units, "rv_scatter": "km / s"})
    star, statistics = _statistics(heading, read())

    def chunks() -> Iterator[Rows]:
        first = 0
        for rows in map(heading.conform, read()):
            stars = star[first : (first := first + len(rows))]
            added = as_rows({name: values[stars] for name, values in statistics.items()})
            for name in statistics:
                rows = rows.set_column(rows.schema.get_field_index(name), name, added[name])
            yield rows

    return heading, chunks()


def _statistics(heading: Heading, chunks: Iterable[Rows]) -> tuple[Array, dict[str, Array]]:
    """Return the number of each row's star, and the columns of `_VARIABILITY` for each star."""
    import pyarrow as pa
    import pyarrow.compute as pc

    needed = [name for name in ("id", "rv", "rv_error", "flags", AT_REST) if name in heading.dtypes]
    tables = [heading.conform(rows).select(needed) for rows in chunks]
    rows = pa.concat_tables(tables or [heading.schema().empty_table()])
    ids = rows["id"].cast(pa.large_string())
    star = pc.index_in(ids, distinct := ids.unique()).to_numpy()
    rv, error, flags = (rows[name].to_numpy() for name in ("rv", "rv_error", "flags"))
    sound = (flags & _UNSOUND == 0) & (error > 0) & np.isfinite(rv + error)
    sound &= pc.not_equal(ids, "").to_numpy()
    if AT_REST in needed:
        sound &= rows[AT_REST].to_numpy() != 1
    rv, weight, whose = rv[sound], error[sound] ** -2.0, star[sound]

    def total(values: Array | None) -> Array:
        return np.bincount(whose, values, len(distinct))

    n = total(None)
    dof = np.where(n > 1, n - 1, np.nan)
    squares = (rv - total(weight * rv)[whose] / total(weight)[whose]) ** 2
    found = n.astype(np.int32), np.sqrt(total(squares) / dof), total(weight * squares) / dof
    return star, dict(zip(_VARIABILITY, found, strict=True))
