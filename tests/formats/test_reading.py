import io
import pickle
import tracemalloc
import zipfile
from dataclasses import replace

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from astropy import units
from astropy.nddata import InverseVariance
from astropy.table import QTable, Table

from fauve import FauveError, Spectra, read_spectra, write_spectra
from fauve.formats import ReadOptions, count_spectra, iter_spectra, list_files

BINARY = ["fits", "h5", "parquet", "npz"]


def same(found, expected):
    assert found.ids.tolist() == expected.ids.tolist()
    assert (found.medium, found.arms) == (expected.medium, expected.arms)
    for name in ("flux", "error", "wavelength", "resolution", "fwhm", "mask", "barycentric"):
        ours, theirs = getattr(found, name), getattr(expected, name)
        assert np.shape(ours) == np.shape(theirs) and (ours is None) == (theirs is None), name
        if theirs is not None:
            np.testing.assert_allclose(ours, theirs, rtol=1e-7, err_msg=name)


@pytest.mark.parametrize("suffix", [*BINARY, "csv.gz"])
def test_what_is_written_in_chunks_is_read_back(suffix, survey, tmp_path):
    write_spectra(path := tmp_path / f"a.{suffix}", (survey[:3], survey[3:]), 7)
    found = read_spectra(path.rename(tmp_path / "unnamed"), carry=["teff"])
    same(found, survey)
    gaias = ["source_id"] * (suffix == "csv.gz")
    assert list(found.columns) == [*gaias, "file", "index", "ra", "dec", "teff"]
    assert found.columns["teff"].tolist() == survey.columns["teff"].tolist()


@pytest.mark.parametrize("suffix", BINARY)
def test_what_differs_between_spectra_is_read_back(suffix, survey, tmp_path):
    own = np.arange(1.0, 8)[:, None]
    fields = {"wavelength": survey.wavelength + own, "resolution": None, "fwhm": own}
    fields |= {"mask": survey.flux > 1.1, "arms": (900, 61), "barycentric": own * [1, 2]}
    varied = replace(survey, correlation=[0.3, 0.1], **fields)
    write_spectra(tmp_path / f"a.{suffix}", varied)
    same(found := read_spectra(tmp_path / f"a.{suffix}"), varied)
    assert found.correlation.tolist() == [0.3, 0.1]


@pytest.mark.parametrize("suffix", ["fits", "parquet", "csv.gz"])
def test_other_programs_can_read_what_is_written(suffix, survey, tmp_path):
    write_spectra(path := tmp_path / f"a.{suffix}", survey[:2])
    table = (
        pq.read_table(path).to_pydict()
        if suffix == "parquet"
        else Table.read(path, format="fits" if suffix == "fits" else "ascii.ecsv")
    )
    np.testing.assert_allclose(table["flux"][1], survey.flux[1])


@pytest.mark.parametrize("suffix", BINARY)
def test_a_worker_can_read_its_own_rows(suffix, survey, tmp_path):
    write_spectra(path := tmp_path / f"a.{suffix}", (survey[:3], survey[3:]), 7)
    assert count_spectra(path) == 7
    first, second = iter_spectra(path, start=2, stop=6, chunk_size=3)
    same(first, survey[2:5])
    same(second, survey[5])
    assert second.columns["index"].tolist() == [5] and second.columns["file"][0] == str(path)


@pytest.mark.parametrize("suffix", ["fits", "h5", "npz"])
def test_streaming_holds_only_a_chunk(suffix, survey, tmp_path):
    write_spectra(path := tmp_path / f"a.{suffix}", [survey[np.zeros(500, int)]] * 4, 2000)
    next(iter_spectra(path, chunk_size=1))
    tracemalloc.start()
    assert sum(map(len, iter_spectra(path, chunk_size=50))) == 2000
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < path.stat().st_size / 5


def test_a_wrong_count_or_an_existing_file_leaves_everything_as_it_was(survey, tmp_path):
    with pytest.raises(FauveError, match="announced"):
        write_spectra(tmp_path / "a.fits", [survey], 8)
    with pytest.raises(FauveError, match="8460 to 8700 Angstrom in vacuum"):
        write_spectra(tmp_path / "a.csv.gz", replace(survey, medium="air"))
    assert not list(tmp_path.iterdir())
    (tmp_path / "a.h5").write_text("mine")
    with pytest.raises(FauveError, match="exists"):
        write_spectra(tmp_path / "a.h5", survey)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", ["C", "F"])
def test_an_npz_may_be_compressed_or_in_either_order(save, order, survey, tmp_path):
    arrays = {"wavelength": survey.wavelength, "flux": survey.flux.copy(order), "ids": survey.ids}
    save(path := tmp_path / "a.npz", **arrays, error=0.02, medium="air", fwhm=1.5)
    same(read_spectra(path), replace(survey, error=0.02, medium="air", resolution=None, fwhm=1.5))
    assert count_spectra(path) == (7 if save is np.savez else None)


def test_pickled_objects_are_never_loaded(tmp_path, refused):
    np.savez(path := tmp_path / "a.npz", flux=np.ones((1, 3)), ids=np.array(["a"], object))
    refused(path, "Python objects")


def test_parquet_lists_may_differ_in_length_and_lie_in_any_row_groups(tmp_path):
    rows = [[5000.0 + i for i in range(2 + n // 300)] for n in range(700)]
    table = pa.table({"source_id": [2**62 + n for n in range(700)], "wave": rows, "flux": rows})
    pq.write_table(table, path := tmp_path / "a.parquet", row_group_size=400)
    (chunk,) = iter_spectra(path, start=299, stop=601)
    assert np.isfinite(chunk.flux).sum(axis=1).tolist() == [2] + [3] * 300 + [4]
    assert chunk.ids[-1] == str(2**62 + 600)


def test_hdf5_may_hold_a_group_for_each_star_or_one_table(star, tmp_path, holds):
    with h5py.File(tmp_path / "groups.h5", "w") as file:
        file["wavelength"] = star[0] / 10
        file["wavelength"].attrs["units"] = "nm"
        for name in ("Vega", "Sirius"):
            file[f"{name}/flux"], file[f"{name}/err"] = star[1:]
            file[name].attrs["id"] = name
    stars = read_spectra(tmp_path / "groups.h5")
    assert stars.ids.tolist() == ["Sirius", "Vega"]
    holds(stars[1], star)
    Table(star, names=["wave", "flux", "error"]).write(tmp_path / "table.h5", path="data")
    holds(read_spectra(tmp_path / "table.h5"), star)


def test_tables_and_spectra_in_memory_are_taken(star, holds):
    wavelength, flux, error = star[0] / 1e4 * units.um, star[1] * units.Jy, star[2]
    holds(read_spectra(QTable({"Wave": wavelength, "Flux": flux, "sigma": error})), star)
    assert read_spectra([Spectra(star[1], wavelength=star[0])] * 2, medium="air").medium == "air"
    specutils = pytest.importorskip("specutils")
    spectrum = specutils.Spectrum(flux, wavelength, uncertainty=InverseVariance(error**-2))
    holds(read_spectra(spectrum), star)


def test_files_are_listed_in_a_stable_order_without_notes(tmp_path):
    for name in ("b.csv", "a.csv", "night/c.csv", ".hidden", "README.md", "plot.png", "[x].csv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    sources = [tmp_path / "[x].csv", tmp_path, str(tmp_path / "?.csv")]
    assert "".join(path.stem for path in list_files(sources)) == "[x]abc"
    with pytest.raises(FauveError, match="no file matches"):
        list_files(tmp_path / "*.fits")


def test_an_archive_with_a_member_that_is_no_spectrum_says_which(tmp_path, refused):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.csv", "wave,flux\n5000,1\n5001,1\n")
        archive.writestr("b.csv", "p,q,r,s\n5000,1,1,1\n5001,1,1,1\n")
    refused(path, "in b.csv, no wavelength")


def test_options_can_be_sent_to_workers_and_are_checked_at_once():
    options = ReadOptions(medium="AIR", carry=["a"], columns={"flux": 2}, correlation=[0.2])
    assert {pickle.loads(pickle.dumps(options))} == {options}
    for wrong in ({"unit": "pc"}, {"fwhm": -1}, {"columns": {"colour": 1}}, {"medum": "air"}):
        with pytest.raises(FauveError, match=r"give|choose|must"):
            read_spectra("anything", **wrong)


def test_a_column_to_carry_must_exist(survey, tmp_path, refused):
    write_spectra(path := tmp_path / "a.h5", survey)
    refused(path, "no header key or column 'colour'", carry=["colour"])


@pytest.mark.parametrize("suffix", [*BINARY, "csv.gz"])
@pytest.mark.parametrize("share", [0, 0.001, 0.5, 0.9])
def test_an_empty_or_truncated_file_gets_one_line(suffix, share, survey, tmp_path, refused):
    write_spectra(path := tmp_path / f"a.{suffix}", survey)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    refused(path, "cut short" if share else "empty")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not text, FITS"),
        (b"<html><body>404 Not Found</body></html>", "no rows of data"),
        (b'<?xml version="1.0"?><VOTABLE><RESOURCE><TABLE>', "damaged"),
        (b'<VOTABLE><TABLE nrows="99999999999"/></VOTABLE>', "claims"),
        (b'<VOTABLE><BINARY><STREAM href="data.bin"/></BINARY></VOTABLE>', "data elsewhere"),
    ],
)
def test_a_file_of_the_wrong_type_gets_one_line(content, cause, tmp_path, refused):
    (path := tmp_path / "star.fits").write_bytes(content)
    refused(path, cause)


def test_arrays_that_claim_an_absurd_size_are_refused(tmp_path, refused):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.create_dataset("flux", (10**10, 1000), "f4", chunks=(1, 1000), compression="gzip")
    refused(path, "claims")
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**10, 1000)}
    np.lib.format.write_array_header_1_0(member := io.BytesIO(), header)
    with zipfile.ZipFile(path := tmp_path / "a.npz", "w") as archive:
        archive.writestr("flux.npy", member.getvalue())
    refused(path, "claims")


def test_a_file_from_a_later_release_is_refused(survey, tmp_path, refused):
    write_spectra(path := tmp_path / "a.h5", survey)
    with h5py.File(path, "a") as file:
        file.attrs["fauvever"] = 2
    refused(path, "upgrade fauve")


def test_a_position_of_zero_in_a_column_of_text_is_kept():
    table = Table({"flux": np.ones((3, 5)), "ra": ["1", "2", "3"], "dec": ["0.0", "-1.5", "?"]})
    np.testing.assert_array_equal(read_spectra(table).columns["dec"], [0, -1.5, np.nan])
