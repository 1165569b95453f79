"""Merge a run's parts into its catalogue, and into the side file of models."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce
from itertools import accumulate
from pathlib import Path
from typing import Any

from fauve.catalog import atomic_output, write_chunks
from fauve.catalog.heading import Heading, Rows
from fauve.errors import FileError
from fauve.fitting.spectra.fitter import Fitter
from fauve.result import Result
from fauve.survey.attachments import attachments
from fauve.survey.part import Part, array_shapes
from fauve.survey.prefetch import prefetched
from fauve.survey.sample import Sample
from fauve.survey.side_file import is_sole_owner, side_file, write_arrays
from fauve.survey.velocities import with_variability

FAILURES_RECORDED = 100


def describe(
    fitter: Fitter,
    parts: Sequence[Part],
    sample: Sample,
    identity: Mapping[str, Any],
    failures: Sequence[FileError],
) -> Heading:
    """Return the heading of the whole catalogue."""
    heading = reduce(Heading.joined, (part.heading for part in parts))
    meta = {"parameters": heading.meta["parameters"], **identity, "n_unreadable": len(failures)}
    meta["grids"] = heading.meta["grids"]
    meta["unreadable"] = [[f.path, f.cause] for f in failures[:FAILURES_RECORDED]]
    *firsts, n_rows = accumulate(map(len, parts), initial=0)
    meta["n_rows"] = n_rows
    first_rows = {part.task: first - part.first for part, first in zip(parts, firsts, strict=True)}
    return replace(heading, meta=meta, attachments=attachments(fitter, sample, first_rows, n_rows))


def gather(heading: Heading, parts: Sequence[Part]) -> Result:
    """Return parts that are in memory as one result."""
    whole = Part.joined(parts)
    result = Result.from_catalog(*with_variability(heading, lambda: [whole.rows]))
    return replace(result, arrays=whole.arrays)


def _rows(parts: Sequence[Part]) -> Iterator[Rows]:
    return (rows for part in parts for rows in part.chunks())


def write(
    output: Path, heading: Heading, parts: Sequence[Part], overwrite: bool, scratch: Path | None
) -> None:
    """Write the side file, if there are arrays for it, and then the catalogue."""
    # The models of a catalogue that is replaced would pass for those of the new one.
    outdated = not array_shapes(parts) and is_sole_owner(output)
    heading, chunks = with_variability(heading, lambda: _rows(parts))
    with ExitStack() as stack:
        if array_shapes(parts):
            side = atomic_output(side_file(output), overwrite=overwrite, scratch=scratch)
            write_arrays(stack.enter_context(side), heading, parts)
        chunks = prefetched(chunks) if scratch else chunks
        write_chunks(output, heading, chunks, overwrite=overwrite, scratch=scratch)
    if outdated:
        side_file(output).unlink(missing_ok=True)
