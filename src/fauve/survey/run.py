"""`fit_survey`: any number of files in, one catalogue out."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from fauve.catalog import check_catalog
from fauve.errors import FauveError, FileError, NoOverlapError
from fauve.fitting.spectra.fitter import Fitter
from fauve.formats import ReadOptions
from fauve.formats.sources import Source
from fauve.grid import Grid
from fauve.kernels.parallel import one_blas_thread
from fauve.result import Flag, Result
from fauve.survey import outputs, workers
from fauve.survey.identity import check_unchanged, identify, list_inputs, was_just_written
from fauve.survey.job import Job, Order, unfitted_rows
from fauve.survey.journal import Journal, check_version, folder_of, open_journal
from fauve.survey.part import Part
from fauve.survey.plan import Task, is_small, plan
from fauve.survey.side_file import check_side_file
from fauve.wording import first_few

Progress: TypeAlias = Callable[[int, int | None], None]


@dataclass(frozen=True, kw_only=True)
class Summary:
    """What a run did.

    Attributes:
        n_spectra: the rows of the catalogue.
        n_resumed: those of them that an earlier, unfinished run had fitted.
        n_clean: those that have no flag.
        n_unlisted: those that have no row in the table `per_star`, if there is one.
        n_unused: the fewest rows of that table that can have matched no spectrum.
        n_outside: the spectra that lie wholly outside the grid's wavelengths.
        outside: the file and the wavelengths of one of those, as a message.
        grids: the name, description and calibration of each grid that was used, by its digest.
        flags: how many rows carry each flag that occurs.
        notes: what reading found to remark on, each with its number of spectra.
        failures: the files that could not be used, each with its `path` and `cause`.
        seconds: on the clock, from start to end.
        result: the rows themselves, if no output was named.
    """

    n_spectra: int
    n_resumed: int
    n_clean: int
    n_unlisted: int
    n_unused: int
    n_outside: int
    outside: str
    grids: dict[str, dict[str, Any]]
    flags: dict[Flag, int]
    notes: dict[str, int]
    failures: tuple[FileError, ...]
    seconds: float
    result: Result | None


def fit_survey(
    fitter: Fitter | Grid | Source,
    source: Source | Iterable[Source],
    output: Source | None = None,
    *,
    overwrite: bool = False,
    shard: tuple[int, int] | None = None,
    client: workers.Cluster | None = None,
    progress: Progress | None = None,
    command: str | None = None,
    join: bool = False,
    **reading: Any,
) -> Summary:
    """Fit files of spectra a chunk at a time. If it is stopped, the same call resumes.

    A file that cannot be used gives no rows, and is listed in the summary's `failures`.

    Args:
        fitter: a `Fitter`, or a grid to fit with the default settings.
        source: a file, a folder, a pattern, or a list of them.
        output: the catalogue, as .fits, .vot, .parquet, .ecsv or .csv. Without one, the rows are
            kept in memory, as the summary's `result`.
        overwrite: replace the output, and any other unfinished run of it by this version.
        shard: (i, n), to fit only the ith of n shares of the input, counted from 1.
        client: a Dask `Client`, or the address of a scheduler.
        progress: called with the spectra done so far, and an estimate of their total or None.
        command: what started the run, to be recorded in the catalogue.
        join: as for `read_spectra`. All the spectra are then read at once.
        **reading: as for `read_spectra`.
    """
    started = time.perf_counter()
    job = Job(_check_fitter(fitter), ReadOptions.of(reading), join)
    if job.reading.exposures and "rv" not in job.fitter.names():
        raise FauveError("exposures are compared by their one rv; fit it, and not for each arm")
    path = None if output is None else Path(output).expanduser()
    inputs = list_inputs(source, path)
    identity = identify(job, inputs, shard)
    if path:
        overwrite = overwrite or was_just_written(path, identity)
        check_catalog(path, overwrite=overwrite)
        check_version(path, overwrite)
        if job.fitter.settings.keep_model or job.fitter.settings.keep_path:
            check_side_file(path, overwrite=overwrite)
    tasks = plan(inputs, job.reading, shard, whole=join)
    with _journal(path, tasks, {**identity, "inputs": inputs}, overwrite) as journal:
        n_resumed = journal.n_rows
        _fit(job, tasks, journal, client, progress or (lambda done, total: None))
        check_unchanged(inputs)
        parts, failures = _finished(job, tasks, journal, whole=shard is None)
        for part in parts:
            part.check()
        recorded = identity | ({"command": command} if command else {})
        heading = outputs.describe(job.fitter, parts, journal.sample, recorded, failures)
        if path:
            outputs.write(path, heading, parts, overwrite, journal.folder)
        journal.discard()
    flags = sum((part.flags for part in parts), Counter[int]())
    counts = {flag: sum(n for bits, n in flags.items() if bits & flag) for flag in Flag}
    return Summary(
        n_spectra=flags.total(),
        n_resumed=min(n_resumed, flags.total()),
        n_clean=flags[0],
        n_unlisted=sum(len(part) - part.n_listed for part in parts) if job.has_table else 0,
        n_unused=_unused_rows(job, parts) if job.has_table and shard is None else 0,
        n_outside=sum(part.n_outside for part in parts),
        outside=next((part.outside for part in parts if part.outside), ""),
        grids=heading.meta["grids"],
        flags={flag: count for flag, count in counts.items() if count},
        notes=dict(sum((Counter(part.notes) for part in parts), Counter[str]())),
        failures=failures,
        result=None if path else outputs.gather(heading, parts),
        seconds=time.perf_counter() - started,
    )


def _unused_rows(job: Job, parts: list[Part]) -> int:
    n_rows = len(next(iter(job.fitter.settings.per_star.values())))
    return max(n_rows - sum(part.n_listed for part in parts), 0)


def _check_fitter(fitter: Fitter | Grid | Source) -> Fitter:
    fitter = fitter if isinstance(fitter, Fitter) else Fitter(fitter)
    fixed, *paired = (
        getattr(fitter.settings, name) or {} for name in ("fixed", "bounds", "priors")
    )
    pairs = (pair for given in paired for pair in given.values() if np.iterable(pair))
    if any(map(np.ndim, [*fixed.values(), *(value for pair in pairs for value in pair)])):
        raise FauveError("a survey is fitted in chunks; give each star's values in per_star")
    return fitter


def _journal(
    output: Path | None, tasks: Sequence[Task], manifest: dict[str, Any], overwrite: bool
) -> AbstractContextManager[Journal]:
    """Keep a small run in memory, unless another run may be writing the same output."""
    if output is None or (is_small(tasks) and not folder_of(output).exists()):
        return nullcontext(Journal())
    cuts = [(task.number, len(task.paths), task.start) for task in tasks]
    return open_journal(output, manifest | {"tasks": cuts}, overwrite)


def _fit(
    job: Job,
    tasks: Sequence[Task],
    journal: Journal,
    client: workers.Cluster | None,
    progress: Progress,
) -> None:
    """Do the tasks that are not yet in the journal."""
    left = {task.number: task for task in tasks if not journal.is_done(task.number)}
    orders = (Order(t, journal.rows_done(t.number), journal.sample.cutoff) for t in left.values())
    size, size_left = (sum(task.size for task in some) for some in (tasks, left.values()))
    done, total = journal.n_rows, None
    with one_blas_thread(), workers.working(job, list(left.values()), orders, client) as events:
        for event in events:
            if isinstance(event, Part):
                journal.add(event)
                if event.last:
                    size_left -= left[event.task].size
                    total = journal.n_rows * size // (size - size_left)
            else:
                done += event
            if total or not is_small(tasks):
                progress(done, total and max(done, total))


def _finished(
    job: Job, tasks: Sequence[Task], journal: Journal, whole: bool
) -> tuple[list[Part], tuple[FileError, ...]]:
    """Return the parts that belong in the catalogue, in order, and the files that failed."""
    found = [(task, part) for task in tasks for part in journal.parts[task.number]]
    failures = {failure.path: failure for _, part in found for failure in part.failures}
    # Rows that were read before the damage showed cannot be trusted either.
    parts = [part for task, part in found if len(part) and not failures.keys() >= set(task.paths)]
    # A shard with nothing to show is still needed, to prove that the survey is complete.
    if whole and (error := _why_nothing_was_fitted(job, parts, list(failures.values()))):
        journal.discard()
        raise error
    return parts or [Part.of(unfitted_rows(job.fitter, None))], tuple(failures.values())


def _why_nothing_was_fitted(
    job: Job, parts: list[Part], failures: list[FileError]
) -> FauveError | None:
    """Return the mistake, if not one spectrum was fitted as the user meant."""
    if not parts:
        more = f" (none of the {len(failures):,} files could be used)" * (len(failures) > 1)
        return FileError(failures[0].path, failures[0].cause + more)
    if all(part.n_outside == len(part) for part in parts):
        return NoOverlapError(parts[0].outside)
    if job.has_table and not any(part.n_listed for part in parts):
        name, table = next(iter(parts[0].chunks()))["id"][0], job.fitter.settings.per_star
        return FauveError(
            f"{table.source} has no row for any of the spectra, such as {name}, but has "
            f"{first_few(table[table.id_column or table.file_column], 3)}; make the ids agree"
        )
    return None
