from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from matplotlib.figure import Figure

import fauve
from fauve import plot
from fauve.report.plot.spectra import fitted
from tests import toys


@pytest.fixture(scope="module")
def grid():
    return toys.grid(np.delete(toys.nodes(), [0, 1, 2, 3, 4, 40], axis=0))


def labelled(ax):
    return dict(zip(*reversed(ax.get_legend_handles_labels()), strict=True))


def catalog(values, flags):
    n = len(values)
    covariance = np.broadcast_to(np.eye(3), (n, 3, 3))
    return fauve.Result(toys.NAMES, values, covariance, np.ones(n), np.ones(n), flags)


def test_a_spectrum_shows_its_model_and_the_pixels_left_out(grid, rng):
    spectra = toys.observe(rng, toys.star(toys.stars(rng, 2)), ids=["a", r"$\oops$"])
    spectra.flux[1, 100] += 5
    spectra = replace(spectra, mask=np.arange(501) == 300)
    result = fauve.fit(grid, spectra, keep_model=True)
    given = Figure().subplots(2)
    top, bottom = plot.spectrum(spectra, result, 1, ax=given)
    top.figure.draw_without_rendering()
    assert top is given[0] and top.get_ylim()[1] < 1.5
    assert labelled(top)["left out"].get_xdata() == pytest.approx(toys.WAVELENGTH[[100, 300]])
    np.testing.assert_array_equal(labelled(top)["model"].get_ydata(), result["model"][1])
    np.testing.assert_array_equal(bottom.lines[0].get_ydata(), result["pulls"][1])
    with pytest.raises(fauve.FauveError, match="keep_model"):
        plot.spectrum(spectra, replace(result, arrays={}))


def test_a_wide_spectrum_is_shared_among_strips_that_miss_no_pixel(rng):
    x, noise = np.geomspace(3800, 9000, 3700), rng.normal(size=3700)
    axes = fitted(x, 1 + noise, np.ones(3700), noise, noise, strips=None, ax=Figure())
    assert len(axes) == 6 and axes[0].get_xlim() == axes[1].get_xlim()
    drawn = np.concatenate([labelled(top)["data"].get_xdata() for top in axes[::2]])
    np.testing.assert_array_equal(np.unique(drawn), x)
    narrow = np.linspace(8460, 8700, 3700)
    assert len(fitted(narrow, noise, noise, noise, noise, strips=None, ax=Figure())) == 2


def test_a_kiel_diagram_counts_many_stars_and_is_not_stretched_by_a_wild_one(rng):
    values = toys.stars(rng, 100_000)
    values[0], values[1] = 1e9, np.nan
    ax = plot.kiel(catalog(values, np.arange(100_000) % 10 // 9), ax=Figure())
    flagged, clean = (np.nansum(image.get_array()) for image in ax.images)
    assert (flagged, clean) == (10_000, 89_998) and not ax.collections
    assert 6600 < ax.get_xlim()[0] < 7000 and ax.yaxis_inverted()


@pytest.mark.lowest
def test_a_kiel_diagram_of_few_stars_has_a_point_for_each(rng):
    values = toys.stars(rng, 100)
    ax = plot.kiel(catalog(values, np.zeros(100, int)), colour="mh", ax=Figure().subplots())
    np.testing.assert_array_equal(ax.collections[0].get_offsets(), values[:, :2])


def test_coverage_tells_whole_holes_from_partial_ones(grid):
    marks = labelled(plot.grid_coverage(grid, ax=Figure()))
    assert marks["holes"].get_offsets().tolist() == [[4000, 1]]
    assert marks["some are missing"].get_offsets().tolist() == [[4375, 2.6]]


def test_a_stamp_is_its_model_plus_its_residual(rng):
    pixels = rng.standard_normal((9, 11)) + 30 * np.outer(np.hanning(9), np.hanning(11)) ** 2
    axes = plot.stamp(fauve.fit_gaussians(pixels, 1.0, keep_model=True), ax=Figure())
    data, model, residual = (np.asarray(ax.images[0].get_array()) for ax in axes)
    assert data == pytest.approx(pixels) and model + residual == pytest.approx(pixels)


def test_the_surface_and_the_corner_draw_the_fits_own_ellipse(rng):
    x = np.linspace(1, 2, 20)
    fit = partial(fauve.fit_model, lambda x, a, b: a + b * x, x, start=[0, 0], error=0.1)
    best = fit(y := x + 0.1 * rng.standard_normal(20))
    surface = labelled(plot.surface(fit, y, ax=Figure()))
    assert surface["path"].get_xydata()[0].tolist() == [0, 0]
    corner = plot.corner(fit(y, optimiser="mcmc", steps=100), ax=Figure())
    for outline in (surface["errors: 1, 2 and 3 sigma"], corner[1, 0].lines[-2]):
        offsets = outline.get_xydata() - best.values
        squares = np.sum(offsets @ np.linalg.inv(best.covariance[0]) * offsets, axis=1)
        assert squares == pytest.approx(1, rel=0.01)


def test_each_projection_vector_has_a_panel(grid, rng):
    vectors = fauve.Fitter(grid).projection_vectors(toys.observe(rng, toys.star([5500, 3, 0])))
    axes = plot.projection_vectors(vectors, ax=Figure())
    np.testing.assert_array_equal(axes[2].lines[-1].get_ydata(), vectors["logg"][0])
    with pytest.raises(fauve.FauveError, match="4 x 1 panels"):
        plot.projection_vectors(vectors, ax=Figure().subplots())
