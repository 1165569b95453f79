"""`build_grid`: read model files one by one, and compress them as they come."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fauve.errors import FauveError
from fauve.formats.building import atlases, labels
from fauve.formats.building.models import ModelReader
from fauve.formats.building.pixels import Pixels
from fauve.formats.failures import blaming
from fauve.formats.options import ReadOptions
from fauve.formats.sources import Source, list_files
from fauve.grid import Grid
from fauve.grid.compression import CHUNK, TOLERANCE, compress
from fauve.kernels.jit import Array
from fauve.spectra import Spectra
from fauve.spectra.wavelengths import convert_medium, in_angstrom


def build_grid(
    source: Source | Iterable[Source],
    *,
    pattern: str | None = None,
    header: Mapping[str, str] | None = None,
    table: Source | Mapping[str, ArrayLike] | None = None,
    wavelengths: Source | None = None,
    range: tuple[float, float] | None = None,
    resolution: float | None = None,
    fwhm: float | None = None,
    step: float | None = None,
    model_resolution: float | None = None,
    model_fwhm: float | None = None,
    medium: str | None = None,
    unit: str | None = None,
    columns: Any = (),
    tolerance: float = TOLERANCE,
    description: str = "",
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Grid:
    """Make a grid from model files, in memory that hardly grows with their number.

    The parameters come from `pattern`, `header` and `table` together. With none of them, the
    headers are searched for the usual keys, and then the names of BT-Settl and CDBS files.
    A parameter that never varies is dropped.

    Args:
        source: files, folders or patterns, in any format that `read_spectra` knows.
        pattern: of the file names, such as "da{teff}_{logg/100}*". Other files are left out.
        header: parameter -> header key.
        table: has a column `file`, and one for each parameter. Other files are left out.
        wavelengths: a file that holds the wavelengths of models that are flux alone.
        range: the (lowest, highest) Angstrom to keep. By default, what all models cover.
        resolution, fwhm: what to smooth the models to.
        step: Angstrom between pixels. By default, a third of the width that they are smoothed
            to, or else the first model's own pixels.
        model_resolution, model_fwhm: what the models already have, if their files do not say.
        medium, unit, columns: of the files, as for `read_spectra`.
        tolerance, description: as for `Grid`.
        progress: is told the number of files done, and of all.
    """
    target = ReadOptions(resolution=resolution, fwhm=fwhm)
    options = ReadOptions(
        medium=medium, unit=unit, columns=columns, resolution=model_resolution, fwhm=model_fwhm
    )
    span = None if range is None else tuple(float(in_angstrom(end)) for end in range)
    if span is not None and not (len(span) == 2 and 0 < span[0] < span[1] < np.inf):
        raise FauveError(f"range is {range}; give the lowest and highest wavelength in Angstrom")
    axis_file = None if wavelengths is None else Path(wavelengths)
    files = _label_files(_model_files(source, axis_file, table), pattern, table)
    keys = dict(header or {}) if header or pattern or table is not None else None
    models = _Models(
        ModelReader(options, axis_file), options, keys, span, step, (target.resolution, target.fwhm)
    )
    factors = compress(models.chunks(files, progress), tolerance)

    names, nodes = models.varying_parameters()
    covered = models.pixels.covered
    widths = models.target if any(models.target) else models.own
    return Grid(
        nodes,
        replace(factors, components=factors.components[:, covered]),
        names=names,
        wavelength=models.pixels.axis[covered],
        medium=models.medium,
        resolution=widths[0],
        fwhm=widths[1],
        tolerance=tolerance,
        description=description,
    )


def _model_files(source: Source | Iterable[Source], *others: object) -> list[Path]:
    """List the files, without the table and the wavelengths, which may lie among them."""
    apart = {Path(other).name: Path(other) for other in others if isinstance(other, str | Path)}
    files = (file for file in list_files(source) if not atlases.COMPANIONS.fullmatch(file.name))
    return [f for f in files if f.name not in apart or not f.samefile(apart[f.name])]


def _label_files(
    files: list[Path], pattern: str | None, table: Any
) -> dict[Path, dict[str, float]]:
    """Return the files to read, with the parameters that are known before opening them."""
    labelled = {file: {} for file in files} if table is None else labels.from_table(table, files)
    if pattern is not None:
        match = labels.Pattern(pattern).match
        labelled = {f: named | listed for f, listed in labelled.items() if (named := match(f))}
    if not labelled:
        example = f", such as {files[0].name}" if files else ""
        raise FauveError(f"no model was found among the files{example}; check the pattern")
    return labelled


@dataclass
class _Models:
    """Streams models onto the grid's pixels, and notes their parameters on the way."""

    reader: ModelReader
    options: ReadOptions
    keys: dict[str, str] | None
    span: tuple[float, ...] | None
    step: float | None
    target: tuple[float | None, float | None]
    medium: str | None = None
    _files: dict[tuple[float, ...], Path] = field(default_factory=dict)

    def chunks(
        self, files: dict[Path, dict[str, float]], progress: Callable[[int, int], None]
    ) -> Iterator[Array]:
        waiting: list[Array] = []
        for done, (path, known) in enumerate(files.items(), 1):
            with blaming(path):
                for model in self._read(path, known):
                    waiting.append(model)
                    if len(waiting) == CHUNK:
                        yield np.array(waiting)
                        waiting.clear()
            progress(done, len(files))
        if waiting:
            yield np.array(waiting)

    def _read(self, path: Path, known: dict[str, float]) -> Iterator[Array]:
        for contents, own in self.reader.read(path):
            look_up = labels.either(contents.look_up, atlases.named_parameters(path) | own)
            if self.keys is None:
                self.keys = labels.usual_keys(look_up)
            values = known | labels.from_header(self.keys, look_up) | own
            self._names = list(values)
            self._note(
                path, np.column_stack([np.broadcast_to(v, len(contents)) for v in values.values()])
            )
            for start in range(0, len(contents), CHUNK):
                rows = slice(start, min(start + CHUNK, len(contents)))
                yield from self._resample(contents.read(rows, self.options, lambda: None, {}))

    def _note(self, path: Path, nodes: Array) -> None:
        for node in map(tuple, nodes.tolist()):
            if node in self._files:
                where = ", ".join(map("{}={:g}".format, self._names, node))
                raise FauveError(
                    f"{self._files[node]} is also at {where}; leave one of them out, or add the "
                    "parameter in which they differ"
                )
            self._files[node] = path

    def _resample(self, models: Spectra) -> Iterator[Array]:
        if models.wavelength is None:
            raise FauveError("the models have no wavelengths; name their file (--wavelengths)")
        if models.medium is None:
            raise FauveError(
                "the file does not say if it is in air or vacuum; give that (--medium)"
            )
        shared = models.wavelength.ndim == 1
        for block in [models] if shared else (models[row] for row in range(len(models))):
            wavelength = convert_medium(block.wavelength.ravel(), models.medium, self.medium)
            size = np.count_nonzero(wavelength > 0)
            if self.medium is None:
                self.medium = models.medium
                widths = (models.resolution, models.fwhm)
                self.own = tuple(None if w is None else float(np.nanmedian(w)) for w in widths)
                self.pixels = Pixels(wavelength[:size], self.span, self.step, self.target, self.own)
            yield from self.pixels(wavelength[:size], block.flux[:, :size])

    def varying_parameters(self) -> tuple[list[str], Array]:
        nodes = np.array(list(self._files))
        varies = np.ptp(nodes, axis=0) != 0
        if not varies.any():
            raise FauveError("all the models have the same parameters; check where those come from")
        names = [name for name, kept in zip(self._names, varies, strict=True) if kept]
        return names, nodes[:, varies]
