"""`Job`: what a worker does with a task, wherever it runs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fauve.errors import FauveError, FileError, NoOverlapError
from fauve.fitting.spectra.fitter import Fitter
from fauve.formats import ReadOptions, iter_spectra
from fauve.formats.reading import CHUNK_PIXELS
from fauve.formats.tables import RowIndex
from fauve.kernels.jit import Array
from fauve.models.spectrum.preparing.unstated import fill_unstated
from fauve.result import Flag, Result
from fauve.spectra import Spectra, concatenate
from fauve.spectra.stacking import join_by_id
from fauve.survey.batching import batches
from fauve.survey.part import Part
from fauve.survey.plan import Task
from fauve.survey.prefetch import prefetched
from fauve.survey.sample import Cutoff, Sample
from fauve.survey.velocities import disagreements

PART_BYTES = 16 << 20
"""A task on one large file hands over its rows whenever they come to this."""


class Order(NamedTuple):
    """A task as it is given out.

    Attributes:
        done: how many of its rows an earlier run saved.
        cutoff: what a spectrum must reach to enter the sample, as of now.
    """

    task: Task
    done: int
    cutoff: Cutoff


@dataclass(frozen=True)
class Job:
    """Everything that the tasks of a run have in common. Each worker gets it once.

    Attributes:
        join: whether the spectra of a task that share an id are the arms of one.
        folder: where relative paths start, since a worker may have started elsewhere.
    """

    fitter: Fitter
    reading: ReadOptions
    join: bool = False
    folder: Path = field(default_factory=Path.cwd)

    @property
    def has_table(self) -> bool:
        return self.fitter.settings.per_star is not None

    @cached_property
    def _table_rows(self) -> RowIndex:
        return RowIndex(self.fitter.settings.per_star)

    def with_threads(self, threads: int) -> Job:
        return replace(self, fitter=self.fitter.replace(threads=threads))

    def parts(
        self,
        order: Order,
        count_rows: Callable[[int], None] = lambda n: None,
        readers: Executor | None = None,
    ) -> Iterator[Part]:
        """Yield a task's rows. `count_rows` is called as rows are fitted; `readers` read ahead."""
        task, first, fitter = order.task, order.done, self.fitter
        failures: list[FileError] = []
        groups = self._grouped(self._chunks(order, failures))
        waiting: list[Part] = []
        can_resume_within = len(task.paths) == 1 and not self.join
        for chunks in prefetched(groups, readers) if readers else groups:
            row = first + sum(map(len, waiting))
            waiting.append(self._fit(chunks, order, row))
            count_rows(len(waiting[-1]))
            if can_resume_within and sum(part.n_bytes for part in waiting) >= PART_BYTES:
                part, waiting = replace(Part.joined(waiting), task=task.number, first=first), []
                first += len(part)
                yield part
        part = Part.joined(waiting or [Part.of(unfitted_rows(fitter, None))])
        yield replace(part, task=task.number, first=first, last=True, failures=tuple(failures))

    def _chunks(self, order: Order, failures: list[FileError]) -> Iterator[Spectra]:
        task = order.task
        for path in task.paths:
            try:
                chunks = self._read(path, task.start + order.done, task.stop)
                # A file that fails part of the way leaves no rows among its neighbours'.
                yield from chunks if len(task.paths) == 1 else list(chunks)
            except FauveError as error:
                failures.append(FileError(path, getattr(error, "cause", str(error))))

    def _read(self, path: str, start: int, stop: int | None) -> Iterator[Spectra]:
        file = os.path.join(self.folder, path)  # noqa: PTH118
        for chunk in iter_spectra(file, self.reading, start=start, stop=stop, joining=self.join):
            names = np.broadcast_to(path, len(chunk)) if len(chunk) > 1 else np.array([path])
            chunk.columns["file"] = names  # type: ignore[index]
            fill_unstated(chunk, self.fitter.grid)  # What it refuses is this one file's fault.
            yield chunk

    def _grouped(self, chunks: Iterable[Spectra]) -> Iterator[list[Spectra]]:
        """Gather small chunks until they are worth a call of the fitter."""
        if self.join:
            if every := list(chunks):
                yield [join_by_id(concatenate(every), self.reading.exposures)]
            return
        group, pixels = [], 0
        for chunk in chunks:
            group.append(chunk)
            if (pixels := pixels + chunk.flux.size) > CHUNK_PIXELS // 2:
                yield group
                group, pixels = [], 0
        if group:
            yield group

    def _fit(self, chunks: list[Spectra], order: Order, first: int) -> Part:
        fitter, parts, places = self.fitter, [], []
        for rows, spectra in batches(chunks, bool(fitter.settings.velocities)):
            try:
                result = fitter.fit(spectra, unmatched="ignore")
                n_outside, outside = _outside(fitter, spectra, result)
            except NoOverlapError as error:
                result = unfitted_rows(fitter, spectra)
                n_outside, outside = len(spectra), f"{spectra.columns['file'][0]}: {error}"
                if self.has_table:
                    listed = self._table_rows.match(spectra).found
                    result = replace(result, columns={"per_star": listed.astype(np.int32)})
            if "model" in result.arrays and spectra.wavelength is not None:
                wavelength = np.broadcast_to(spectra.wavelength, spectra.flux.shape)
                result = replace(result, arrays={"wavelength": wavelength, **result.arrays})
            sample = Sample.of(spectra, result, order.task.number, first + rows, order.cutoff)
            part = Part.of(result, sample=sample, n_outside=n_outside, outside=outside)
            parts.append(replace(part, notes=spectra.note_counts() + disagreements(result)))
            places.append(rows)
        return Part.joined(parts, np.argsort(np.concatenate(places)))


def _outside(fitter: Fitter, spectra: Spectra, result: Result) -> tuple[int, str]:
    """Count the spectra that have no pixel within the grid's wavelengths, and describe one."""
    rows = np.flatnonzero(result.flagged(Flag.TOO_FEW_PIXELS))
    if not len(rows := rows[fitter.missed(spectra[rows])] if len(rows) else rows):
        return 0, ""
    return len(rows), f"{spectra.columns['file'][rows[0]]}: {fitter.why_missed(spectra[rows[0]])}"


def unfitted_rows(fitter: Fitter, spectra: Spectra | None) -> Result:
    """Return flagged rows for spectra that all miss the grid, or with None no rows at all."""
    names = fitter.names(1 if spectra is None else len(spectra.arms))
    values, covariance = np.empty((0, len(names))), np.empty((0, len(names), len(names)))
    counts: Array = np.empty(0, np.int32)
    result = Result(names, values, covariance, np.empty(0), counts, counts)
    if spectra is None:
        return replace(result, source={"id": np.empty(0, str)})
    source = {"id": spectra.ids, **spectra.columns}
    return replace(result.spread(counts, len(spectra)), source=source)
