"""Each numerical piece that fauve has of its own, beside the library that it stands in for."""

import numpy as np
from scipy import linalg, ndimage, signal
from scipy.interpolate import NdBSpline, RBFInterpolator, make_interp_spline
from scipy.spatial import KDTree

from benchmarks.harness import seconds, show
from fauve.grid.neighbours import Neighbours
from fauve.grid.scattered import Scattered
from fauve.grid.spline import Spline
from fauve.kernels.exponential import bell
from fauve.kernels.jit import aligned, aligned_copy, kernel
from fauve.kernels.parallel import one_blas_thread
from fauve.kernels.products import combine, gram
from fauve.likelihood.covariance import error_matrix
from fauve.models.spectrum.noise.ripples import whiten
from fauve.models.spectrum.terms.operators import interpolate, locate
from fauve.spectra.resampling import resampling

RNG = np.random.default_rng(0)
N = 500


def rows(n, width):
    return aligned_copy(RNG.normal(size=(n, width)))


def beside(what, library, ours, theirs):
    ratio = seconds(theirs, 5) / seconds(ours, 5)
    show(f"{what}, against {library}", f"{ratio:.1f} x", "> 1")


@kernel
def _products(weights, basis, design, out, system):
    for _ in range(N):
        combine(weights, basis, out)
        gram(design, system)


@kernel
def _blas(weights, basis, design, out, system):
    for _ in range(N):
        np.dot(weights, basis, out)
        np.dot(design, design.T, system)


@kernel
def _bells(values, out):
    for i in range(len(values)):
        out[i] = bell(values[i])


@kernel
def _whiten(design, weight, gains):
    starts = np.empty(16, np.uint32)
    for _ in range(N):
        whiten(design, weight, gains, starts)


@kernel
def _shift(at_rest, position, out):
    knots, weights = np.empty(len(position), np.uint32), np.empty((8, len(position)), np.float32)
    for _ in range(N):
        locate(position, 0.3, at_rest.shape[1], knots, weights)
        for r in range(len(out)):
            interpolate(at_rest[r], knots, weights, out[r])


def one_spectrum():
    """Time the steps of an evaluation at the sizes of Gaia's default fit."""
    design, at_rest = rows(31, 608), rows(8, 880)
    arrays = rows(5, 32), rows(32, 880), design, aligned(5, 880), np.empty((31, 31), np.float32)
    beside("Small matrix products", "BLAS", lambda: _products(*arrays), lambda: _blas(*arrays))
    weight, gains, zeros = np.ones(608, np.float32), np.full((2, 608), 0.1, np.float32), 0 * design
    beside(
        "The ripples' filter",
        "lfilter with a constant gain",
        lambda: _whiten(zeros, weight, gains),
        lambda: [signal.lfilter([1, -1], [1, -0.9], design) for _ in range(N)],
    )
    position, knots = np.linspace(20, 850, 608, dtype=np.float32), np.arange(884.0) - 2
    spline = make_interp_spline(knots[2:-2], at_rest.T)
    beside(
        "The Doppler shift",
        "BSpline",
        lambda: _shift(at_rest, position, design[:8]),
        lambda: [spline(position) for _ in range(N)],
    )


def blocks():
    values = -RNG.random(100_000, np.float32) * 10
    out = np.empty_like(values)
    beside(
        "The exponential",
        "NumPy's, which a kernel cannot call",
        lambda: [_bells(values, out) for _ in range(50)],
        lambda: [np.exp(values, out) for _ in range(50)],
    )
    for m, n in ((4, 50_000), (30, 2000)):
        design = RNG.normal(size=(n, m, 2 * m))
        curvature, none = design @ design.mT, np.zeros((n, m))
        beside(
            f"Inverting {m} x {m} matrices",
            "LAPACK",
            lambda c=curvature, z=none: error_matrix(c, z, z > 0),
            lambda c=curvature: linalg.inv(c),
        )
    flux, axis = rows(2000, 2400), np.arange(2400.0)
    beside(
        "Smoothing and resampling",
        "gaussian_filter1d",
        lambda: resampling(axis, axis[::4], 1.8)(flux),
        lambda: ndimage.gaussian_filter1d(flux, 1.8)[:, ::4],
    )


def grids():
    points, axes = RNG.uniform(0, 8, (2000, 4)), [np.arange(9.0)] * 4
    values = RNG.normal(size=(9, 9, 9, 9, 48)).astype(np.float32)
    ours, theirs = Spline(axes, values), NdBSpline((np.arange(-2.0, 11),) * 4, values, 3)
    beside(
        "Splines on a lattice, with slopes",
        "NdBSpline",
        lambda: ours(points),
        lambda: [theirs(points, nu=order) for order in np.eye(5, 4, dtype=int)],
    )
    nodes, values = RNG.uniform(0, 8, (1000, 4)), RNG.normal(size=(1000, 48)).astype(np.float32)
    mine, other = (
        Scattered(nodes).interpolator(values),
        RBFInterpolator(nodes, values, kernel="cubic"),
    )
    beside(
        "Scattered nodes, with slopes",
        "RBFInterpolator's differences",
        lambda: mine(points),
        lambda: [other(points + move) for move in 1e-3 * np.eye(5, 4)],
    )
    sheet = np.tanh(RNG.normal(size=(102_000, 3)) @ RNG.normal(size=(3, 32))).astype(np.float32)
    queries = sheet[100_000:] + RNG.normal(0, 0.05, (2000, 32)).astype(np.float32)
    index, tree = Neighbours(sheet[:100_000]), KDTree(sheet[:100_000])
    beside(
        "The nearest model", "KDTree", lambda: index.around(queries), lambda: tree.query(queries)
    )


def main():
    with one_blas_thread():
        for part in (one_spectrum, blocks, grids):
            part()


if __name__ == "__main__":
    main()
