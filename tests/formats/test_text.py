import bz2
import gzip
import io
import lzma
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fauve import FauveError, read_spectra
from fauve.formats.text import sheets, text_sheets
from fauve.formats.text.lists import single_blanks


def table(star, delimiter=",", header="wavelength,flux,error", end="\n"):
    rows = [delimiter.join(map(str, row)) for row in zip(*star, strict=True)]
    return end.join([header.replace(",", delimiter)] * bool(header) + rows) + end


def sheet(text):
    return next(text_sheets(io.BytesIO(text.encode())))


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, **options):
        (tmp_path / "star.txt").write_bytes(text.encode())
        return read_spectra(tmp_path / "star.txt", **options)

    return write_and_read


AS_SAVED = {
    "tabs": lambda s: table(s, "\t"),
    "blanks": lambda s: table(s, "   "),
    "bars": lambda s: table(s, " | "),
    "comma and blank": lambda s: table(s, ", "),
    "semicolons and decimal commas": lambda s: table(s, ";").replace(".", ","),
    "tabs and decimal commas": lambda s: table(s, "\t").replace(".", ","),
    "blanks and decimal commas": lambda s: table(s, " ").replace(".", ","),
    "windows": lambda s: "\ufeff" + table(s, end="\r\n"),
    "no end to the last line": lambda s: table(s).rstrip(),
    "blanks and no end to the last line": lambda s: table(s, " ").rstrip(),
    "old mac": lambda s: table(s, end="\r"),
    "no header": lambda s: table(s, " ", ""),
    "no header but a mark": lambda s: "\ufeff" + table(s, ",", ""),
    "capitals": lambda s: table(s, header="WAVE,Flux,Flux Error"),
    "commented header": lambda s: "# " + table(s, " ", "lambda,flux,sigma"),
    "comment of three words": lambda s: "# flux of Vega\n" + table(s, " ", ""),
    "title rows": lambda s: "Night 3, star 12,\n\nExported 2024,,\n" + table(s),
    "long preamble": lambda s: "OBSERVER = someone\n" * 80 + table(s, " "),
    "count above": lambda s: "40\n" + table(s, " ", ""),
    "empty rows and comments": lambda s: table(s).replace("\n8461", "\n\n,,\n# note\n8461") + "\n",
    "remarks": lambda s: table(s, " ").replace("\n8462", " # cosmic ray\n8462"),
    "quotes": lambda s: '"' + table(s, '","', end='"\n"')[:-1],
    "trailing delimiter": lambda s: table(s, end=",\n"),
    "other order": lambda s: table(s[::-1], header="err,flux,wave"),
    "falling": lambda s: table([column[::-1] for column in s]),
    "nm in the header": lambda s: table([s[0] / 10, *s[1:]], " ", "Wavelength (nm),flux,error"),
    "nm in the name": lambda s: table([s[0] / 10, *s[1:]], header="wave_nm,flux,error"),
    "nm in a row": lambda s: table([s[0] / 10, *s[1:]], header="wave,flux,error\nnm,Jy,Jy"),
    "a rule": lambda s: table(s, header="wave,flux,error\n-,-,-"),
    "bare nm": lambda s: table([s[0] / 10, *s[1:]]),
    "bare microns": lambda s: table([s[0] / 1e4, *s[1:]]),
    "frequency": lambda s: table([2.99792458e18 / s[0], *s[1:]], header="wave [Hz],flux,error"),
    "logarithm": lambda s: table([np.log10(s[0]), *s[1:]], header="loglam,flux,error"),
    "inverse variance": lambda s: table([*s[:2], s[2] ** -2], header="wave,flux,ivar"),
    "variance": lambda s: table([*s[:2], s[2] ** 2], header="wave,flux,var"),
    "unusual error": lambda s: table(s, header="wave,flux,flux_err_cgs"),
    "another language": lambda s: table(s, ";", "Wellenlänge,Fluss,Fehler"),
    "row numbers": lambda s: table([range(40), *s], header="id,wave,flux,error"),
    "totals": lambda s: table(s) + f"Total,{s[1].sum()},\n",
    "totals with no label": lambda s: table([[*column, column.sum()] for column in s]),
    "a note of two lines": lambda s: table(
        [*s, ['"dim,\nred"'] + ["x"] * 38 + ['"a\r\nb"']], header="wave,flux,error,note"
    ),
    "ipac": lambda s: "\\k = 1\n|  wave |  flux | error |\n" + table(s, "   ", ""),
    "ivar after its flux": lambda s: table([*s[:2], s[2] ** -2], header="wave,flux,ivar_flux"),
    "shuffled": lambda s: table([column[np.arange(40) * 7 % 40] for column in s]),
    "fortran": lambda s: table([[f"{v:.8E}".replace("E", "D") for v in c] for c in s], " ", ""),
}


@pytest.mark.parametrize("way", AS_SAVED)
def test_a_table_reads_the_same_however_it_was_saved(way, star, read, holds):
    holds(read(AS_SAVED[way](star)), star)


@pytest.mark.parametrize("packer", [gzip, bz2, lzma])
def test_a_compressed_table_is_known_by_its_content(packer, tmp_path, star, holds):
    (tmp_path / "star").write_bytes(packer.compress(table(star).encode()))
    holds(read_spectra(tmp_path / "star"), star)


def test_every_member_of_a_gzip_is_read_and_damage_is_found(tmp_path, star, holds, refused):
    text = table(star).encode()
    halves = text[: len(text) // 2], text[len(text) // 2 :]
    (path := tmp_path / "star").write_bytes(b"".join(map(gzip.compress, halves)))
    holds(read_spectra(path), star)
    whole = gzip.compress(text)
    for damaged in (whole[:-20], whole[:-8] + bytes(4) + whole[-4:]):
        path.write_bytes(damaged)
        refused(path, "damaged or cut short")


def test_the_medium_is_never_guessed_but_is_taken_where_stated(star, read):
    assert read(table(star)).medium is None
    assert read(table(star, header="wave_vac,flux,error")).medium == "vacuum"
    stated = read("# Medium: air\n# resolution = 5000\n" + table(star))
    assert (stated.medium, stated.resolution) == ("air", 5000)


def test_options_override_the_file(star, read):
    spectra = read("# medium: air\n# resolution = 5000\n" + table(star), medium="vacuum", fwhm=2)
    assert (spectra.medium, spectra.resolution, spectra.fwhm) == ("vacuum", None, 2)


@pytest.mark.parametrize("header", ["wave,flux,sky", "wave,flux,sigma2", "w,f,sigma^2", "w,f,err2"])
def test_a_third_column_that_is_no_error_is_not_taken_for_one(header, star, read):
    assert read(table(star, header=header)).error is None


@pytest.mark.parametrize("third", [lambda s: 0.3 * s[1], lambda s: s[2] ** -2, lambda s: s[1] - 1])
def test_an_unnamed_third_column_must_be_like_the_scatter_to_be_an_error(third, star, read):
    spectra = read(table([*star[:2], third(star)], " ", ""))
    assert spectra.error is None and "passed over: 3" in spectra.notes[0]


def test_another_flux_has_its_own_errors_or_none(star, read):
    text = table(
        [*star, 2 * star[1], 2 * star[2], star[1]], header="wave,flux,err,flux_b,err_b,sky"
    )
    np.testing.assert_allclose(read(text, columns={"flux": "flux_b"}).error, 2 * star[2])
    assert read(text, columns={"flux": "sky"}).error is None


@pytest.mark.parametrize(
    ("name", "words"), [("mask", ("True", "False")), ("good", ("false", "TRUE")), ("gpm", "01")]
)
def test_a_mask_may_be_words_and_may_mark_the_good_pixels(name, words, star, read):
    spectra = read(table([*star, [words[0]] + [words[1]] * 39], header=f"wave,flux,err,{name}"))
    assert np.flatnonzero(spectra.mask).tolist() == [0]


@pytest.mark.parametrize(("unit", "size"), [("Å", 1), ("µm", 1e4)])
def test_a_unit_in_windows_own_encoding_does_no_harm(unit, size, star, tmp_path, holds):
    text = table([star[0] / size, *star[1:]], header=f"Wavelength ({unit}),Flux,Error")
    (tmp_path / "a.csv").write_bytes(text.encode("cp1252"))
    holds(read_spectra(tmp_path / "a.csv"), star)


@pytest.mark.parametrize("way", ["tabs", "empty rows and comments", "remarks", "totals"])
def test_a_table_may_span_blocks_that_differ_in_form(way, star, read, holds, monkeypatch):
    monkeypatch.setattr(sheets.whole_lines, "__defaults__", (300,))
    holds(read(AS_SAVED[way](star).replace("8467.0", "+8.467D3")), star)


def test_arrays_may_be_wrapped_over_lines_and_blocks(tmp_path, rng, monkeypatch):
    monkeypatch.setattr(sheets.whole_lines, "__defaults__", (3000,))
    flux = rng.normal(1, 0.05, (30, 60)).round(3)
    rows = "".join(f'{i},"{row}"\n' for i, row in enumerate(flux))
    (tmp_path / "a.csv").write_text(f"id,flux\n{rows}")
    assert read_spectra(tmp_path / "a.csv").flux.tolist() == flux.tolist()


@pytest.mark.parametrize(
    ("start", "filling", "limit"),
    [
        (b"", b"\0", "32 MB"),
        (b"wave,flux\n", b"1,", "32 MB"),
        (b"", b"5000.125 1.0000000000000000000000000000000000000000000000000000\n", "200 times"),
        (b"SIMPLE  =", b"\0", "200 times"),
        (b"id,flux\n", b'1,"[1,2]"\n', "200,000 rows in 8 MB"),
    ],
)
def test_a_file_that_unpacks_without_end_is_refused_at_a_named_limit(
    start, filling, limit, tmp_path, refused
):
    block = gzip.compress(filling * (2**22 // len(filling)))
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(start) + block * 250)
    refused(path, limit)


def test_columns_can_be_chosen_by_number(star, read, holds):
    text = table([star[0], star[0], star[1], star[2] ** -2], header="")
    holds(read(text, columns={"flux": 3, "ivar": 4}), star)


def test_rows_with_the_same_id_make_one_spectrum_wherever_they_are(read):
    spectra = read("id,wave,flux\n007,5001,1\nb,6001,2\n007,5002,3\nb,6002,4\nb,6003,5\n")
    assert spectra.ids.tolist() == ["007", "b"]
    np.testing.assert_array_equal(spectra.flux, [[1, 3, np.nan], [2, 4, 5]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text.replace("8461.0", "n.a.x"), "line 6 has 'n.a.x' in column wavelength"),
        (lambda text: text.replace("8461.0", '"8,461.0"'), "separator of thousands"),
        (lambda text: text.replace(",0.01", ',"0.01', 1), "line 2 opens a quote"),
        (lambda text: text.replace("8460.0", "#DIV/0!"), "line 2 has '#DIV/0!'"),
        (lambda text: text[:-9], "line 41 has 2 of the table's 3 columns"),
        (lambda text: text.replace("84", "14"), "could be Angstrom or nm"),
        (
            lambda text: text.replace("\n", ",1\n").replace("flux", "f"),
            "--column flux=f --column error=error$",
        ),
        (lambda text: text.partition("\n")[0], "no rows of data"),
        (lambda text: text.encode("utf-16").decode("latin-1"), "save text as UTF-8"),
    ],
)
def test_an_unclear_table_gets_a_message_that_names_the_cause(change, message, star, read):
    with pytest.raises(FauveError, match=message):
        read(change(table(star)))


@given(
    st.lists(st.floats(-1e300, 1e300), min_size=1), st.sampled_from(["{!r}", "{:.6f}", "{:+.3E}"])
)
def test_numbers_are_read_as_python_reads_them(values, form):
    cells = list(map(form.format, values))
    found = sheet("a,b\n" + "".join(f"1,{cell}\n" for cell in cells)).numbers("b")
    np.testing.assert_allclose(found, list(map(float, cells)), rtol=1e-15, atol=1e-307)


@given(st.text('a1!" \t\r\n', max_size=40))
def test_runs_of_blanks_outside_quotes_become_one_space(text):
    parts = re.split(r"([\r\n])", text.removesuffix("\n") + "\n")
    cells = (re.findall(r'[\r\n]|(?:"[^"]*"?|[^ \t"])+', part) for part in parts)
    assert single_blanks(text.encode()).decode() == "".join(map(" ".join, cells))


def test_a_position_is_each_stars_own_whether_or_not_the_ends_of_the_table_agree(read):
    rows = [(1, 10.5, 5001), (1, 10.5, 5002), (2, 20.5, 5001), (2, 20.5, 5002), (1, 10.5, 5003)]
    for some, ra in ((rows[:2], [10.5]), (rows[:4], [10.5, 20.5]), (rows, [10.5, 20.5])):
        text = "id,ra,wave,flux\n" + "".join(f"{i},{at},{wave},1\n" for i, at, wave in some)
        assert read(text).columns["ra"].tolist() == ra


def test_a_position_that_is_not_in_degrees_is_not_dropped_unsaid(read):
    rows = [
        f"{i},{ra},{wave},1,1\n" for i, ra in enumerate(["1.5", "12h30", ""]) for wave in (5e3, 6e3)
    ]
    notes = read("id,ra,wave,flux,err\n" + "".join(rows)).notes.tolist()
    assert notes == ["", "had ra in some form other than degrees, so it is left empty", ""]


def test_words_for_no_value_are_nan():
    words = ["", "NaN", "-nan", "null", "N/A", "--", "INDEF", "-inf"]
    found = sheet("a,b\n1,2\n" + "".join(f"1,{word}\n" for word in words)).numbers("b")
    assert np.isnan(found[1:]).all() and len(found) == len(words) + 1


def test_lists_in_cells_may_have_gaps_and_differ_in_length():
    found = sheet('a,b\n1,"[1.000000001,null]"\n2,"(1,,NaN, 4)"\n3,\n').numbers("b")
    nan = np.nan
    np.testing.assert_allclose(found, [[1, nan, nan, nan], [1, nan, nan, 4], [nan] * 4])


@given(st.text('0123456789.,;"#[]eE- \t\r\nwaveflux', max_size=80))
def test_any_text_gives_a_table_or_a_message(text):
    try:
        found = sheet(text)
    except FauveError as error:
        assert "\n" not in str(error)
    else:
        assert len({len(column[:]) for column in found.columns.values()}) == 1


def test_reading_text_does_not_import_astropy(tmp_path, star):
    (path := tmp_path / "star.csv").write_text(table(star))
    code = f"import sys, fauve; fauve.read_spectra({str(path)!r}); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "fauve.formats" in modules and not {"astropy", "pandas", "h5py"} & set(modules)
