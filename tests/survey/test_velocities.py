from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits

import fauve
from fauve.cli.fit import summary_lines
from fauve.spectra.wavelengths import SPEED_OF_LIGHT, convert_medium
from fauve.survey.shards import merge_shards

N_STARS, N_NIGHTS = 100, 4
SUN = {"teff": 5700, "logg": 4.2, "mh": -0.1, "alpha": 0.1}


@pytest.fixture(scope="module")
def nights(tmp_path_factory, fitter):
    """A file for each night. Only the first star moves, by 10 km/s on the last."""
    folder = tmp_path_factory.mktemp("nights")
    for night in range(N_NIGHTS):
        stars = fauve.simulate(fitter.grid, N_STARS, snr=50, stars=SUN | {"rv": 20}, seed=night)
        shifts = np.zeros(N_STARS)
        shifts[0] = 10 * (night == N_NIGHTS - 1)
        dated = replace(stars, barycentric=shifts, columns={"mjd": np.full(N_STARS, 6e4 + night)})
        fauve.write_spectra(folder / f"{night}.h5", dated)
    return folder


def test_a_star_that_moves_stands_out_and_the_rest_follow_chi_square(fitter, nights):
    result = fauve.fit_survey(fitter, nights, exposures=True).result
    assert result["mjd"].tolist() == np.repeat(6e4 + np.arange(N_NIGHTS), N_STARS).tolist()
    assert (result["n_exposures"] == N_NIGHTS).all()
    chi2 = result["rv_chi2"].reshape(N_NIGHTS, N_STARS)
    assert (chi2 == chi2[0]).all() and chi2[0, 0] > 30
    assert result["rv_scatter"][0] == pytest.approx(np.std([0, 0, 0, 10], ddof=1), abs=1)
    assert chi2[0, 1:].mean() == pytest.approx(1, abs=3 * np.sqrt(2 / 3 / N_STARS))
    assert all(column.meta for column in result.to_table().itercols())


def test_the_statistics_span_shards_and_joining_keeps_the_dates_apart(fitter, nights, tmp_path):
    for i in (1, 2):
        fauve.fit_survey(fitter, nights, tmp_path / f"{i}.fits", shard=(i, 2), exposures=True)
    merge_shards(tmp_path, tmp_path / "all.vot")
    whole = fauve.fit_survey(fitter, nights, exposures=True).result
    np.testing.assert_equal(fauve.read_catalog(tmp_path / "all.vot").to_dict(), whole.to_dict())
    twice = [fauve.read_spectra(nights, exposures=True)] * 2
    joined = fauve.read_spectra(twice, join=True, exposures=True)
    assert (len(joined), len(joined.arms)) == (N_STARS * N_NIGHTS, 2)


def test_exposures_need_ids_and_a_velocity(fitter, nights, tmp_path):
    fauve.write_spectra(tmp_path / "a.h5", replace(fauve.simulate(fitter.grid, 2), ids=None))
    with pytest.raises(fauve.FauveError, match="which star"):
        fauve.fit_survey(fitter, tmp_path / "a.h5", exposures=True)
    with pytest.raises(fauve.FauveError, match="rv"):
        fauve.fit_survey(fitter.replace(rv=False), nights, exposures=True)


def test_the_summary_counts_velocities_that_disagree_with_the_pipelines(fitter, tmp_path):
    star = fauve.simulate(fitter.grid, 1, snr=50, stars=SUN | {"rv": 20})
    arrays = {"wavelength": convert_medium(star.wavelength, star.medium, "vacuum")}
    arrays |= {"flux": star.flux[0], "ivar": np.full(star.n_pixels, star.error.item() ** -2)}
    table = fits.BinTableHDU(np.rec.fromarrays(list(arrays.values()), names=list(arrays)))
    for obsid, z in enumerate([20 / SPEED_OF_LIGHT, 90 / SPEED_OF_LIGHT, -9999], 1):
        header = fits.Header({"TELESCOP": "LAMOST", "OBSID": obsid, "Z": z, "Z_ERR": 1e-5})
        fits.HDUList([fits.PrimaryHDU(header=header), table]).writeto(tmp_path / f"{obsid}.fits")
    summary = fauve.fit_survey(fitter, tmp_path, resolution=float(star.resolution))
    np.testing.assert_allclose(summary.result["rv_pipeline"], [20, 90, np.nan])
    assert any(line.startswith("1 spectrum had no flag, yet rv") for line in summary_lines(summary))
