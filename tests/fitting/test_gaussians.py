import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

import fauve
from benchmarks.gaussians import coverage, sources
from fauve import FauveError, Flag, fit_gaussians
from fauve.imaging.planning import condon_errors
from fauve.models.gaussian.shapes import gaussian, pixel_grid
from fauve.spectra.wavelengths import FWHM_PER_SIGMA

XY = pixel_grid((15, 15))


@pytest.fixture
def stamps(rng):
    return sources(20, 15, 30)[2] + rng.standard_normal((20, 15, 15))


def noisy(rng, n, *parameters):
    return gaussian(XY, *parameters) + rng.standard_normal((n, 15, 15))


@pytest.mark.parametrize("snr", [10, 20])
@pytest.mark.parametrize("noise", ["white", "beam", "smoothed", "poisson"])
def test_errors_cover_the_truth_68_times_in_100(noise, snr):
    covered = coverage(noise, snr, n=6000)
    assert ((covered > 0.65) & (covered < 0.71)).all(), covered


def test_axes_and_angles_are_covered_too(rng):
    truth, _, clean = sources(6000, 15, 20)
    result = fit_gaussians(clean + rng.standard_normal(clean.shape))
    assert result.names[3:6] == ("sigma_major", "sigma_minor", "angle")
    covered = (np.abs(result.values - truth) < result.errors).mean(axis=0)
    assert ((covered > 0.65) & (covered < 0.71)).all(), covered
    assert not result.flagged(~Flag.ANGLE_UNDETERMINED).any()


@pytest.mark.parametrize("beam", [{}, {"beam": 4}, {"beam": 4, "beam_noise": "smoothed"}])
def test_errors_agree_with_the_closed_forms(beam):
    clean = gaussian(pixel_grid((41, 41)), 10, 20.2, 19.7, 3, 2.2)
    result = fit_gaussians(clean, 0.5, form="lecture", fixed={"background": 0}, **beam)
    for name, error in condon_errors(10, 3, 2.2, 0.5, **beam).items():
        assert result[f"{name}_error"] == pytest.approx(error, rel=1e-3)


@pytest.mark.parametrize("noise", ["gaussian", "poisson"])
def test_the_fit_is_the_one_that_fit_model_finds(stamps, noise):
    counts, error = np.rint(stamps + 5), None if noise == "poisson" else 1.0
    ours = fit_gaussians(counts, error, noise=noise, form="lecture")
    general = fauve.fit_model(gaussian, XY, counts, [30, 7, 7, 2, 2, 0, 8], error, noise=noise)
    assert (np.abs(ours.values - general.values) < 0.03 * general.errors).all()
    np.testing.assert_allclose(ours.errors, general.errors, rtol=0.02)
    np.testing.assert_allclose(ours.chi2, general.chi2, atol=0.01)


def test_a_fit_does_not_depend_on_its_neighbours_or_the_threads(stamps):
    whole, part = fit_gaussians(stamps, 1.0, threads=2), fit_gaussians(stamps[13], 1.0, threads=1)
    np.testing.assert_array_equal(whole.values[13:14], part.values)
    np.testing.assert_array_equal(whole.covariance[13:14], part.covariance)


def test_a_stamp_without_noise_is_recovered():
    truth, _, clean = sources(5, 15, 1e4)
    np.testing.assert_allclose(fit_gaussians(clean).values, truth, rtol=1e-5, atol=1e-3)


def test_a_fixed_shape_is_kept_and_tightens_the_flux(stamps):
    shape = tuple(sources(20, 15, 30)[0][:, 3:6].T)
    held = fit_gaussians(stamps, 1.0, shape=shape)
    np.testing.assert_array_equal(held.values[:, 3:6].T, shape)
    assert (held["flux_error"] < fit_gaussians(stamps, 1.0)["flux_error"]).all()
    assert not held.flags.any()
    assert (held.dof == 221).all()


def test_loose_bounds_on_the_axes_and_a_given_start_change_nothing(stamps):
    free, widths = fit_gaussians(stamps, 1.0), dict.fromkeys(("sigma_major", "sigma_minor"), (0, 9))
    start = {"sigma_major": 1.5, "sigma_minor": 2.0}
    for other in (fit_gaussians(stamps, 1.0, bounds=b, start=start) for b in (widths, None)):
        assert (np.abs(other.values - free.values) < 0.05 * free.errors).all()
        np.testing.assert_allclose(other["flux_error"], free["flux_error"], rtol=0.02)


def test_integration_removes_the_bias_of_a_narrow_source():
    fine = gaussian((pixel_grid((180, 180)) - 9.5) / 20, 100, 4.3, 3.9, 0.6, 0.45)
    stamp = fine.reshape(9, 20, 9, 20).mean(axis=(1, 3))
    assert fit_gaussians(stamp, 1.0)["sigma_minor"] > 0.5
    found = fit_gaussians(stamp, 1.0, integrate=True).values[0, :5]
    np.testing.assert_allclose(found, [100, 4.3, 3.9, 0.6, 0.45], rtol=2e-3)


def test_counts_on_no_background_are_fitted(rng):
    result = fit_gaussians(
        rng.poisson(gaussian(XY, 20, 7, 7, 1.5, 1.5), (300, 15, 15)), noise="poisson"
    )
    assert not result.flagged(Flag.NOT_CONVERGED | Flag.NOT_DETECTED).any()
    assert result["flux"].mean() == pytest.approx(2 * np.pi * 20 * 1.5**2, rel=0.015)


def test_the_significance_is_the_root_of_the_gain_in_chi_square(stamps):
    result = fit_gaussians(stamps, 1.0)
    gain = 225 * stamps.var(axis=(1, 2)) - result.chi2
    np.testing.assert_allclose(result["significance"], np.sqrt(gain), rtol=0.005)


def test_m1_noise_smoothed_to_a_4_pixel_beam_is_covered(rng):
    truth, _, clean = sources(4000, 21, 20)
    sigma = 4 / FWHM_PER_SIGMA
    noise = gaussian_filter(rng.standard_normal((4000, 35, 35)), (0, sigma, sigma))[:, 7:-7, 7:-7]
    result = fit_gaussians(clean + noise / noise.std(), 1.0, beam=4, beam_noise="smoothed")
    covered = (np.abs(result.values - truth) < result.errors).mean(axis=0)
    assert ((covered > 0.65) & (covered < 0.71)).all(), covered
    assert not result.flagged(Flag.POOR_FIT).any()


@pytest.mark.parametrize(
    "settings", [{}, {"bounds": {"sigma_major": (1, 5), "sigma_minor": (1, 5)}}]
)
def test_m2_a_round_source_converges_and_has_no_angle(rng, settings):
    stamps = noisy(rng, 300, 20, 7, 7, 2, 2)
    stamps[0] = gaussian(XY, 20, 7, 7, 2, 2)
    result = fit_gaussians(stamps, 1.0, start={"sigma_major": 2, "sigma_minor": 2}, **settings)
    assert result.flags[0] == Flag.ANGLE_UNDETERMINED
    assert (result.flags == Flag.ANGLE_UNDETERMINED).mean() > 0.96
    assert not result.flagged(~Flag.ANGLE_UNDETERMINED).any()
    assert np.isfinite(result.errors).all()


@pytest.mark.parametrize("error", [1.0, None])
def test_m3_noise_is_not_detected_and_a_hot_pixel_is_never_clean(rng, error):
    stamps = rng.standard_normal((2000, 15, 15))
    assert fit_gaussians(stamps, error).flagged(Flag.NOT_DETECTED).mean() > 0.997
    stamps[:, 5, 6] += 30
    assert fit_gaussians(stamps[:200], error).flagged(~Flag.ANGLE_UNDETERMINED).all()
    assert fit_gaussians(np.zeros((9, 9)), error).flagged(Flag.NOT_DETECTED)


def test_m4_a_faint_source_on_the_edge_stays_within_the_stamp(rng):
    result = fit_gaussians(noisy(rng, 500, 5, 0, 7, 2, 2), 1.0)
    assert ((result.values[:, 1:3] >= -0.5) & (result.values[:, 1:3] <= 14.5)).all()
    assert result.flagged(Flag.AT_EDGE)[result["x"] == -0.5].all()
    assert np.median(np.hypot(result["x"], result["y"] - 7)) < 0.8


def test_m5_bad_pixels_are_as_if_masked(stamps):
    mask, error = np.zeros(stamps.shape, bool), np.ones(stamps.shape)
    mask[0, 7, 3:9] = True
    masked = fit_gaussians(stamps, 1.0, mask=mask)
    np.testing.assert_array_equal(
        fit_gaussians(np.ma.array(stamps, mask=mask), 1.0).values, masked.values
    )
    stamps[0, 7, 3:5], error[0, 7, 5:9] = (np.nan, np.inf), (np.nan, np.inf, 0, -1)
    stamps[1] = np.nan
    result = fit_gaussians(stamps, error)
    assert (result.flags[1], result.dof[0]) == (Flag.TOO_FEW_PIXELS, 212)
    assert np.isnan(result.values[1]).all()
    np.testing.assert_array_equal(np.delete(result.values, 1, 0), np.delete(masked.values, 1, 0))


@pytest.mark.parametrize("scale", [1e-17, 1e12])
@pytest.mark.parametrize("known", [True, False])
def test_m5_the_scale_of_the_flux_changes_nothing(stamps, scale, known):
    plain = fit_gaussians(stamps, 1.0 if known else None)
    scaled = fit_gaussians((scale * stamps).astype(np.float32), scale if known else None)
    units = np.array([scale, 1, 1, 1, 1, 1, scale])
    assert (np.abs(scaled.values / units - plain.values) < 1e-3 * plain.errors).all()
    np.testing.assert_allclose(scaled.errors / units, plain.errors, rtol=1e-3)


def test_m8_parameter_errors_follow_the_errors_of_the_data(stamps):
    small, large = (fit_gaussians(stamps, error, form="lecture") for error in (1.0, 100.0))
    np.testing.assert_allclose(large.errors, 100 * small.errors, rtol=1e-5)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"stamps": np.ones(5)}, "height, width"),
        ({"beam": -1}, "positive width"),
        ({"beam": 3, "beam_noise": "pink"}, "smoothed"),
        ({"shape": (1, 2)}, "major, minor, angle"),
        ({"fixed": {"sigma_major": 0}}, "must be positive"),
        ({"fixed": {"sx": 1}}, "sigma_major"),
        ({"start": [1, 2]}, "dictionary"),
        ({"mask": np.ones((3, 3))}, r"mask has shape \(3, 3\)"),
    ],
)
def test_a_bad_setting_says_how_to_mend_it(stamps, settings, message):
    with pytest.raises(FauveError, match=message):
        fit_gaussians(**{"stamps": stamps} | settings)


def test_a_dip_is_fitted_as_a_peak_is(stamps):
    peaks, dips = fit_gaussians(stamps, 1.0), fit_gaussians(-stamps, 1.0)
    np.testing.assert_allclose(dips.values * [-1, 1, 1, 1, 1, 1, -1], peaks.values, atol=1e-4)
    np.testing.assert_array_equal(dips.flags, peaks.flags)
