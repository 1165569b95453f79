"""Time the public functions on inputs of many shapes, to show any cost that outgrows its job."""

import tempfile
import time
import tracemalloc
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

import fauve
from benchmarks.spectra import PLAIN

SHAPES = list(product((50, 20_000), (2, 6)))
NODES = {2: 30, 6: 4}


def make_grid(n_pixels, n_parameters):
    """Return (arguments, settings) of a `Grid` of lines whose depths follow the parameters."""
    rng = np.random.default_rng(0)
    axis = np.linspace(-1, 1, NODES[n_parameters])
    nodes = np.array(list(product(axis, repeat=n_parameters)))
    kinds = 12
    lines = np.zeros((kinds, n_pixels))
    for i, centre in enumerate(rng.uniform(3, n_pixels - 3, max(n_pixels // 40, 15))):
        lines[i % kinds] += np.exp(-0.5 * ((np.arange(n_pixels) - centre) / 1.4) ** 2)
    depths = 0.4 / (1 + np.exp(nodes @ rng.normal(0, 0.7, (n_parameters, kinds))))
    wavelength = 5000 * np.exp(1.5e-5 * np.arange(n_pixels))
    settings = {"wavelength": wavelength, "medium": "air", "resolution": 20_000}
    return (nodes, (1 - depths @ lines).astype(np.float32)), settings


def timed(work):
    """Return the outcome, and the CPU seconds that it took."""
    start = time.process_time()
    outcome = work()
    return outcome, time.process_time() - start


def one_shape(n_pixels, n_parameters, folder):
    """Yield (what, seconds or microseconds) for everything that takes a grid."""
    arguments, settings = make_grid(n_pixels, n_parameters)
    grid, spent = timed(lambda: fauve.Grid(*arguments, **settings))
    yield "Grid", spent
    path = folder / f"{n_pixels}_{n_parameters}.h5"
    yield "Grid.write, read_grid", timed(lambda: (grid.write(path), fauve.read_grid(path)))[1]
    yield "check_grid", timed(lambda: fauve.check_grid(grid))[1]
    n = 20_000 if n_pixels < 1000 else 200
    spectra, spent = timed(lambda: fauve.simulate(grid, n, snr=100))
    yield "simulate, us each", spent / n * 1e6
    kinds = {"plain": PLAIN, "default": {}, "vsini": {"vsini": True}, "profile": {"profile": True}}
    kinds |= {method: {"method": method} for method in ("matisse", "kernel", "nearest")}
    for name, changes in kinds.items():
        fitter, some = (
            fauve.Fitter(grid, threads=1, **changes),
            spectra[: n // (1 + 9 * (name == "profile"))],
        )
        yield f"{name} fit, first star", timed(lambda f=fitter: f.fit(spectra[0]))[1]
        fitter.fit(some)
        yield f"{name} fit, us each", timed(lambda f=fitter, s=some: f.fit(s))[1] / len(some) * 1e6
    labels = {name: spectra.columns[f"true_{name}"][:100] for name in grid.names}
    references = replace(spectra[:100], ids=None)
    yield "calibrate on 100", timed(lambda: fauve.calibrate(grid, references, labels, threads=1))[1]
    centre = dict.fromkeys(grid.names, 0.1)
    yield "forecast", timed(lambda: fauve.forecast(grid, centre))[1]
    yield "validate on 500", timed(lambda: fauve.validate(grid, n=500, threads=1))[1]


def one_size(n, folder):
    """Yield (what, microseconds a spectrum) from one spectrum to a million, and peak memory."""
    arguments, settings = make_grid(50, 2)
    grid = fauve.Grid(*arguments, **settings)
    spectra, fitter = (
        fauve.simulate(grid, min(n, 10_000))[np.arange(n) % 10_000],
        fauve.Fitter(grid, threads=1),
    )
    fitter.fit(spectra[:1])
    result, spent = timed(lambda: fitter.fit(spectra))
    yield "default fit", spent / n * 1e6
    for suffix in ("fits", "parquet", "ecsv", "csv"):
        path = folder / f"{n}.{suffix}"
        yield f"write .{suffix}", timed(lambda p=path: result.write(p))[1] / n * 1e6
        yield f"read_catalog .{suffix}", timed(lambda p=path: fauve.read_catalog(p))[1] / n * 1e6
    yield "to_table", timed(result.to_table)[1] / n * 1e6
    tracemalloc.start()
    fitter.fit(spectra)
    yield "the fit's peak memory, MB in all", tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()


def table(title, headings, columns):
    print(f"\n{title:<34}" + "".join(f"{heading:>14}" for heading in headings))
    for name in columns[0]:
        print(
            f"{name:<34}"
            + "".join(f"{column[name]:>14,.{2 * (column[name] < 100)}f}" for column in columns)
        )


def main():
    with tempfile.TemporaryDirectory() as name:
        folder, spare = Path(name), Path(name) / "compiling"
        spare.mkdir()
        dict(one_shape(50, 2, spare)), dict(one_size(2, spare))
        headings = [f"{pixels:,} x {parameters}" for pixels, parameters in SHAPES]
        table(
            "CPU seconds; pixels x parameters",
            headings,
            [dict(one_shape(*s, folder)) for s in SHAPES],
        )
        sizes = 1, 10_000, 1_000_000
        table(
            "Microseconds each; spectra",
            [f"{n:,}" for n in sizes],
            [dict(one_size(n, folder)) for n in sizes],
        )


if __name__ == "__main__":
    main()
