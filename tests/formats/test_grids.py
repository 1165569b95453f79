import io
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fauve import FauveError, Grid, read_grid, write_grid
from fauve.formats.ferre.namelist import read_namelist
from fauve.formats.ferre.rows import RowReader, write_rows

NODES = np.array(list(product([-1.0, -0.5, 0], [4000.0, 4250, 4500, 4750])))
WAVELENGTH = 5000 + 0.5 * np.arange(12)
FLUX = 1 - np.exp(-(NODES[:, 1:] / 4000) * np.linspace(1, 2, 12) + NODES[:, :1] * np.arange(12) / 9)

AXES = "N_OF_DIM = 2\n N_P = 3 4\n LLIMITS = -1 4.0D3\n STEPS = 0.5, 250\n"
LABELS = "LABEL(2) = 'TEFF'\n LABEL(1) = '[M/H]'\n"
PIXELS = "NPIX = 12\n WAVE = 5000 0.5\n RESOLUTION = 9000\n"


def header(*blocks):
    return "".join(f" &SYNTH\n {block} /\n" for block in blocks)


def rows(values):
    return "".join(" ".join(f"{v:.8e}" for v in row) + "\n" for row in values)


def same(grid, flux=FLUX, wavelength=WAVELENGTH, nodes=NODES):
    assert grid.names == ("mh", "teff")
    np.testing.assert_allclose(grid.parameters, nodes)
    np.testing.assert_allclose(grid.wavelength, wavelength, rtol=1e-9)
    np.testing.assert_allclose(grid.factors.expand(), flux, atol=2e-4)


@pytest.fixture
def read(tmp_path):
    def write_and_read(text, binary=None):
        (path := tmp_path / ("g.dat" if binary is None else "g.hdr")).write_text(text)
        if binary is not None:
            binary.tofile(tmp_path / "g.unf")
        return read_grid(path)

    return write_and_read


def test_an_npz_grid_may_be_whole_or_in_factors(tmp_path):
    common = {"parameters": NODES, "names": ["mh", "teff"], "wavelength": WAVELENGTH}
    np.savez(tmp_path / "whole.npz", flux=FLUX, medium="air", fwhm=2.0, **common)
    mean = FLUX.mean(axis=0)
    np.savez(
        tmp_path / "factors.npz",
        mean=mean,
        coefficients=(FLUX - mean) / 3,
        components=3 * np.eye(12),
        **common,
    )
    same(whole := read_grid(tmp_path / "whole.npz"))
    same(read_grid(tmp_path / "factors.npz"))
    assert (whole.medium, whole.fwhm) == ("air", 2) and read_grid(whole) is whole


@pytest.mark.lowest
def test_a_namelist_may_take_any_form_that_fortran_allows():
    text = b"""! made by hand
    &lista ndim=3, Name(2) = "a/b=c!", name(1)='it''s' ! the names / of things
      steps = 2*0.5,
        1.5D2  comments1 =
      last=1 /
    rest"""
    keys = read_namelist(file := io.BytesIO(text), "LISTA")
    assert keys.many("NAME", str) == ["it's", "a/b=c!"] and keys.many("STEPS", float) == [
        0.5,
        0.5,
        150,
    ]
    assert (
        keys.many("COMMENTS1", str) == []
        and keys.one("LAST", int) == 1
        and file.read().strip() == b"rest"
    )


@pytest.mark.lowest
def test_values_may_run_on_from_an_index():
    keys = read_namelist(io.BytesIO(b"$LISTA a(3)=7 8, A(1)=5 6 b='(1)=/'\r\n$END"), "LISTA")
    assert keys == {"A": [5, 6, 7, 8], "B": ["(1)=/"]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a = 999999999*1 /", "over 10,000 values"),
        ("a(999999999) = 1 /", "over 10,000 values"),
        ("a = 'open /\n", "no closing /"),
        ("a(x) = 1 /", "not valid Fortran"),
        ("a = 1\n" * 10**5, "no closing /"),
    ],
    ids=range(5),
)
def test_a_broken_namelist_is_refused(text, message):
    with pytest.raises(FauveError, match=message):
        read_namelist(io.BytesIO(f"&LISTA {text}".encode()), "LISTA")


@given(st.lists(st.floats(-1e90, 1e90).filter(lambda v: v == 0 or abs(v) > 1e-90), min_size=1))
def test_rows_are_written_as_fortran_would_and_read_back(values):
    write_rows(file := io.BytesIO(), np.array([values]))
    assert len(file.getvalue()) == 13 * len(values)
    np.testing.assert_allclose(list(map(float, file.getvalue().split())), values, rtol=5.001e-6)
    found = RowReader(io.BytesIO(file.getvalue())).read(1, len(values))
    np.testing.assert_allclose(found[0], values, rtol=5.001e-6)


def test_rows_may_run_over_lines_and_blocks_and_have_values_to_spare(monkeypatch):
    monkeypatch.setattr("fauve.formats.ferre.rows._BLOCK", 3)
    reader = RowReader(io.BytesIO(b"1 2\r\n3 99\r\n\r\n4,5,\n6"))
    assert reader.read(2, 3).tolist() == [[1, 2, 3], [4, 5, 6]]


def test_ferres_text_and_binary_grids_are_read_either_way_round(read):
    plain, transposed = (
        header(AXES + LABELS + PIXELS),
        header(AXES + LABELS + PIXELS + "TRANSPOSED=1\n"),
    )
    same(grid := read(plain + rows(FLUX)))
    assert (grid.medium, grid.resolution) == ("air", 9000)
    same(read(transposed + rows(FLUX.T)))
    same(read(plain, FLUX.astype(np.float32)))
    same(read(plain, FLUX))
    same(read(transposed, FLUX.T.astype(np.float32)))


def test_several_headers_are_arms_whose_keys_carry_over(read):
    blue = "NPIX = 5\n WAVE = 3.6 1e-4\n LOGW = 1\n VACUUM = 1\n RESOLUTION = 2000\n"
    blocks = ["MULTI = 4\n" + AXES + LABELS, blue, "NPIX = 0\n", "NPIX = 6\n WAVE = 3.7 1e-4\n"]
    grid = read(header(*blocks, "NPIX = 1\n RESOLUTION = 0\n") + rows(FLUX))
    same(grid, FLUX[:, :11], 10 ** np.r_[3.6 + 1e-4 * np.arange(5), 3.7 + 1e-4 * np.arange(6)])
    assert (grid.medium, grid.resolution) == ("vacuum", 2000)


def test_arms_that_overlap_each_keep_their_half(read):
    arms = ["NPIX = 6\n WAVE = 5000 1\n RESOLUTION = 900\n", "WAVE = 5002.1 1\n"]
    grid = read(header("MULTI = 2\n" + AXES + LABELS, *arms) + rows(FLUX))
    same(grid, np.delete(FLUX, [4, 5, 6, 7], 1), np.r_[5000:5004, 5004.1:5008])


@pytest.mark.parametrize("binary", [False, True])
def test_a_pca_grid_is_expanded_section_by_section(binary, read, rng):
    mean, vectors = FLUX.mean(axis=0), rng.normal(0, 0.1, (2, 12))
    stored = rng.normal(0, 1, (12, 4)).astype(np.float32)
    flux = mean + np.hstack([stored[:, :2] @ vectors[:, :5], stored[:, 2:] @ vectors[:, 5:]])
    first = "MULTI = 1\n NPCA = 5 7\n NPIX = 4\n CONSTANT = 10\n" + AXES + LABELS
    text = header(first, PIXELS) + rows([mean, mean, *vectors])
    same(read(text, stored + np.float32(10)) if binary else read(text + rows(stored + 10)), flux)


def test_a_node_file_lists_models_in_any_order_and_with_holes(read, tmp_path):
    np.savetxt(tmp_path / "g.nodes", NODES[::-1], header="mh teff")
    keys = "N_OF_DIM = 2\n NODEFILE = 'g.nodes'\n INVALID_CODE = -9\n" + LABELS + PIXELS
    grid = read(header(keys) + "0\n" + rows([np.full(12, -9)]) + rows(FLUX[::-1][2:]))
    same(grid, FLUX[:-2], nodes=NODES[:-2])
    assert grid.holes.tolist() == NODES[-2:].tolist()


@pytest.mark.parametrize("suffix", ["h5", "dat", "hdr"])
@pytest.mark.parametrize("kept", [slice(None), slice(1, None)])
def test_a_written_grid_is_read_back(suffix, kept, tmp_path):
    wavelength = np.r_[WAVELENGTH[:6], np.geomspace(7000, 9000, 6)]
    pixels = {"wavelength": wavelength, "medium": "vacuum"}
    grid = Grid(NODES[kept], FLUX[kept], names=["mh", "teff"], description="it's/odd", **pixels)
    notes = write_grid(grid, tmp_path / f"g.{suffix}")
    found = read_grid(tmp_path / f"g.{suffix}")
    assert found.description == "it's/odd" and (found.medium, found.resolution) == ("vacuum", None)
    same(found, FLUX[kept], wavelength, NODES[kept])
    assert bool(notes) == (suffix != "h5" and len(grid) < 12)


def test_uneven_wavelengths_are_resampled_for_ferre(tmp_path):
    wavelength = 5000 + np.linspace(3, 9, 60) ** 2
    grid = Grid([1, 2], np.outer([1, 2], np.sin(wavelength / 20) + 2), wavelength=wavelength)
    assert "uneven wavelengths" in write_grid(grid, tmp_path / "g.hdr")[0]
    found = read_grid(tmp_path / "g.unf")
    np.testing.assert_allclose(
        found.factors.expand()[0], np.sin(found.wavelength / 20) + 2, atol=1e-4
    )


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("g.hdr", header(AXES + PIXELS), r"data file, g\.unf, is missing"),
        ("g.dat", header(AXES + PIXELS) + rows(FLUX)[:-200], "ends after 10 rows"),
        ("g.dat", header(AXES + PIXELS) + rows(FLUX).replace("e-01", "*", 1), "row 1 has"),
        ("g.dat", header(AXES + PIXELS)[:-4], "no closing /"),
        ("g.dat", header(AXES.replace("3 4", "3") + PIXELS), "N_P is 3; give 2 numbers"),
        ("g.dat", header(AXES.replace("3 4", "9999999 9999999") + PIXELS), "claims"),
        ("g.dat", header(AXES + "NPIX = 99999999999\n"), "claims"),
        ("g.dat", header(AXES.replace("0.5,", "0,") + PIXELS) + rows(FLUX), "differ in flux"),
        ("g.dat", "", "not a grid"),
    ],
)
def test_a_broken_ferre_grid_is_named_with_its_cause(name, text, cause, tmp_path, refused):
    (tmp_path / name).write_text(text)
    refused(tmp_path / name, cause, read_grid)


def test_a_truncated_or_contradictory_grid_is_named_with_its_cause(tmp_path, refused):
    np.savez(path := tmp_path / "twice.npz", parameters=NODES[[0, 0, 1]], flux=FLUX[:3])
    refused(path, "two models at p0=-1, p1=4000 differ", read_grid)
    np.savez(path := tmp_path / "spectra.npz", flux=FLUX)
    refused(path, "no array 'parameters'", read_grid)
    for name in ("g.h5", "g.hdr"):
        write_grid(Grid(NODES, FLUX, wavelength=WAVELENGTH), tmp_path / name)
    for path in (tmp_path / "g.h5", tmp_path / "g.unf", tmp_path / "twice.npz"):
        path.write_bytes(path.read_bytes()[:500])
        refused(path, "damaged|cut short", read_grid)
