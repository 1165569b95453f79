import csv
import errno
import io
import json
import os
import warnings
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from astropy import units as u
from astropy.io import fits, votable
from astropy.io.votable.ucd import parse_ucd
from astropy.table import Table
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import fauve
from fauve.catalog import (
    atomic_output,
    heading,
    meanings,
    open_catalog,
    write_catalog,
    write_chunks,
)
from fauve.catalog.heading import Heading, as_columns, as_rows
from fauve.errors import FileError

IDS = ["5853498713190525696", "007", "=1+1", "<b>", "\u03b1 Cen", 'a "b", c', "#1", "nan"]
every_format = pytest.mark.parametrize("suffix", ["fits", "vot", "parquet", "ecsv", "csv"])


@pytest.fixture
def result(rng):
    n = len(IDS)
    root = rng.normal(size=(n, 4, 4))
    values, covariance = rng.normal(size=(n, 4)), root @ root.transpose(0, 2, 1)
    values[1], covariance[1], covariance[2, 0, 0] = np.nan, np.nan, np.inf
    return fauve.Result(
        ("teff", "logg", "rv", "vsini"),
        values,
        covariance,
        rng.uniform(size=n),
        np.arange(n),
        np.arange(n, dtype=np.int32),
        units={"teff": "K", "logg": "dex", "rv": "km / s", "vsini": "km / s", "ra": "deg"},
        source={"id": np.array(IDS), "ra": rng.uniform(size=n), "big": ~np.zeros(n, "u8")},
        columns={"snr": rng.uniform(size=n).astype("f4"), "kept": np.arange(n) % 2 == 0},
        meta={"grid": "abc", "settings": {"note": "it's " * 40, "rv": [-1.0, 1.0]}},
        attachments={"stack": rng.normal(size=(2, 500)).astype("f4"), "rows": np.arange(3)},
    )


@every_format
@pytest.mark.lowest
def test_a_catalogue_reads_back_exactly(result, tmp_path, suffix):
    result.write(tmp_path / f"a.{suffix}")
    back = fauve.read_catalog(tmp_path / f"a.{suffix}")
    assert list(back.to_dict()) == list(result.to_dict())
    for name, column in result.to_dict().items():
        np.testing.assert_array_equal(back[name], column, strict=True)
    assert back.column_units() == result.column_units()
    assert back.provenance() == result.provenance()
    assert back.attachments.keys() == (set() if suffix == "csv" else result.attachments.keys())
    for name, array in back.attachments.items():
        np.testing.assert_array_equal(array, result.attachments[name], strict=True)


@pytest.mark.parametrize("suffix", ["fits", "vot", "parquet", "ecsv"])
def test_astropy_finds_the_ids_and_units_without_a_warning(result, tmp_path, suffix):
    if suffix == "parquet":
        pytest.importorskip("pandas", reason="astropy reads Parquet only with it")
    result.write(tmp_path / f"a.{suffix}")
    with warnings.catch_warnings(action="error"):
        table = Table.read(tmp_path / f"a.{suffix}")
    assert [str(name) for name in table["id"]] == IDS
    assert table["teff_error"].unit == u.K
    assert table["cov_rv_vsini"].unit == (u.km / u.s) ** 2
    assert list(table["kept"]) == list(result["kept"])
    assert int(table["big"][0]) == 2**64 - 1


@pytest.mark.parametrize("suffix", ["fits", "ecsv"])
def test_a_catalogue_that_astropy_cut_down_is_read_without_its_attachments(
    result, tmp_path, suffix
):
    result = replace(result, meta={"n_rows": len(result)})
    result.write(path := tmp_path / f"a.{suffix}")
    Table.read(path)[:3].write(path, overwrite=True)
    back = fauve.read_catalog(path)
    np.testing.assert_array_equal(back.values, result.values[:3])
    assert back["id"].tolist() == IDS[:3] and not back.attachments


def test_a_csv_catalogue_is_read_as_a_spreadsheet_saves_it(result, tmp_path):
    result.write(path := tmp_path / "a.csv")
    with path.open(encoding="utf-8", newline="") as file:
        names, *rows = csv.reader(file)
    rows = [[cell if i == 0 or cell != "nan" else "" for i, cell in enumerate(r)] for r in rows]
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        lines = [["My stars"], map(str.upper, names), *rows[::-1], [""] * len(names), [" "]]
        csv.writer(file, delimiter=";").writerows(lines)
    np.testing.assert_equal(
        fauve.read_catalog(path).select(slice(None, None, -1)).to_dict(), result.to_dict()
    )


def test_a_row_of_totals_is_not_taken_for_a_star(result, tmp_path):
    result.write(path := tmp_path / "a.csv")
    with path.open("r+", encoding="utf-8", newline="") as file:
        names, *_ = csv.reader(file)
        csv.writer(file).writerow(
            ["Total", *("1" if n in result.to_dict() else "" for n in names[1:])]
        )
    with pytest.raises(FileError, match="the row that starts Total"):
        fauve.read_catalog(path)


def test_the_fits_file_follows_the_standard(result, tmp_path):
    result.write(tmp_path / "a.fits")
    with fits.open(tmp_path / "a.fits") as hdus:
        hdus.verify("exception")
        assert [hdu.name for hdu in hdus] == ["PRIMARY", "CATALOG", "STACK", "ROWS"]
        assert json.loads(hdus[1].header["FAUVE"])["grid"] == "abc"


def test_parquet_fields_carry_their_units(result, tmp_path):
    result.write(tmp_path / "a.parquet")
    stated = pq.read_schema(tmp_path / "a.parquet").field("teff").metadata
    assert (stated[b"unit"], stated[b"ucd"]) == (b"K", b"phys.temperature.effective")


def test_a_votable_passes_the_validator_whatever_its_columns_are(result, tmp_path):
    odd = {"[Fe/H] <ours>": result.chi2, "\u03b1": result.dof.astype("i1"), "width": result.chi2}
    units = {**result.units, "width": "Angstrom", "\u03b1": "Jy / beam", "snr": "furlongs"}
    for rows in (slice(None), slice(0)):
        some = replace(result, columns=result.columns | odd, units=units).select(rows)
        some.write(path := tmp_path / "a.vot", overwrite=True)
        assert votable.validate(str(path), report := io.StringIO()), report.getvalue()
        np.testing.assert_equal(fauve.read_catalog(path).to_dict(), some.to_dict())


def test_a_votable_of_many_blocks_is_read_whole_or_named_as_cut_short(result, tmp_path):
    many = result.select(np.arange(30_001) % len(result))
    many.write(path := tmp_path / "a.vot")
    for name, column in fauve.read_catalog(path).to_dict().items():
        np.testing.assert_array_equal(column, many[name])
    path.write_bytes(b"".join(path.read_bytes().splitlines(True)[:-9]))
    with pytest.raises(FileError, match="end early"):
        fauve.read_catalog(path)


@pytest.mark.parametrize("form", ["tabledata", "binary2"])
def test_a_votable_that_another_program_saved_again_is_read(result, tmp_path, form):
    result.write(path := tmp_path / "a.vot")
    votable.parse(path).to_xml(str(path), tabledata_format=form)
    np.testing.assert_equal(fauve.read_catalog(path).to_dict(), result.to_dict())


@pytest.mark.parametrize("suffix", ["fits", "vot", "ecsv", None])
def test_columns_come_with_descriptions_and_ucds(result, tmp_path, suffix):
    if suffix:
        result.write(path := tmp_path / f"a.{suffix}")
    table = Table.read(path) if suffix else result.to_table()
    found = table["teff_error"].description, table["teff_error"].meta.get("ucd")
    if suffix == "fits":
        number = table.colnames.index("teff_error") + 1
        found = table.meta[f"TCOMM{number}"], table.meta[f"TUCD{number}"]
    assert found == ("One-sigma error of teff", "stat.error;phys.temperature.effective")


@pytest.mark.parametrize("own", [meanings._OF_STARS, meanings._OF_SOURCES])
def test_every_ucd_is_in_the_ivoas_vocabulary_and_order(own):
    meta = {"parameters": ["amplitude", "x", "y", "sx", "mg_fe", "rv_2", "lambda"]}
    meta |= {"grid": "auto"} if own is meanings._OF_STARS else {}
    bare = [*meta["parameters"], *own, *meanings._OF_ANY_FIT]
    names = [form.replace("(.+)", name) for form in meanings._ABOUT_ANOTHER for name in bare]
    found = meanings.meanings(bare + names, meta)
    assert found.keys() == {*bare, *names}
    for _, ucd in found.values():
        parse_ucd(ucd, check_controlled_vocabulary=True)


@pytest.mark.parametrize("setting", ["profile", "binary", "elements"])
def test_every_column_of_a_fit_is_described(setting):
    result = fauve.fit("auto", fauve.simulate("rvs", 2), **{setting: True})
    assert [column.name for column in result.to_table().itercols() if not column.meta] == []


def test_a_users_own_parameter_is_not_taken_for_a_stars(result):
    table = replace(result, names=("alpha", "x", "rv", "index"), meta={}).to_table()
    assert {table[name].meta["ucd"] for name in ("alpha", "x", "rv", "index")} == {"stat.fit.param"}


def test_a_data_frame_has_the_same_columns(result):
    pytest.importorskip("pandas")
    frame = result.to_pandas()
    np.testing.assert_equal({name: frame[name].to_numpy() for name in frame}, result.to_dict())
    assert frame["big"].dtype == np.uint64 and frame.attrs["units"]["teff"] == "K"


@pytest.mark.filterwarnings("ignore:OverflowError")
def test_plain_csv_has_quoted_ids_unit_columns_and_no_comments(result, tmp_path):
    result.write(tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert [row["id"] for row in rows] == [*IDS[:2], "'=1+1", *IDS[3:]]
    assert {row["teff_unit"] for row in rows} == {"K"}
    np.testing.assert_array_equal(Table.read(tmp_path / "a.csv")["teff"], result["teff"])


@pytest.mark.lowest
def test_no_text_in_a_csv_catalogue_is_a_formula_and_all_of_it_reads_back(tmp_path):
    texts = ["=1+1", "+5", "-2+3", "@SUM(A1)", "\t=1", " =1", "'=1", "''-1", "'t Hooft", "BD-1"]
    columns = {"id": np.array(texts), "=note": np.array(texts), "rv": np.full(len(texts), -1.5)}
    write_catalog(path := tmp_path / "a.csv", columns, {}, {}, overwrite=False)
    with path.open(newline="") as file:
        names, *rows = csv.reader(file)
    assert names[1] == "'=note" and {row[2] for row in rows} == {"-1.5"}
    for column in (0, 1):
        assert [row[column] for row in rows] == [f"'{text}" for text in texts[:-2]] + texts[-2:]
    np.testing.assert_equal(as_columns(*open_catalog(path)), columns)
    assert fauve.read_table(path)["id"].tolist()[:4] == texts[:4]


@pytest.mark.lowest
def test_damage_within_a_parquet_catalogue_is_noticed(result, tmp_path):
    result.select(np.arange(8000) % 8).write(path := tmp_path / "a.parquet")
    with path.open("r+b") as file:
        file.seek(pq.read_metadata(path).row_group(0).column(3).data_page_offset + 1000)
        file.write(bytes(4096))
    with pytest.raises(FileError, match="is damaged"):
        fauve.read_catalog(path)


@every_format
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=15)
@given(st.lists(st.text(st.characters(codec="utf-8", min_codepoint=1)), min_size=1), st.text())
def test_any_text_survives(tmp_path, suffix, ids, note):
    path = tmp_path / f"a.{suffix}"
    columns = {"id": np.array(ids), "h\u03b1": np.zeros(len(ids))}
    write_catalog(path, columns, {}, {"note": note * 20}, overwrite=True)
    found, chunks = open_catalog(path)
    assert found.meta["note"] == note * 20
    np.testing.assert_equal(as_columns(found, chunks), columns)


@every_format
def test_chunks_with_different_columns_are_joined(tmp_path, suffix):
    first = as_rows({"id": np.array(["a"]), "key": np.array([5]), "n": np.array([1])})
    second = as_rows({"id": np.array(["longer"]), "ra": np.array([2.0]), "key": np.array(["x"])})
    joined = Heading.of(first).joined(Heading.of(second))
    write_chunks(tmp_path / f"a.{suffix}", joined, [first, second], overwrite=False)
    columns = as_columns(*open_catalog(tmp_path / f"a.{suffix}"))
    assert list(columns) == ["id", "ra", "key", "n"]
    expected = {"id": ["a", "longer"], "ra": [np.nan, 2], "key": ["5", "x"], "n": [1, 0]}
    np.testing.assert_equal(columns, expected)


@every_format
def test_a_newer_format_is_refused_by_name(result, tmp_path, monkeypatch, suffix):
    with monkeypatch.context() as patch:
        patch.setattr(heading, "FORMAT_VERSION", 2)
        result.write(tmp_path / f"a.{suffix}")
    with pytest.raises(FileError, match="upgrade fauve"):
        fauve.read_catalog(tmp_path / f"a.{suffix}")


@every_format
def test_other_tables_and_damaged_catalogues_are_named(result, tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    Table({"x": [1.0]}).write(path, format="votable" if suffix == "vot" else None)
    with pytest.raises(FileError, match=rf"a\.{suffix}: this is not a catalogue"):
        fauve.read_catalog(path)
    replace(result, attachments={}).select(np.arange(800) % 8).write(path, overwrite=True)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(FileError, match=rf"a\.{suffix}: .*(is damaged|original file)"):
        fauve.read_catalog(path)


def test_an_unknown_suffix_or_an_existing_file_is_refused(result, tmp_path):
    with pytest.raises(FileError, match=r"end it in \.fits"):
        result.write(tmp_path / "a.txt")
    (tmp_path / "a.csv").write_text("mine")
    with pytest.raises(FileError, match="exists"):
        result.write(tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "mine"


def test_a_file_that_appears_meanwhile_is_not_overwritten(tmp_path):
    path = tmp_path / "a"
    with pytest.raises(FileError, match="exists"), atomic_output(path, overwrite=False) as new:
        new.write_text("second")
        path.write_text("first")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["first"]


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    (path := tmp_path / "a").write_text("old")
    with pytest.raises(FileError, match="No space"), atomic_output(path, overwrite=True) as new:
        new.write_text("half")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
