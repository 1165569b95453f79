import gzip
import zipfile

import numpy as np
import pytest
from astropy.io import fits, votable
from astropy.table import Table, vstack

from fauve import read_spectra
from fauve.correlation import check_correlation
from fauve.formats import iter_spectra
from fauve.formats.layouts import gaia
from fauve.formats.text import sheets

IDS = [5937083312263887617, 2131314401800665345]


@pytest.fixture(params=[2401, 961])
def flux(request, rng):
    flux = rng.normal(1, 0.02, (2, request.param)).astype(np.float32)
    flux[0, :3] = np.nan
    return flux


def pixels(flux):
    columns = {"wavelength": np.linspace(846, 870, len(flux)).round(3)}
    columns |= {"flux": np.ma.masked_invalid(flux), "flux_error": np.ma.masked_invalid(flux / 50)}
    return Table(columns, units={"wavelength": "nm"})


def as_csv(path, stars):
    tables = [pixels(flux) for _, flux in stars]
    for table, (name, _) in zip(tables, stars, strict=True):
        table.add_columns(
            [name, 1, 251.5, -51.5], [0] * 4, ["source_id", "solution_id", "ra", "dec"]
        )
    vstack(tables).write(path, format="ascii.csv")


def as_ecsv(path, stars):
    table = pixels(stars[0][1])
    table.meta.update(source_id=stars[0][0], solution_id=1, spatialLocation=[251.5, -51.5])
    table.write(path, format="ascii.ecsv", delimiter=",")


def as_fits(path, stars):
    hdus = [fits.table_to_hdu(pixels(flux)) for _, flux in stars]
    for hdu, (name, _) in zip(hdus, stars, strict=True):
        hdu.header.update(SOURCEID=str(name), SOLUTION="1", POS="(251.5, -51.5)")
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(path)


def as_votable(path, stars):
    document = votable.tree.VOTableFile()
    document.resources.append(resource := votable.tree.Resource())
    for name, flux in stars:
        resource.tables.append(
            table := votable.tree.TableElement.from_table(document, pixels(flux))
        )
        place = {"name": "spatialLocation", "datatype": "double", "arraysize": "2"}
        table.params.append(votable.tree.Param(document, value="251.5 -51.5", **place))
        table.params.append(
            votable.tree.Param(document, name="source_id", datatype="long", value=name)
        )
    document.to_xml(str(path), tabledata_format="binary2")


def check(spectra, flux):
    assert spectra.ids.tolist() == list(map(str, IDS))
    assert (spectra.medium, spectra.resolution) == ("vacuum", 11500)
    assert spectra.columns["index"].tolist() == [0, 1]
    assert (spectra.columns["ra"][1], spectra.columns["dec"][1]) == (251.5, -51.5)
    np.testing.assert_allclose(spectra.wavelength, np.linspace(8460, 8700, flux.shape[1]))
    np.testing.assert_allclose([spectra.flux, 50 * spectra.error], [flux, flux], rtol=1e-6)
    expected = [0.78, 0.40, 0.13, 0.03] if flux.shape[1] == 2401 else [0.235]
    np.testing.assert_allclose(spectra.correlation, expected, atol=1e-3)


@pytest.mark.parametrize("write", [as_csv, as_ecsv, as_fits, as_votable])
def test_a_zip_from_datalink_gives_its_rvs_spectra_alone(write, flux, tmp_path):
    with zipfile.ZipFile(tmp_path / "download", "w", zipfile.ZIP_DEFLATED) as archive:
        for i, star in enumerate(zip(IDS, flux, strict=True)):
            write(tmp_path / str(i), [star])
            archive.write(tmp_path / str(i), f"RVS-Gaia DR3 {i}")
        archive.writestr("MCMC_MSC-Gaia DR3 1.csv", "source_id,solution_id,teff1,logg1\n1,2,3,4\n")
    check(read_spectra(tmp_path / "download"), flux)


@pytest.mark.parametrize("write", [as_csv, as_fits, as_votable])
def test_one_file_may_hold_many_stars(write, flux, tmp_path):
    write(tmp_path / "RVS_COMBINED", list(zip(IDS, flux, strict=True)))
    check(read_spectra(tmp_path / "RVS_COMBINED"), flux)


@pytest.mark.parametrize("form", ["fits", "votable", "ascii.ecsv"])
def test_the_raw_structure_has_a_row_of_arrays_for_each_star(form, flux, tmp_path):
    table = Table({"source_id": IDS, "solution_id": [1, 1], "ra": [251.5] * 2, "dec": [-51.5] * 2})
    for name, values in (("flux", flux), ("flux_error", flux / 50)):
        table[name] = np.empty(2, object)
        table[name][:] = list(values)
    table.write(tmp_path / "RVS_RAW", format=form)
    check(read_spectra(tmp_path / "RVS_RAW"), flux)


def write_bulk(path, ids, flux):
    def cell(values, missing):
        return '"[{}]"'.format(",".join(map(str, values)).replace("nan", missing))

    header = "# %ECSV 1.0\n# ---\n# delimiter: ','\n# datatype:\n# -\n#   name: source_id\n"
    header += "source_id,solution_id,ra,dec,flux,flux_error,combined_transits\n"
    rows = (
        f"{name},1,251.5,-51.5,{cell(row, 'NaN')},{cell(row / 50, 'null')},null\n"
        for name, row in zip(ids, flux, strict=True)
    )
    path.write_bytes(gzip.compress((header + "".join(rows)).encode(), 1))


def test_a_bulk_file_gets_its_wavelengths_from_its_length(flux, tmp_path):
    write_bulk(path := tmp_path / "RvsMeanSpectrum_000000-003111.csv.gz", IDS, flux)
    check(read_spectra(path), flux)


def test_a_bulk_file_is_streamed_in_blocks(rng, tmp_path, monkeypatch, refused):
    monkeypatch.setattr(sheets.whole_lines, "__defaults__", (50_000,))
    flux = rng.normal(1, 0.02, (12, 961)).round(4)
    write_bulk(path := tmp_path / "bulk.csv.gz", range(12), flux)
    chunks = list(iter_spectra(path, start=2))
    assert len(chunks) > 3
    assert np.concatenate([chunk.columns["index"] for chunk in chunks]).tolist() == [*range(2, 12)]
    assert np.vstack([chunk.flux for chunk in chunks]).tolist() == flux[2:].tolist()
    path.write_bytes(path.read_bytes()[:-5000])
    refused(path, "cut short")


@pytest.mark.parametrize("step", [0.05, 0.25, 0.3])
def test_the_correlation_is_that_of_transits_interpolated_at_random_phases(step, rng):
    samples, detector = np.arange(0, 60, step), np.arange(-1, 61, 0.245)
    noise = np.array(
        [
            np.interp(samples, detector + phase, rng.standard_normal(len(detector)))
            for phase in rng.uniform(0, 0.245, 400)
        ]
    )
    lags = check_correlation(gaia.noise_correlation(step))
    measured = [np.mean(noise[:, lag:] * noise[:, :-lag]) for lag in range(1, len(lags) + 2)]
    np.testing.assert_allclose(measured / noise.var(), [*lags, 0], atol=0.015)


def test_a_plain_table_in_the_same_window_is_not_taken_for_gaias(flux, tmp_path):
    pixels(flux[1]).write(tmp_path / "mine.csv")
    spectra = read_spectra(tmp_path / "mine.csv")
    assert spectra.medium is None and spectra.correlation is None


def test_xp_spectra_are_refused_by_name(data, tmp_path, refused):
    archives = sorted((data / "formats" / "gaia_datalink_xp").iterdir())
    assert len(archives) == 4
    for path in archives:
        refused(path, "Gaia XP")
        with zipfile.ZipFile(path) as archive:
            archive.extractall(tmp_path)
    for path in tmp_path.glob("XP_*"):
        refused(path, "Gaia XP")
