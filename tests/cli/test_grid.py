import numpy as np
from click.testing import CliRunner

from fauve import read_grid
from fauve.cli import main


def run(*arguments):
    return CliRunner().invoke(main, ["grid", *map(str, arguments)])


def test_a_grid_is_built_described_and_converted(tmp_path):
    (models := tmp_path / "models").mkdir()
    wavelength = np.linspace(5000, 5050, 500)
    for teff, logg in [(5000, 4), (5000, 5), (6000, 4), (6000, 5), (8000, 4)]:
        flux = 2 + np.sin(wavelength * teff / 5000) / logg
        np.savetxt(models / f"t{teff}g{logg}.txt", np.column_stack([wavelength, flux]))
    build = ["build", models, "-o", tmp_path / "g.h5", "--pattern", "t{teff}g{logg}", "--fwhm", 0.6]
    assert "--medium" in run(*build).stderr
    assert run(*build, "--medium", "air", "--range", "5010,5040").exit_code == 0
    assert "--overwrite" in run(*build, "--medium", "air").stderr

    described = run("info", tmp_path / "g.h5").stdout
    assert "5000 to 8000 K, 3 values in steps of 1000 to 2000" in described
    assert "1 (teff=8000, logg=5)" in described and "5010 to 5040 Angstrom in air" in described

    assert "NODEFILE" in run("convert", tmp_path / "g.h5", "-o", tmp_path / "g.hdr").stderr
    assert len(read_grid(tmp_path / "g.hdr")) == 5


def test_info_describes_the_bundled_grid_by_default():
    assert "teff" in run("info").stdout


def test_a_missing_grid_gets_one_line(tmp_path):
    result = run("info", tmp_path / "none.h5")
    assert result.exit_code == 1 and result.stderr.count("\n") == 1 and "none.h5" in result.stderr
