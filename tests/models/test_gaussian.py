import numpy as np
import pytest
from scipy.special import erf

from fauve.models.data import Data
from fauve.models.gaussian.guess import guess
from fauve.models.gaussian.model import GaussianModel
from fauve.models.gaussian.shapes import gaussian, lecture_shape, pixel_grid, to_axes

XY, ROW = pixel_grid((13, 17)), np.array([0])
SOURCES = [9, 7.2, 5.9, 2.4, 1.5, 0.4], [4, 11, 3, 1.1, 1.3, -0.7]


def twin(parameters, axes):
    image = parameters[-1]
    for amplitude, x, y, *shape in parameters[:-1].reshape(-1, 6):
        image = image + gaussian(XY, amplitude, x, y, *(lecture_shape(*shape) if axes else shape))
    return image.ravel()


def slopes(function, point):
    moves = 1e-6 * np.eye(len(point))
    return np.array([function(point + move) - function(point - move) for move in moves]) / 2e-6


@pytest.mark.parametrize("axes", [False, True])
@pytest.mark.parametrize("n_sources", [1, 2])
def test_the_kernels_match_numpy(rng, axes, n_sources):
    point = np.r_[*SOURCES[:n_sources], 100]
    stamp, error = 100 + rng.standard_normal((1, 13, 17)), rng.uniform(1, 2, (13, 17))
    model = GaussianModel(Data.gather(stamp, error), axes=axes)
    residuals = stamp.ravel() - twin(point, axes)
    design = np.vstack([slopes(lambda p: twin(p, axes), point), residuals]) / error.ravel()
    np.testing.assert_allclose(model.predict(ROW, point[None])[0], twin(point, axes), rtol=1e-6)
    np.testing.assert_allclose(model.linearise(ROW, point[None])[0], design, atol=2e-5)
    found = model.normal_equations(ROW, point[None])[0]
    np.testing.assert_allclose(found, design @ design.T, rtol=1e-4, atol=1e-3)


def test_integration_over_pixels_matches_the_error_function():
    model = GaussianModel(Data.gather(np.zeros((1, 5, 5)), 1.0), integrate=True)

    def exact(p):
        x, y = (np.diff(erf((np.arange(6) - 0.5 - p[j]) / p[j + 2] / 2**0.5)) for j in (1, 2))
        return p[0] * np.pi / 2 * p[3] * p[4] * np.outer(y, x).ravel()

    point = np.array([1, 2.2, 1.9, 0.4, 0.5, 0, 0])
    np.testing.assert_allclose(model.predict(ROW, point[None])[0], exact(point), atol=2e-4)
    found = model.linearise(ROW, point[None])[0]
    np.testing.assert_allclose(found[:5], slopes(exact, point)[:5], atol=3e-3)


def test_the_conversion_to_axes_inverts_the_other_and_carries_the_covariance(rng):
    def converted(point):
        to_axes(values := point[None].copy())
        return values[0]

    point, root = np.r_[1, 2, 3, lecture_shape(2.5, 1.2, -0.9), 4], rng.standard_normal((7, 7))
    np.testing.assert_allclose(converted(point), [1, 2, 3, 2.5, 1.2, -0.9, 4])
    to_axes(point[None].copy(), covariance := (root @ root.T)[None])
    carried = slopes(converted, point).T @ root
    np.testing.assert_allclose(covariance[0], carried @ carried.T, rtol=1e-6)


def test_the_first_guess_is_already_close():
    truth = np.array([9, 7.2, 5.9, 1.8, 1.3, 0.4, 100])
    model = GaussianModel(Data.gather(gaussian(XY, *truth)[None], 1.0))
    np.testing.assert_allclose(guess(model.stamps, (13, 17))[0], truth, rtol=0.02)
