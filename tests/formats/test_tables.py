import numpy as np
import pytest
from astropy.table import Table

from fauve import FauveError, Spectra, read_spectra, read_table
from fauve.formats import match_rows

IDS = ["5937083312263887617", "007", "=1+1", "<b>"]


def spectra(ids, files=None):
    return Spectra(np.ones((len(ids), 2)), ids=ids, columns={"file": files} if files else {})


@pytest.mark.parametrize("suffix", ["csv", "ecsv", "fits", "vot", "hdf5"])
def test_ids_stay_text_and_names_are_found_in_any_case(suffix, tmp_path):
    table = Table({"ID": IDS, "Teff": np.ma.masked_equal([5777, -99, 4000, 6000], -99)})
    if suffix == "hdf5":
        table["Teff"] = table["Teff"].astype(float).filled(np.nan)
        table.convert_unicode_to_bytestring()
    options = {"vot": {"format": "votable"}, "hdf5": {"path": "t"}}.get(suffix, {})
    table.write(path := tmp_path / f"a.{suffix}", **options)
    found = read_table(path)
    assert list(found) == ["id", "teff"] and found["Id"].tolist() == IDS and "TEFF" in found
    np.testing.assert_array_equal(found["TEFF"], [5777, np.nan, 4000, 6000])


def test_a_spreadsheets_export_is_read(tmp_path):
    text = "My stars;;;\r\nName;Teff (K);logg;Gaia\r\n"
    text += "HD 1;5777;4,438;5937083312263887617\r\nHD 2;;4,5;\r\n"
    (tmp_path / "a.csv").write_text(text)
    table = read_table(tmp_path / "a.csv")
    assert table["logg"].tolist() == [4.438, 4.5] and np.isnan(table["teff"][1])
    assert table["gaia"].tolist() == ["5937083312263887617", ""]


@pytest.mark.parametrize("header", ["id,teff\n", "# id,teff\n", "Made by,me\nYear,2024\nid,teff\n"])
@pytest.mark.parametrize("first", ["Sun,5777", "Sun,", "Sun,nan"])
def test_a_first_row_unlike_the_others_is_not_taken_for_a_header(header, first, tmp_path):
    (tmp_path / "a.csv").write_text(f"{header}{first}\n" + "100030,4977\n" * 9)
    table = read_table(tmp_path / "a.csv")
    assert table["id"].tolist() == ["Sun"] + ["100030"] * 9


@pytest.mark.parametrize("cell", ['"5,777"', "about 5777", "(5777)"])
def test_a_cell_that_is_no_plain_number_is_named(cell, tmp_path):
    (tmp_path / "a.csv").write_text(f"id,teff,logg\na,5000,4.5\nb,{cell},4.4\n")
    with pytest.raises(FauveError, match="row 2 of teff"):
        read_table(tmp_path / "a.csv").numbers("teff")


def test_rows_are_matched_by_id_and_the_rest_are_reported():
    match = match_rows(
        {"id": ["7", "b", "007"], "teff": [1, 2, 3]}, spectra(["007", "a", "b", "b"])
    )
    np.testing.assert_array_equal(match.take([1, 2, 3]), [3, np.nan, 2, 2])
    assert match.report() == "1 spectra have no row in the table (a); 1 rows match no spectrum (7)"


def test_rows_are_matched_by_file_with_folders_only_where_names_repeat():
    table = {"file": ["x/a.fits", "y/a.fits", "elsewhere\\b.fits"]}
    files = ["/data/y/a.fits", "/data/b.fits.gz", "/data/z/a.fits"]
    assert match_rows(table, spectra(list("pqr"), files)).rows.tolist() == [1, 2, -1]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"id": ["a", "a"]}, "several rows for a"),
        ({"id": ["x"]}, "it has x, and the spectra are a"),
        ({"teff": [1]}, "no column id or file"),
    ],
)
def test_a_table_that_cannot_be_matched_says_why(table, message):
    with pytest.raises(FauveError, match=message):
        match_rows(table, spectra(["a"]))


@pytest.mark.parametrize(("name", "source"), [("lamost", "lamost"), ("indo_us", "indo_us.npz")])
def test_the_sample_labels_all_match(data, name, source):
    labels = read_table(data / "spectra" / f"{name}_labels.csv")
    assert match_rows(labels, read_spectra(data / "spectra" / source)).report() == ""


@pytest.mark.parametrize("name", ["teff_stddev", "e_teff", "sd_Teff", "teff noise"])
def test_a_label_has_the_same_words_for_its_error_as_a_flux(name):
    assert read_table({"teff": [1], name: [2]}).find("teff", "error") == name.lower()


def test_ids_that_a_spreadsheet_rounded_are_refused(tmp_path, refused):
    (path := tmp_path / "a.csv").write_text("source_id,teff\n2.05275E+18,5000\n")
    refused(path, "ids are damaged: 2.05275E", read_table)


def test_totals_and_no_break_spaces_change_no_row(tmp_path):
    text = "id,teff\nHD\N{NO-BREAK SPACE}1,5000\nmean.fits,6000\n"
    for ending in ("", "Total,11000\n"):
        (tmp_path / "a.csv").write_text(text + ending)
        assert read_table(tmp_path / "a.csv")["id"].tolist() == ["HD 1", "mean.fits"]


def test_a_first_row_with_no_values_is_not_dropped_unsaid(tmp_path, refused):
    (path := tmp_path / "a.txt").write_text("file teff logg\nsun.fits\n" + "b.fits 5000 4\n" * 6)
    refused(path, "line 2 has 1 of the table's 3 columns", read_table)
