import numpy as np
import pytest
from astropy.io import fits
from astropy.table import Table
from click.testing import CliRunner

from benchmarks.gaussians import CATALOGUED, agreement
from fauve import Flag, fit_sources
from fauve.cli import main
from fauve.imaging.groups import MOST_TOGETHER, group
from fauve.models.gaussian.shapes import gaussian, pixel_grid


def run(*arguments):
    return CliRunner().invoke(main, ["sources", *map(str, arguments)])


@pytest.mark.parametrize("name", CATALOGUED)
def test_isolated_sources_agree_with_other_programs_catalogues(data, name):
    found, offsets, peaks = agreement(data / "images", name)
    assert found > 0.8
    assert np.median(offsets) < 0.15
    assert name == "ntt" or np.median(np.abs(peaks - 1)) < 0.1


def test_the_command_writes_positions_sizes_and_fluxes_on_the_sky(radio):
    output = radio.with_name("catalog.fits")
    assert "2 fits" in run(radio, "-o", output).output
    table = Table.read(output)
    assert (table["flux"].unit, table["ra"].unit) == ("Jy", "deg")
    np.testing.assert_allclose(table["flux"], [2, 1], rtol=0.05)
    np.testing.assert_allclose([table["ra"][0], table["dec"][0]], [150, 60], atol=0.1 / 3600)
    sizes = [table[name][0] for name in ("fwhm_major", "fwhm_minor", "position_angle")]
    np.testing.assert_allclose(sizes, [5, 3, 30], rtol=0.04)
    np.testing.assert_allclose(table["dec_error"], table["y_error"], rtol=0.01)
    refused = run(radio, "-o", output)
    assert (refused.exit_code, "--overwrite" in refused.output) == (1, True)


@pytest.mark.parametrize(
    "text",
    [
        "name,RA,Dec\n007,150,60\nempty,150,60.008\naway,330,-60\nagain,150,60\n",
        "name;ra;dec\n007;10:00:00;+60:00:00\nempty;10:00:00;60:00:29\naway;22:00:00;-60:00:00\nagain;10:00:00;60:00:00\n",
        "id X_IMAGE Y_IMAGE\n007 41 31\nempty 41 60\naway 3 3\nagain 41 31\n",
    ],
)
def test_given_positions_each_get_a_row_in_their_order(radio, text):
    (positions := radio.with_name("positions.txt")).write_text(text)
    result = fit_sources(radio, positions, forced=True, shape="beam")
    assert result["id"].tolist() == ["007", "empty", "away", "again"]
    assert result.flags.tolist() == [0, Flag.NOT_DETECTED, Flag.TOO_FEW_PIXELS, 0]
    np.testing.assert_allclose(result["flux"], [2, 0, np.nan, 2], atol=0.04)


def test_overlapping_sources_are_fitted_together_with_errors_that_cover(rng):
    xy, cell = pixel_grid((40, 40)), [(60, 17.2, 20.1), (25, 23.6, 21.8)]
    image = np.tile(sum(gaussian(xy, *source, 1.8, 1.5) for source in cell), (12, 12))
    result = fit_sources(1e-17 * (500 + image + rng.standard_normal(image.shape)))
    assert len(result) == 288
    assert (result["group_size"] == 2).all()
    found = np.column_stack([1e17 * result["amplitude"], result["x"] % 40, result["y"] % 40])
    pulls = (found - np.repeat(cell, 144, axis=0)) / (result.errors[:, :3] * [1e17, 1, 1])
    np.testing.assert_allclose(pulls.mean(axis=0), 0, atol=0.2)
    np.testing.assert_allclose(pulls.std(axis=0), 1, atol=0.13)


def test_a_crowd_is_cut_into_groups_that_can_be_fitted():
    places = pixel_grid((9, 9)).reshape(2, -1).T * 4
    assert np.bincount(group(places, np.ones(81))).max() == MOST_TOGETHER


def test_an_empty_sky_gives_an_empty_catalogue_with_the_usual_columns(radio, tmp_path):
    empty = fit_sources(radio, threshold=1e4)
    assert len(empty) == 0
    assert list(empty.to_dict()) == list(fit_sources(radio).to_dict())
    empty.write(tmp_path / "empty.fits")


def test_a_border_of_zeros_is_not_sky(rng):
    image = 100 + gaussian(pixel_grid((90, 90)), 20, 50, 40, 2, 2) + rng.standard_normal((90, 90))
    result = fit_sources(np.pad(image, 30))
    np.testing.assert_allclose(result.values[:, [1, 2, 6]], [[80, 70, 100]], atol=0.3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--forced"], "give positions"),
        (["--threshold", "0"], "2 sigma or more"),
        (["--beam", "3,2"], "MAJOR,MINOR,DEGREES"),
        (["--hdu", "3"], "choose from 0 PRIMARY"),
        (["--positions", "absent.csv"], "absent.csv"),
    ],
)
def test_a_bad_option_gets_one_clear_line(radio, options, message):
    outcome = run(radio, *options)
    assert outcome.exit_code
    assert message in outcome.output.splitlines()[-1]


def test_single_counts_are_not_sources(rng):
    assert (
        len(fit_sources(rng.poisson(gaussian(pixel_grid((64, 64)), 20, 30, 30, 2, 2, 0, 0.05))))
        == 1
    )


def test_a_companion_without_a_peak_is_found_but_a_halo_is_not_one(rng):
    xy = pixel_grid((60, 120))
    pair = gaussian(xy, 300, 30, 30, 2, 2) + gaussian(xy, 80, 34.5, 31, 2, 2)
    haloed = gaussian(xy, 300, 90, 30, 2, 2) + gaussian(xy, 60, 90, 30, 4, 4)
    result = fit_sources(pair + haloed + rng.standard_normal(pair.shape))
    result = result.select(np.argsort(result["x"]))
    np.testing.assert_allclose(result.values[:, 1:3], [[30, 30], [34.5, 31], [90, 30]], atol=0.1)
    assert result.flagged(Flag.POOR_FIT).tolist() == [False, False, True]


@pytest.mark.parametrize("width", [5, 5 / 3600**2])
def test_a_beam_in_the_wrong_unit_is_named_with_its_remedy(radio, width):
    for key in ("BMAJ", "BMIN"):
        fits.setval(radio, key, value=width)
    outcome = run(radio)
    assert outcome.exit_code == 1
    assert all(word in outcome.output for word in ("radio.fits", "BMAJ", "--beam"))
    assert "2 fits" in run(radio, "--beam", "5,3,120").output


@pytest.mark.parametrize("shape", [None, (2.04, 1.53, 0)])
def test_a_bright_source_that_is_nearly_gaussian_is_clean_and_within_its_errors(rng, shape):
    xy = pixel_grid((80, 80))
    source = gaussian(xy, 1, 40.3, 39.8, 2, 1.5)
    source *= 3000 * (1 + 0.03 * np.cos(np.hypot(xy[0] - 40.3, xy[1] - 39.8)))
    result = fit_sources(source + rng.standard_normal(source.shape), [[40, 40]], shape=shape)
    assert result.flags == 0 and result.chi2 > 20 * result.dof
    assert abs(result["flux"] - source.sum()) < 2 * result["flux_error"] < 0.1 * source.sum()


def test_the_brightest_sources_of_a_real_map_are_clean_and_agree_with_aegeans(data):
    result = fit_sources(data / "images/parkes/1904-66_SIN.fits").select([0, 1])
    theirs = np.sort(Table.read(data / "images/parkes/1904_comp.fits")["peak_flux"])[:-3:-1]
    assert not result.flags.any()
    assert (np.abs(result["amplitude"] - theirs) < result["amplitude_error"]).all()
