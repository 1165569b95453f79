import math

import numpy as np
import pytest
from scipy.linalg import toeplitz
from scipy.optimize import curve_fit, least_squares

import fauve
from benchmarks import nist
from fauve import FauveError, Flag, fit_likelihood, fit_model
from fauve.likelihood.noise import Correlation
from fauve.models.function.curves import CurveModel

X = np.linspace(0, 5, 40)
TRUTH, START = np.array([3, 1.2, 0.5]), [1, 1, 0]


def decay(x, amplitude, rate, floor):
    return amplitude * np.exp(-rate * x) + floor


def line(x, offset, slope):
    return offset + slope * x


@pytest.fixture
def y(rng):
    return decay(X, *TRUTH) + 0.1 * rng.standard_normal(len(X))


def assert_same(one, other, rtol=1e-5):
    np.testing.assert_allclose(one.values, other.values, rtol=rtol)
    np.testing.assert_allclose(one.errors, other.errors, rtol=10 * rtol)


def assert_covers(result, truth):
    covered = (np.abs(result.values - truth) < result.errors).mean(axis=0)
    assert ((covered > 0.65) & (covered < 0.71)).all(), covered


def test_default_settings_match_the_certified_values(data):
    fits = [(fit_model(*case.problem), case) for case in nist.cases(data / "nist")]
    right = [nist.digits(fit.values[0], case.values) >= 6 for fit, case in fits]
    assert sum(right) >= 52
    assert sum(nist.digits(fit.errors[0], case.errors) >= 4 for fit, case in fits) >= 50
    assert [not fit.flags[0] for fit, _ in fits] == right


@pytest.mark.parametrize("error", [None, 0.1, 0.1 + X / 50])
def test_a_fit_agrees_with_curve_fit(y, error):
    result = fit_model(decay, X, y, START, error)
    sigma = None if error is None else error + 0 * X
    values, covariance = curve_fit(decay, X, y, START, sigma, absolute_sigma=error is not None)
    assert result.names == ("amplitude", "rate", "floor")
    np.testing.assert_allclose(result.values[0], values, rtol=1e-5)
    np.testing.assert_allclose(result.covariance[0], covariance, rtol=1e-3)
    assert (result.dof[0], result.flags[0]) == (37, 0)


def test_an_analytic_jacobian_gives_the_same_as_an_array_or_a_list(y):
    def slopes(x, amplitude, rate, floor):
        return [np.exp(-rate * x), -amplitude * x * np.exp(-rate * x), 1]

    def matrix(x, *parameters):
        return np.column_stack(np.broadcast_arrays(*slopes(x, *parameters)))

    for jacobian in (slopes, matrix):
        found = fit_model(decay, X, [y, 2 * y], START, jacobian=jacobian)
        assert_same(found, fit_model(decay, X, [y, 2 * y], START))


def test_a_fit_does_not_depend_on_its_batch_or_the_threads(rng):
    batch = decay(X, *TRUTH) + 0.3 * rng.standard_normal((3000, len(X)))
    batch[5] = np.nan
    whole = fit_model(decay, X, batch, START, threads=2)
    assert whole.flags[5] == Flag.TOO_FEW_PIXELS
    for rows in (slice(7, 8), slice(2000, 2100)):
        part = fit_model(decay, X, batch[rows], START)
        np.testing.assert_array_equal(part.values, whole.values[rows])
        np.testing.assert_array_equal(part.covariance, whole.covariance[rows])


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a, b, c: np.array([a * math.exp(-b * t) + c for t in x]),
        lambda x, a, b, c: decay(x, a, b if b > 0 else 0, c),
        lambda x, a, b, c: a * np.exp(-b * x) + np.mean(c),
    ],
)
def test_functions_that_do_not_broadcast_are_looped_over(y, function):
    assert_same(fit_model(function, X, [y, 2 * y], START), fit_model(decay, X, [y, 2 * y], START))


def test_each_data_set_may_have_its_own_x(rng):
    x = rng.uniform(0, 5, (4, 30))
    y = decay(x, *TRUTH) + 0.1 * rng.standard_normal(x.shape)
    alone = fit_model(decay, x[2], y[2], START)
    assert_same(fit_model(decay, x, y, START, batch=True).select(2), alone)
    assert_same(fit_model(decay, x, y, np.tile(START, (4, 1))).select(2), alone)


def test_poisson_fits_are_unbiased_at_low_counts(rng):
    counts = rng.poisson(line(X, 2, 0.5), (4000, len(X)))
    result = fit_model(line, X, counts, [1, 1], noise="poisson")
    np.testing.assert_allclose(result.values.mean(axis=0), [2, 0.5], atol=0.025)
    assert_covers(result, [2, 0.5])
    assert not result.flags.any()


def test_correlated_noise_is_covered_and_a_covariance_fits_more_tightly(rng):
    lags = [0.6, 0.2]
    batch = line(X, 1, 2) + Correlation.at_lags(lags).draw(rng, 3000, X.shape)
    batch[::2, 3] = np.nan
    plain = fit_model(line, X, batch, [0, 0], 1.0, correlation=lags)
    weighed = fit_model(line, X, batch, [0, 0], covariance=toeplitz([1, *lags] + [0] * 37))
    assert_covers(plain, [1, 2])
    assert_covers(weighed, [1, 2])
    assert (weighed.errors < plain.errors).all()
    estimated = fit_model(line, X, batch, [0, 0], correlation=lags)
    assert np.mean(estimated["noise"] ** 2) == pytest.approx(1, abs=0.02)


def test_sandwich_errors_hold_when_the_stated_errors_are_wrong(rng):
    x = np.linspace(-1, 1, 300)
    batch = line(x, 1, 2) + 3 * x**2 * rng.standard_normal((3000, 300))
    assert_covers(fit_model(line, x, batch, [0, 0], 0.1, errors="sandwich"), [1, 2])


@pytest.mark.parametrize("known", [True, False])
def test_a_prior_is_weighed_against_the_data(rng, known):
    y = 1e-9 * rng.standard_normal(400)
    error = 1e-9 if known else None
    result = fit_model(lambda x, mean: mean, None, y, [0], error, priors={"mean": (1e-10, 5e-11)})
    assert result.errors[0, 0] == pytest.approx(5e-11 / 2**0.5, rel=0.05)
    assert result.values[0, 0] == pytest.approx((y.mean() + 1e-10) / 2, abs=4e-12)


def test_a_fixed_parameter_is_as_if_written_into_the_function(y):
    held = fit_model(decay, X, y, {"floor": 0, "rate": 1, "amplitude": 1}, fixed={"floor": 0.5})
    written = fit_model(lambda x, a, b: decay(x, a, b, 0.5), X, y, [1, 1])
    np.testing.assert_allclose(held.errors[0], [*written.errors[0], 0], rtol=1e-5)
    assert (held["floor"], held.dof, held.flags) == (0.5, 38, 0)


def test_parameters_that_cannot_be_told_apart_are_flagged(y):
    result = fit_model(lambda x, a, b, c: a + b + c * x, X, y, [1, 1, 1], 1.0)
    assert result.flagged(Flag.UNCONSTRAINED)
    assert np.isinf(result.errors[0]).tolist() == [True, True, False]


def test_a_wrong_model_is_flagged(y):
    assert fit_model(line, X, y, [0, 0], 0.1).flags == Flag.POOR_FIT


@pytest.mark.parametrize("scale", [1e-17, 1e12])
def test_m5_the_scale_of_the_data_and_a_nan_change_nothing(y, scale):
    expected = fit_model(decay, X[1:], y[1:], START)
    y[0] = np.nan
    result = fit_model(decay, X, scale * y, [scale, 1, 0], bounds={"rate": (0, 9)})
    np.testing.assert_allclose(result.values, expected.values * [scale, 1, scale], rtol=1e-5)
    np.testing.assert_allclose(result.errors, expected.errors * [scale, 1, scale], rtol=1e-4)


@pytest.mark.parametrize("start", [[0, 0], [1, 1]])
def test_m6_a_best_value_of_zero_has_the_right_error(start):
    x = np.linspace(-1, 1, 21)
    result = fit_model(line, x, 5 + x**2, start, 1.0)
    assert abs(result["slope"][0]) < 1e-6
    np.testing.assert_allclose(result.errors[0], [21**-0.5, (x @ x) ** -0.5], rtol=1e-5)


def test_m7_bounds_are_flagged_left_or_ignored(y):
    free = fit_model(decay, X, y, START)
    limited = fit_model(decay, X, y, START, bounds={"rate": (0, 0.8)})
    assert (limited["rate"], limited.flags) == (0.8, Flag.AT_EDGE)
    for bounds in ({"rate": (1, 2), "floor": (0, None)}, {"rate": (-50, 50)}):
        result = fit_model(decay, X, y, START, bounds=bounds)
        assert_same(result, free)
        assert result.flags == 0


def test_the_function_is_never_called_out_of_bounds(y):
    def guarded(x, amplitude, rate, floor):
        assert np.all((rate >= 0.5) & (rate <= 0.8))
        return decay(x, amplitude, rate, floor)

    assert fit_model(guarded, X, y, START, bounds={"rate": (0.5, 0.8)})["rate"] == 0.8


def test_m8_parameter_errors_follow_the_errors_of_the_data(y):
    small, large = (fit_model(decay, X, y, START, error) for error in (0.1, 10))
    np.testing.assert_allclose(large.errors, 100 * small.errors, rtol=1e-5)


def test_m9_degrees_of_freedom_count_the_pixels_of_an_image(rng):
    def plane(xy, offset, dx, dy):
        return offset + dx * xy[0] + dy * xy[1]

    xy = np.meshgrid(np.arange(30), np.arange(20))
    result = fit_model(plane, xy, plane(xy, 1, 2, 3) + rng.standard_normal((20, 30)), [0, 0, 0])
    assert (len(result), result.dof[0]) == (1, 597)
    assert result["noise"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("careful", [False, True])
def test_derivatives_suit_a_narrow_feature_far_from_zero(rng, monkeypatch, careful):
    monkeypatch.setattr(CurveModel, "by_qr", careful)

    def dip(t, depth, centre, width):
        return 1 - depth * np.exp(-0.5 * ((t - centre) / width) ** 2)

    t, epoch = np.arange(-64, 64) / 1024, 2_460_000
    y = dip(t, 0.1, 0, 0.01) + 0.003 * rng.standard_normal(len(t))
    near, far = (fit_model(dip, t + t0, y, [0.2, t0 + 0.004, 0.02]) for t0 in (0, epoch))
    assert (np.abs(far.values - [0, epoch, 0] - near.values) < 1e-3 * near.errors).all()
    np.testing.assert_allclose(far.errors, near.errors, rtol=1e-3)


def test_a_polynomial_in_years_needs_no_centring(rng):
    years, y = np.linspace(2000, 2020, 50), rng.standard_normal(50)
    result = fit_model(lambda x, a, b, c: a * x**2 + b * x + c, years, y, [1, 1, 1], 1.0)
    values, covariance = np.polyfit(years - 2010, y, 2, cov="unscaled")
    assert result["a"] == pytest.approx(values[0], rel=1e-4)
    assert result["a_error"] == pytest.approx(covariance[0, 0] ** 0.5, rel=1e-4)


def test_a_function_in_single_precision_gets_larger_steps(y):
    single = fit_model(lambda x, *p: decay(x, *p).astype(np.float32), X, y, START)
    assert_same(single, fit_model(decay, X, y, START), rtol=1e-3)


def test_a_log_likelihood_gives_the_textbook_estimates(rng):
    sample = 1e3 + 0.02 * rng.standard_normal(200)

    def terms(mean, sigma):
        return -0.5 * ((sample - mean) / sigma) ** 2 - np.log(sigma)

    errors = sample.std() / np.sqrt([200, 400])
    result = fit_likelihood(lambda mean, sigma: terms(mean, sigma).sum(), [990, 1])
    assert (np.abs(result.values[0] - [sample.mean(), sample.std()]) < 1e-3 * errors).all()
    np.testing.assert_allclose(result.errors[0], errors, rtol=1e-3)
    assert result["log_likelihood"] == pytest.approx(terms(*result.values[0]).sum())
    assert result.flags == 0
    robust = fit_likelihood(terms, [990, 1], errors="sandwich", bounds={"sigma": (1e-3, 9)})
    np.testing.assert_allclose(robust.errors[0], errors, rtol=0.15)


def test_a_log_likelihood_may_peak_on_a_bound():
    result = fit_likelihood(lambda rate: -3 * rate, [1], bounds={"rate": (0, None)})
    assert result["rate"] == 0
    assert result.flagged(Flag.AT_EDGE)


def test_the_bound_on_a_poisson_rate_is_its_root_over_n():
    bound = fauve.cramer_rao(lambda x, rate: rate + 0 * x, X, [9], noise="poisson")
    assert bound.errors[0, 0] == pytest.approx(3 / 40**0.5)
    assert bound["fisher"][0, 0, 0] == pytest.approx(40 / 9)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"start": [1, 1]}, r"amplitude, rate, floor"),
        ({"start": [1, -1e4, 0]}, "not finite at the start"),
        ({"y": np.ones(7)}, r"returns shape \(40,\)"),
        ({"error": np.ones(7)}, r"error has shape \(7,\)"),
        ({"error": 0}, "positive number"),
        ({"noise": "poisson", "error": 1}, "follows from the counts"),
        ({"noise": "poisson", "y": -X}, "cannot be negative"),
        ({"covariance": -np.eye(40)}, "positive definite"),
        ({"jacobian": decay}, r"give \(40, 3\)"),
        ({"errors": "jackknife"}, "sandwich"),
        ({"sigma": 1}, "no setting 'sigma'"),
    ],
)
def test_a_bad_setting_says_how_to_mend_it(y, changes, message):
    with pytest.raises(FauveError, match=message):
        fit_model(**{"function": decay, "x": X, "y": y, "start": START} | changes)


def test_an_exact_fit_converges():
    result = fit_model(line, X, 2 * X, [1, 1])
    np.testing.assert_allclose(result.values, [[0, 2]], atol=1e-14)
    assert result.flags == 0


def test_a_gap_in_x_is_left_out(y):
    x = np.where(np.arange(40) == 0, np.nan, X)
    assert_same(fit_model(decay, x, y, START), fit_model(decay, X[1:], y[1:], START))


@pytest.mark.parametrize("start", [[1, 1], [0, 1]])
def test_a_poisson_model_that_touches_zero_still_finds_its_maximum(rng, start):
    counts = rng.poisson(line(X, 0, 0.5), (300, len(X)))
    result = fit_model(line, X, counts, start, noise="poisson")
    through_zero = fit_model(line, X, counts, start, noise="poisson", fixed={"offset": 0})
    assert (result.chi2 < through_zero.chi2 + 1e-3).all()
    assert not result.flags.any()


def test_a_chain_is_as_wide_as_correlated_noise_makes_the_errors(y):
    result = fit_model(
        decay, X, y, START, 0.1, correlation=[0.6, 0.2], optimiser="mcmc", fixed={"floor": 0.5}
    )
    np.testing.assert_allclose(
        result["chain"][0].std(axis=0), result.errors[0], rtol=0.1, atol=1e-12
    )
    assert (result.errors > 1.3 * fit_model(decay, X, y, START, 0.1, fixed={"floor": 0.5}).errors)[
        0, :2
    ].all()


def test_a_prior_on_one_fit_leaves_the_others_exactly_alone(y):
    both = fit_model(decay, X, [y, y], START, priors={"rate": ([1, np.nan], 0.1)})
    np.testing.assert_array_equal(both.values[1:], fit_model(decay, X, y, START).values)


def rotated(xy, peak, x, y, major, minor, angle):
    dx, dy = xy[0] - x, xy[1] - y
    along, across = dx * np.cos(angle) + dy * np.sin(angle), dy * np.cos(angle) - dx * np.sin(angle)
    return peak * np.exp(-0.5 * (along / major) ** 2 - 0.5 * (across / minor) ** 2)


@pytest.mark.parametrize("minor", [2.5, 2.5001])
def test_a_parameter_with_no_effect_at_the_start_does_not_leap(rng, minor):
    xy, truth = tuple(np.indices((21, 21), float)), [20, 10, 10, 3, 2, 0.6]
    stamps = rotated(xy, *truth) + rng.standard_normal((100, 21, 21))
    result = fit_model(rotated, xy, stamps, [15, 9.5, 10.3, 2.5, minor, 0], 1.0)
    least = [
        2 * least_squares(lambda p, y=y: (rotated(xy, *p) - y).ravel(), truth, method="lm").cost
        for y in stamps
    ]
    np.testing.assert_allclose(result.chi2, least, rtol=1e-7)
    assert not result.flags.any()
    assert np.abs(result["angle"]).max() < 100  # Whole turns are harmless, while digits remain.


def test_a_parameter_that_changes_only_the_rounding_stays_where_it_is(y):
    def turned(x, amplitude, rate, floor, angle):
        return decay(np.hypot(x * np.cos(angle), x * np.sin(angle)), amplitude, rate, floor)

    result = fit_model(turned, X, y, [*START, 0.3], 0.1)
    assert (result["angle"], result.flags) == (0.3, Flag.UNCONSTRAINED)
    np.testing.assert_allclose(
        result.values[:, :3], fit_model(decay, X, y, START, 0.1).values, 1e-4
    )


def wave(x, amplitude, period, phase):
    return amplitude * np.sin(2 * np.pi * x / period + phase)


@pytest.mark.parametrize("sampling", ["dense", "sparse", "unsorted"])
def test_without_errors_a_fit_that_leaves_structure_is_flagged(rng, sampling):
    x = {"dense": np.linspace(0, 100, 200), "sparse": np.arange(0, 100, 1.8)}.get(sampling)
    x = rng.uniform(0, 100, 200) if x is None else x
    y = wave(x, 1, 7.3, 0) + 0.1 * rng.standard_normal((20, len(x)))
    assert fit_model(wave, x, y, [1, 10, 0]).flagged(Flag.POOR_FIT).all()
    assert not fit_model(wave, x, y, [1, 7.25, 0]).flags.any()


@pytest.mark.parametrize("n", [5, 12, 40, 300])
def test_noise_is_not_taken_for_structure_even_if_uneven_or_wild(rng, n):
    x = np.linspace(0, 5, n)
    noises = rng.normal(size=(3000, n)), rng.normal(size=(3000, n)) * np.exp(-2 * x)
    y = np.vstack([*noises, rng.standard_t(2, (3000, n))])
    assert np.count_nonzero(fit_model(line, x, y, [0, 0]).flags) <= 1
