"""MATISSE, kernel regression and scattered grids: accuracy, speed and first guesses."""

import time

import numpy as np

import fauve
from benchmarks.harness import DATA, ferre_rate, noisy_truth, seconds, show
from benchmarks.table1 import PLAIN, load_grid
from fauve.grid.compression import Factors
from fauve.kernels.parallel import one_blas_thread
from fauve.projection.coordinates import ReducedModels
from fauve.projection.kernel import Regression
from fauve.projection.matisse import Matisse, Projector

STARTS = (None, "seeds", "matisse", "kernel", "nearest")


def observed(snr, n, name="3d"):
    truth, parameters, flux, error = noisy_truth(name, snr, n)
    optics = {"wavelength": truth["wavelength"], "medium": "air", "resolution": 11500}
    return fauve.Spectra(flux, error, **optics), parameters


def rms(result, truth):
    return np.sqrt(np.mean((result.values[:, : truth.shape[1]] - truth) ** 2, axis=0))


def triple(values, form=".2f"):
    return " / ".join(f"{value:{form}}" for value in values)


def reduced_models(grid, spectra):
    """Return the models as the projections see them for these spectra."""
    return ReducedModels.of(fauve.Fitter(grid, **PLAIN).problem(spectra[:1]))


def accuracy(grid):
    ml = fauve.Fitter(grid, **PLAIN)
    for snr in (20, 50, 100):
        spectra, truth = observed(snr, 10_000)
        result = ml.replace(method="matisse").fit(spectra)
        ratio = rms(result, truth) / rms(ml.fit(spectra), truth)
        show(f"MATISSE's rms over ML's, S/N {snr}", triple(ratio), "under 1.2" * (snr < 100))
        coverage = np.mean(np.abs(result.values - truth) < result.errors, axis=0)
        show("  its coverage", triple(coverage), "0.62 to 0.76")
    spectra, truth = observed(50, 10_000)
    for method in ("ml", "matisse", "kernel", "nearest"):
        result = ml.replace(method=method).fit(spectra)
        coverage = np.mean(np.abs(result.values - truth) < result.errors, axis=0)
        show(
            f"{method}: rms at S/N 50",
            triple(rms(result, truth), ".3g"),
            f"covers {triple(coverage)}",
        )
    file, truth, _, _ = noisy_truth("3d", 1, 200)
    result = ml.replace(method="kernel").fit(fauve.Spectra(file["flux"], 1e-3))
    show("kernel: rms without noise", triple(rms(result, truth), ".3g"), "70 / 0.15 / 0.08")


def speed(grid):
    spectra, ferre = observed(50, 40_000)[0], ferre_rate()
    show("FERRE, fastest settings", f"{ferre:,.0f} /s")
    for method, target in (("matisse", "400 x"), ("kernel", "100 x"), ("nearest", ""), ("ml", "")):
        fitter = fauve.Fitter(grid, method=method, **PLAIN)
        rate = len(spectra) / seconds(lambda fitter=fitter: fitter.fit(spectra), 7)
        show(f"{method}, the plain fit", f"{rate:,.0f} /s = {rate / ferre:.0f} x", target)
        fitter, few = fauve.Fitter(grid, method=method, threads=1), spectra[:2000]
        rate = len(few) / seconds(lambda fitter=fitter, few=few: fitter.fit(few))
        show("  with velocity, continuum and outliers", f"{rate:,.0f} /s")
    reduced, nodes = reduced_models(grid, spectra), np.arange(len(grid))

    def build():
        cache = Projector(reduced, Matisse()).bf
        cache.fetch(nodes, cache.levels(np.full(len(nodes), 0.02)))

    show("building every projection at one noise", f"{seconds(build, 1):.2f} s", "under 2 s")


def drawn_from(grid, points):
    """Return a grid of the models that `grid` interpolates at these points."""
    inverse = np.linalg.pinv(grid.factors.components)
    chunks = np.array_split(points, 1 + len(points) // 5000)
    coefficients = np.vstack([grid.interpolate(some) @ inverse for some in chunks])
    factors = Factors(
        coefficients.astype(np.float32), grid.factors.components, np.ones(len(points))
    )
    optics = {"wavelength": grid.wavelength, "medium": grid.medium, "resolution": grid.resolution}
    return fauve.Grid(points, factors, names=grid.names, **optics)


def search(grid):
    axes = (np.linspace(*ends, n) for ends, n in zip(grid.bounds.T, (50, 50, 40), strict=True))
    large = drawn_from(grid, np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 3))
    spectra = observed(50, 1000)[0]
    reduced, start = reduced_models(large, spectra), time.process_time()
    regression = reduced.cached(Regression, fauve.Kernel())
    show(f"preparing the kernel for {len(large):,} models", f"{time.process_time() - start:.1f} s")
    correlations, (mean, basis) = regression.correlations, reduced.pixels()
    units = correlations.normalise((spectra.flux - mean) @ basis.T)[0]
    ours = seconds(lambda: correlations.index.around(units, regression.margin))
    show("  its search", f"{ours / len(units) * 1e6:.1f} us a spectrum")
    on_pixels = (mean + reduced.coordinates @ basis).astype(np.float32)
    rivals = {
        "on the pixels": (spectra.flux, on_pixels),
        "in 32 components": (units, correlations.models),
    }
    for where, (left, right) in rivals.items():
        with one_blas_thread():
            theirs = seconds(lambda left=left, right=right: left @ right.T, 1)
        show(f"  against all correlations {where}", f"{theirs / ours:.0f} x", "10 x")


def scattered(grid):
    spectra, truth = observed(50, 4000)
    sample = drawn_from(grid, np.random.default_rng(0).uniform(*grid.bounds, (2000, 3)))
    regular = rms(fauve.fit(grid, spectra, **PLAIN), truth)
    for method in ("ml", "matisse", "kernel"):
        fitter = fauve.Fitter(sample, method=method, **PLAIN)
        ratio = triple(rms(fitter.fit(spectra), truth) / regular)
        show(
            f"{method} on 2,000 scattered models, over ML's rms",
            ratio,
            "under 1.2" * (method == "ml"),
        )
        show("  its rate", f"{len(spectra) / seconds(lambda f=fitter: f.fit(spectra), 1):,.0f} /s")


def starts(title, grid, spectra, **settings):
    """A start misses if it ends more than 1 above the lowest chi-square that any start reached."""
    fitter = fauve.Fitter(grid, **settings)
    fitters = [fitter.replace(start=start) for start in STARTS]
    chi2 = np.array([each.fit(spectra).chi2 for each in fitters])
    missed = np.mean(chi2 > chi2.min(axis=0) + 1, axis=1)
    for start, each, share in zip(STARTS, fitters, missed, strict=True):
        cost = seconds(lambda each=each: each.fit(spectra), 2) / len(spectra) * 1e6
        show(f"ML from {start or 'the default'}: {title}", f"{cost:.1f} us, {share:.2%} missed")


def main():
    grid = load_grid()[0]
    for part in (accuracy, speed, search, scattered):
        part(grid)
    for name, snr in (("3d", 10), ("3d", 50), ("4d", 10), ("4d", 50)):
        models, spectra = load_grid(name)[0], observed(snr, 3000, name)[0]
        starts(f"rvs_{name}, S/N {snr}, plain", models, spectra, **PLAIN)
        starts(f"rvs_{name}, S/N {snr}", models, spectra, threads=1)
    for name in ("white_dwarf", "brown_dwarf"):
        models, rng = fauve.read_grid(DATA / "grids" / f"{name}.npz"), np.random.default_rng(0)
        flux = models.interpolate(rng.uniform(*models.bounds, (1500, len(models.names))))
        error = flux.mean(axis=1, keepdims=True) / 30 * np.ones(flux.shape)
        spectra = fauve.Spectra(rng.normal(flux, error), error)
        starts(f"{name}, S/N 30", models, spectra, **PLAIN | {"continuum": "auto"})


if __name__ == "__main__":
    main()
