import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

import fauve
from fauve.cli import fit, main
from fauve.projection.matisse import Matisse


def run(line, status=0):
    outcome = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert outcome.exit_code == status, outcome.output
    return outcome


@pytest.fixture(autouse=True)
def stars(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run("simulate -n 12 -o in.fits --grid rvs-raw --stars teff=4500,6000 --stars rv=30")


def test_without_an_output_every_row_is_printed(tmp_path):
    outcome = run("fit in.fits --grid rvs-raw")
    lines = outcome.stdout.splitlines()
    assert len(lines) == 13 and "teff [K]" in lines[0]
    assert "Fitted 12 spectra" in outcome.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.fits"]


def test_every_setting_of_the_fitter_has_an_option():
    settings = {"grid", *fauve.Fitter().settings.keywords()} - {"terms"}  # Terms are code.
    assert settings <= {option.name for option in fit.params}


def test_options_mean_what_the_settings_do(tmp_path):
    (tmp_path / "known.csv").write_text("id,logg\n3,2.5\n")
    outcome = run(
        "fit in.fits -o a.ecsv --grid rvs-raw --continuum none --rv-range -100,100 --no-robust "
        "--exclude 8540:8550 --fix alpha=0.1 --bound teff=4000, --prior mh=-1,0.5 "
        "--per-star known.csv --carry true_teff --keep-model"
    )
    expected = fauve.fit(
        "rvs-raw",
        "in.fits",
        continuum=None,
        rv=(-100, 100),
        robust=False,
        exclude=[(8540, 8550)],
        fixed={"alpha": 0.1},
        bounds={"teff": (4000, None)},
        priors={"mh": (-1, 0.5)},
        per_star="known.csv",
    )
    found = fauve.read_catalog("a.ecsv")
    np.testing.assert_array_equal(found.values, expected.values)
    assert found["logg"][3] == 2.5 and "true_teff" in found.source
    assert "11 had no row" in outcome.stderr and "a.models.h5" in outcome.stderr


def test_a_method_takes_its_own_settings():
    words = ["in.fits", "--method", "matisse:inversion=direct,retry=False,threshold=0.9"]
    method = fit.make_context("fit", words).params["method"]
    assert method == Matisse(inversion="direct", retry=False, threshold=0.9)


def test_an_unreadable_file_is_listed_and_sets_the_status(tmp_path):
    (tmp_path / "bad.fits").write_bytes((tmp_path / "in.fits").read_bytes()[:30_000])
    said = run("fit bad.fits in.fits -o a.fits --grid rvs-raw", status=3).stderr
    assert "Left out bad.fits" in said and "1 file could not be used" in said
    assert len(fauve.read_catalog("a.fits")) == 12


def test_shards_are_merged():
    for i in (1, 2):
        run(f"fit in.fits -o shard{i}.parquet --shard {i}/2 --grid rvs-raw")
    assert "12 rows" in run("merge shard2.parquet shard1.parquet -o a.fits").stderr


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit absent.fits", 1, "absent.fits: there is no such file"),
        ("fit in.fits -o a.txt", 1, "end it in .fits"),
        ("fit in.fits -o in.fits --overwrite", 1, "also an input"),
        ("fit in.fits --method best", 1, "matisse"),
        ("fit in.fits --method kernel:width=2", 2, "keys from shape"),
        ("fit in.fits --threads 0", 1, "threads is 0"),
        ("fit in.fits --fix teff", 2, "NAME=VALUE"),
        ("fit in.fits --fix teff=nan", 2, "NAME=VALUE"),
        ("fit in.fits --prior logg=4", 2, "NAME=MEAN,SIGMA"),
        ("fit in.fits --no-rv --rv-range 0,1", 2, "conflict"),
        ("fit in.fits --keep-model", 2, "give -o"),
        ("fit in.fits -o a.fits --shard 3", 2, "I/N"),
        ("simulate -o in.fits", 1, "--overwrite"),
        ("simulate -o a.txt", 1, "end the name in"),
    ],
)
def test_a_mistake_gets_one_line(line, status, message):
    assert message in run(line, status).stderr.splitlines()[-1]


def test_real_gaia_spectra_keep_their_ids(data):
    run(f"fit {data}/spectra/gaia_rvs -o stars.fits")
    catalog = fauve.read_catalog("stars.fits")
    assert catalog["id"][0] == "1535964555128078720" and np.isfinite(catalog.errors).all()


def test_compiling_ahead_leaves_nothing_in_the_folder(tmp_path):
    before = set(tmp_path.iterdir())
    assert "compiled" in run("compile").stdout and set(tmp_path.iterdir()) == before


def test_the_demo_shows_honest_errors():
    lines = run("demo -n 1500").stdout.splitlines()
    rows = [line.split() for line in lines if line.startswith(("teff", "logg", "mh", "alp", "rv"))]
    covered = np.array([[float(cell.rstrip("%")) for cell in row[-2:]] for row in rows])
    assert covered.shape == (5, 2)
    assert (np.abs(covered - [68.3, 95.4]) < [4, 2]).all()


def test_help_loads_nothing_heavy():
    script = "import sys, fauve.cli; print(*{'numpy', 'rich', 'numba'} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", script]).strip()


@pytest.mark.parametrize(
    "header", ["ID,Teff,e_Teff", "id;teff_err;x;TEFF", "source_id,T_eff,sigma_teff"]
)
def test_a_table_of_priors_may_name_its_columns_as_people_do(tmp_path, header):
    row = "3;5;0;5000" if ";" in header else "3,5000,5"
    (tmp_path / "known.csv").write_text(f"{header}\n{row}\n")
    run("fit in.fits -o a.fits --grid rvs-raw --per-star known.csv")
    assert 1 < fauve.read_catalog("a.fits")["teff_error"][3] <= 5


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("id,feh\n3,0", "has feh and the grid has mh"),
        ("id,teff,teff_scatter\n3,5000,50", "would fix teff"),
        ("id,teff_min,teff_max\n3,6000,5000", "reversed in row 1"),
        ("id,teff\n3,hot\n4,5000", "hot"),
        ("id,teff\nVega,5000", "but has Vega"),
    ],
)
def test_an_ambiguous_table_of_priors_is_refused(tmp_path, table, message):
    (tmp_path / "known.csv").write_text(table + "\n")
    assert message in run("fit in.fits --grid rvs-raw --per-star known.csv", 1).stderr


@pytest.mark.parametrize(
    "line",
    [
        "fit in.fits -o in.fits",
        "fit in.fits --per-star known.csv -o known.csv",
        "simulate --like in.fits -o in.fits",
        "validate in.fits --labels known.csv -o known.csv",
    ],
)
def test_an_input_is_never_overwritten(tmp_path, line):
    (tmp_path / "known.csv").write_text("id,logg\n3,2.5\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    run(f"{line} --grid rvs-raw --overwrite", 1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_replaced_catalogue_takes_its_models_with_it(tmp_path):
    run("fit in.fits -o a.fits --grid rvs-raw --keep-model")
    assert len(list(tmp_path.iterdir())) == 3
    run("fit in.fits -o a.fits --grid rvs-raw --overwrite")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.fits", "in.fits"]


def test_a_grid_is_not_written_under_a_misleading_name():
    assert "name it .h5" in run("grid convert rvs-raw -o grid.fits", 1).stderr


def test_the_instrument_of_a_simulation_can_be_changed():
    run("simulate -n 3 -o b.h5 --window 8500,8600 --resolution 5000 --correlation 0")
    spectra = fauve.read_spectra("b.h5")
    assert 8500 <= spectra.wavelength.min() < spectra.wavelength.max() <= 8600
    assert np.all(spectra.resolution == 5000)
    assert not np.any(spectra.correlation)
    assert "too many" in run("simulate -o c.h5 --pixels 1000000000", 1).stderr
