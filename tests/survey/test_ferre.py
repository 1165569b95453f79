"""Jobs run by fauve, most of them beside the real FERRE."""

import resource
import subprocess
from importlib.util import find_spec
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.ndimage import gaussian_filter1d

from fauve import FauveError, Grid, fit, read_grid, read_spectra, read_table, write_grid
from fauve.cli import main
from fauve.survey.ferre import run_ferre

WAVELENGTH = 5000 + 0.2 * np.arange(300)
N, NOISE = 24, 0.01
KEYS = {
    "NDIM": 2,
    "NOV": 2,
    "INDV": "1 2",
    "SYNTHFILE(1)": "'g.dat'",
    "PFILE": "'a.ipf'",
    "FFILE": "'a.frd'",
    "ERFILE": "'a.err'",
    "OPFILE": "'a.opf'",
    "OFFILE": "'a.mdl'",
    "INTER": 3,
    "ERRBAR": 1,
    "STOPCR": 1e-7,
    "NTHREADS": 1,
}


def models(points, wavelength=WAVELENGTH):
    heat, metals = (points[:, :1] - 5000) / 2000, points[:, 1:]
    first, second = (
        np.exp(-0.5 * ((wavelength - at + 5) % 10 - 5) ** 2 / 0.4) for at in (5003, 5007)
    )
    return np.exp(-(0.5 - 0.3 * heat) * first - 0.4 * 2**metals * second)


class Job:
    def __init__(self, folder):
        self.folder, rng = folder, np.random.default_rng(5)
        nodes = np.array(list(product(np.linspace(4000, 6000, 9), np.linspace(-2, 0, 9))))
        self.grid = Grid(nodes, models(nodes), wavelength=WAVELENGTH, medium="air", resolution=9000)
        write_grid(self.grid, folder / "g.dat")
        self.truth = rng.uniform([4300, -1.7], [5700, -0.3], (N, 2)).round(3)
        self.noise = rng.normal(0, NOISE, (N, 300))
        self.save(frd=models(self.truth) + self.noise, err=np.full((N, 300), NOISE))
        self.save_points(self.truth)

    def save(self, **arrays):
        for suffix, array in arrays.items():
            np.savetxt(self.folder / f"a.{suffix}", np.atleast_2d(array), "%.8g")

    def save_points(self, points):
        lines = (f"{row:03} {teff} {mh}\n" for row, (teff, mh) in enumerate(points))
        (self.folder / "a.ipf").write_text("".join(lines))

    def control(self, **keys):
        lines = (f" {key} = {value}\n" for key, value in (KEYS | keys).items() if value is not None)
        (path := self.folder / "input.nml").write_text(f"&LISTA\n{''.join(lines)}/\n")
        return path

    def outputs(self):
        """Return the numbers in each output, and remove it."""
        found = {}
        for path in (self.folder / f"a.{suffix}" for suffix in ("opf", "mdl", "nrd")):
            if path.exists() and path.stat().st_size:
                found[path.suffix[1:]] = np.loadtxt(path, ndmin=2)
            path.unlink(missing_ok=True)
        return found

    def fauve(self, **keys):
        run_ferre(self.control(**keys))
        return self.outputs()

    def ferre(self, **keys):
        if (package := find_spec("ferre")) is None:
            pytest.skip("needs FERRE: pip install ferre==1.1.0")
        self.control(**keys)
        subprocess.run(
            [Path(package.origin).parent / "bin" / "ferre"],
            cwd=self.folder,
            capture_output=True,
            timeout=60,
            preexec_fn=lambda: resource.setrlimit(
                resource.RLIMIT_STACK, resource.getrlimit(resource.RLIMIT_STACK)[1:] * 2
            ),
        )
        return self.outputs()

    def agree(self, sigmas=0.2, **keys):
        theirs, ours = self.ferre(**keys), self.fauve(**keys)
        assert {name: a.shape for name, a in ours.items()} == {
            name: a.shape for name, a in theirs.items()
        }
        distance = np.abs(ours["opf"][:, 1:3] - theirs["opf"][:, 1:3])
        assert (distance <= sigmas * ours["opf"][:, 3:5] + 1e-3).all()
        return ours, theirs


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.mark.parametrize("covariance", [0, 1])
def test_every_column_and_the_models_agree_with_ferres(job, covariance):
    ours, theirs = job.agree(COVPRINT=covariance)
    np.testing.assert_allclose(ours["opf"][:, 3:5], theirs["opf"][:, 3:5], rtol=0.05, atol=1e-3)
    np.testing.assert_allclose(ours["opf"][:, 5:7], theirs["opf"][:, 5:7], rtol=0.005)
    np.testing.assert_allclose(ours["opf"][:, 7], theirs["opf"][:, 7], atol=0.002)
    np.testing.assert_allclose(ours["opf"][:, 8::3], theirs["opf"][:, 8::3], rtol=0.1)
    np.testing.assert_allclose(ours["mdl"], theirs["mdl"], atol=5e-4)


def test_ferre_reads_the_binary_grids_and_node_files_that_fauve_writes(job):
    write_grid(job.grid, job.folder / "g.hdr")
    job.agree(**{"SYNTHFILE(1)": "'g.hdr'", "F_FORMAT": 1})
    holed = Grid(job.grid.parameters[1:], job.grid.factors.expand()[1:], wavelength=WAVELENGTH)
    write_grid(holed, job.folder / "holed.hdr")
    job.agree(0.5, **{"SYNTHFILE(1)": "'holed.hdr'", "F_FORMAT": 1, "INTER": 1})


def test_several_grid_files_and_headers_are_joined_in_their_order(job):
    flux, nodes = job.grid.factors.expand(), job.grid.parameters
    gapped = np.r_[WAVELENGTH[:100], WAVELENGTH[100:] + 50]
    write_grid(Grid(nodes, flux, wavelength=gapped), job.folder / "arms.dat")
    job.agree(**{"SYNTHFILE(1)": "'arms.dat'"})
    write_grid(Grid(nodes, flux[:, :200], wavelength=WAVELENGTH[:200]), job.folder / "x.dat")
    write_grid(Grid(nodes, flux[:, 200:], wavelength=WAVELENGTH[:100]), job.folder / "y.dat")
    job.agree(**{"SYNTHFILE(1)": "'x.dat'", "SYNTHFILE(2)": "'y.dat'"})


def test_fixed_parameters_come_from_the_ipf_and_fail_outside_the_grid(job):
    job.save_points(np.r_[[[9000, -1]], job.truth[1:]])
    ours, theirs = job.ferre(NOV=1, INDV=2)["opf"], job.fauve(NOV=1, INDV=2)["opf"]
    assert (ours[0, 1:5] == -999.999).all() and not ours[1:, 3].any()
    np.testing.assert_allclose(ours[:, :5], theirs[:, :5], atol=0.003)


def test_flux_of_zero_filters_and_cutoffs_leave_pixels_out(job):
    flux = models(job.truth) + job.noise
    flux[:, :40], flux[:, 100:130], flux[:, 200] = 0, 3, 0.05
    job.save(frd=flux, flt=flux[0] != 3)
    ours, theirs = job.agree(FILTERFILE="'a.flt'", YCUTOFF=0.1)
    np.testing.assert_allclose(ours["opf"][:, 7], theirs["opf"][:, 7], atol=0.003)


def test_one_signal_to_noise_ratio_stands_in_for_the_errors(job):
    ours, theirs = job.agree(SNR=100, ERFILE=None)
    np.testing.assert_allclose(ours["opf"][:, 7], theirs["opf"][:, 7], atol=0.003)


@pytest.mark.parametrize("kind", [1, -1])
def test_a_continuum_is_fitted_and_the_outputs_are_normalised_as_ferres(job, kind):
    tilt = np.linspace(900, 1100, 300)
    job.save(frd=(models(job.truth) + job.noise) * tilt, err=np.tile(NOISE * tilt, (N, 1)))
    ours, theirs = job.agree(1, CONT=kind, NCONT=1, SFFILE="'a.nrd'" if kind > 0 else None)
    for name in ours.keys() - {"opf"}:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0.01)


@pytest.mark.parametrize("step", [1, -1])
def test_spectra_may_have_their_own_wavelengths(job, step):
    wavelength = (5002 + 0.18 * np.arange(300) + np.linspace(0, 1, N)[:, None])[:, ::step]
    job.save(wav=wavelength, frd=models(job.truth, wavelength) + job.noise)
    found = job.fauve(WINTER=2, WFILE="'a.wav'", NLAMBDA=300)
    pulls = (found["opf"][:, 1:3] - job.truth) / found["opf"][:, 3:5]
    assert 0.7 < pulls.std() < 1.3
    np.testing.assert_allclose(found["mdl"], models(job.truth, wavelength), atol=0.01)
    if step == 1:  # FERRE's straight lines between pixels make its lines a little shallow.
        job.agree(1.5, WINTER=2, WFILE="'a.wav'", NLAMBDA=300)


@pytest.mark.parametrize(
    ("kind", "shape"), [(3, (1, 1)), (4, (1, 300)), (13, (N, 1)), (14, (N, 300))]
)
def test_a_gaussian_line_spread_function_is_honoured(job, kind, shape):
    smoothed = gaussian_filter1d(models(job.truth), 4 / 2.3548, mode="nearest")
    job.save(frd=smoothed + job.noise, lsf=np.full(shape, 4.0))
    job.agree(0.5, LSF=kind, LSFFILE="'a.lsf'")


@pytest.mark.parametrize("kind", [1, 2])
@pytest.mark.parametrize("own_wavelengths", [False, True])
def test_mforce_adds_to_the_model_as_ferre_does(job, kind, own_wavelengths):
    wavelength = np.tile(WAVELENGTH[20:-20], (N, 1)) if own_wavelengths else WAVELENGTH
    width = np.shape(wavelength)[-1]
    error = np.tile(np.linspace(0.5, 2, width), (N, 1))
    flux = models(job.truth, wavelength) + error * job.noise[:, :width]
    job.save(frd=flux + np.linspace(-0.2, 3, N)[:, None], err=NOISE * error, wav=wavelength)
    keys = {"WINTER": 2, "WFILE": "'a.wav'", "NLAMBDA": width} if own_wavelengths else {}
    if kind == 2:
        # Chi-square then has several minima. FERRE's is never the lower, and it keeps to ours.
        ours, theirs = (run(MFORCE=2, **keys)["opf"] for run in (job.fauve, job.ferre))
        assert (ours[:, 7] < theirs[:, 7] + 0.002).all()
        job.save_points(ours[:, 1:3])
        keys |= {"INIT": 0, "SCOPE": 0.01}
    ours, theirs = job.agree(MFORCE=kind, **keys)
    np.testing.assert_allclose(ours["opf"][:, 7], theirs["opf"][:, 7], atol=0.002)
    assert np.median(ours["opf"][:, 3] / theirs["opf"][:, 3]) == pytest.approx(1, abs=0.03)
    np.testing.assert_allclose(ours["mdl"], theirs["mdl"], atol=1e-3)


def test_mforce_holds_fixed_parameters_and_leaves_out_missing_flux(job):
    flux = models(job.truth) + job.noise + 0.3
    flux[:, :40], flux[1] = 0, 0
    job.save(frd=flux)
    found = np.delete(opf := job.fauve(MFORCE=1, NOV=1, INDV=2)["opf"], 1, axis=0)
    truth = np.delete(job.truth, 1, axis=0)
    assert opf[1, 1] == -999.999 and (found[:, 1] == truth[:, 0]).all()
    assert np.abs((found[:, 2] - truth[:, 1]) / found[:, 4]).max() < 3.5


@pytest.mark.parametrize(("kind", "gap"), [(1, 20), (-1, 20), (-1, -10)])
def test_with_their_own_wavelengths_spectra_have_a_continuum_for_each_grid(job, kind, gap):
    nodes, keys, arms = job.grid.parameters, {"CONT": kind, "NCONT": 1, "NLAMBDA": 260}, []
    for i, axis in enumerate((WAVELENGTH[:150], WAVELENGTH[150:] + gap), 1):
        write_grid(Grid(nodes, models(nodes, axis), wavelength=axis), job.folder / f"{i}.dat")
        keys[f"SYNTHFILE({i})"] = f"'{i}.dat'"
        arms.append(axis[10:-10])
    # The arms meet at another pixel in each row.
    wavelength = np.array(
        [
            np.r_[arms[0][k:], arms[1], arms[1][-1] + 0.2 * np.arange(1, k + 1)]
            for k in np.arange(N) % 4
        ]
    )
    red = np.arange(260) >= 130 - np.arange(N)[:, None] % 4
    level = np.where(red, 300, 1000) * np.linspace(0.9, 1.1, 260)
    flux = (models(job.truth, wavelength) + job.noise[:, :260]) * level
    job.save(wav=wavelength, frd=flux, err=NOISE * level)
    keys |= {"WINTER": 2, "WFILE": "'a.wav'"}
    found = job.fauve(**keys)
    assert 0.7 < ((found["opf"][:, 1:3] - job.truth) / found["opf"][:, 3:5]).std() < 1.3
    assert np.abs(found["opf"][:, 7]).max() < 0.15
    if gap > 0:
        ours, theirs = job.agree(1, **keys)
        np.testing.assert_allclose(ours["mdl"], theirs["mdl"], rtol=0.02)


def test_with_nothing_free_the_models_are_interpolated(job):
    ours, theirs = job.fauve(NOV=0), job.ferre(NOV=0)
    assert list(ours) == ["mdl"]
    np.testing.assert_allclose(ours["mdl"], theirs["mdl"], atol=1e-4)


@pytest.mark.parametrize("form", ["transposed", "pca"])
def test_transposed_and_pca_grids_mean_what_they_do_to_ferre(job, form):
    header, flux = (
        (job.folder / "g.dat").read_text().partition(" /\n")[0],
        job.grid.factors.expand(),
    )
    if form == "transposed":
        header, tables = f"{header} TRANSPOSED = 1\n /", [flux.T]
    else:
        mean = flux.mean(axis=0)
        sections = np.split(flux - mean, [100], axis=1)
        vectors = [np.linalg.svd(section, full_matrices=False)[2][:8] for section in sections]
        weights = np.hstack([s @ v.T for s, v in zip(sections, vectors, strict=True)])
        first = header.replace("NPIX = 300", "NPIX = 16\n NPCA = 100 200\n MULTI = 1")
        header = f"{first} CONSTANT = 10\n /\n{header} /"
        tables = [[mean, np.ones(300), *np.hstack(vectors)], weights + 10]
    with (job.folder / "g.dat").open("w") as file:
        print(header, file=file)
        for table in tables:
            np.savetxt(file, table, "%.8g")
    job.agree()


def test_a_range_of_objects_can_be_chosen(job):
    assert job.fauve(ONLY_OBJECT="3 5")["opf"][:, 0].tolist() == [2, 3, 4]


def test_spectra_beyond_the_end_of_the_ipf_are_not_dropped_unsaid(job):
    def spare(**keys):
        return [n for n in run_ferre(job.control(**keys), overwrite=True).notes if "PFILE" in n]

    assert not spare() and not spare(NOBJ=5)
    job.save_points(job.truth[1:])
    assert "a.frd: only the first 23 rows were used" in spare()[0]


def test_a_spectrum_with_no_data_fails_alone(job):
    flux = models(job.truth) + job.noise
    flux[0, 7], flux[1] = np.nan, 0
    job.save(frd=flux)
    found = job.fauve()["opf"]
    assert np.flatnonzero(found[:, 1] == -999.999).tolist() == [1] and np.isfinite(found).all()


def test_the_command_names_the_keys_that_it_does_not_honour(job):
    arguments = ["ferre", str(job.control(BALANCE=1, MYSTERY=2)), "-o", str(job.folder / "a.ecsv")]
    first, second = (CliRunner().invoke(main, arguments) for _ in range(2))
    assert first.exit_code == 0 and all(
        key in first.stderr for key in ("INTER", "BALANCE", "MYSTERY")
    )
    assert read_table(job.folder / "a.ecsv")["id"][7] == "007"
    assert second.exit_code == 1 and "--overwrite" in second.stderr


def test_a_catalogue_of_no_known_format_is_refused_before_anything_is_written(job):
    arguments = ["ferre", str(job.control()), "-o", str(job.folder / "a.txt")]
    before = set(job.folder.iterdir())
    refused = CliRunner().invoke(main, arguments)
    assert refused.exit_code == 1 and "no format of catalogue" in refused.stderr
    assert set(job.folder.iterdir()) == before


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"NTIE": 1, "LSF": 1}, r"not honoured: NTIE \(.*\); LSF"),
        ({"MFORCE": 1, "CONT": -1}, "not honoured: MFORCE"),
        ({"NDIM": 3}, "mend NDIM"),
        ({"ERFILE": None}, "ERFILE is missing"),
        ({"ERFILE": "'none.err'"}, r"none\.err: No such file"),
        ({"OFFILE": "'a.frd'"}, "OFFILE names a file that the job also uses"),
        ({"ERFILE": "'a.short'"}, r"a\.short: the file ends after 3 rows"),
        ({"ERFILE": "'a.wide'"}, "301 values, not 300"),
    ],
)
def test_a_job_that_cannot_be_run_says_why_and_writes_nothing(job, keys, message):
    job.save(short=np.ones((3, 300)), wide=np.ones((N, 301)))
    control = job.control(**keys)
    before = set(job.folder.iterdir())
    with pytest.raises(FauveError, match=message):
        run_ferre(control, overwrite=True)
    assert set(job.folder.iterdir()) == before


def test_ferres_inputs_can_be_read_as_spectra(job):
    spectra = read_spectra(job.folder / "a.frd")
    assert spectra.ids[7] == "007" and (spectra.error == NOISE).all() and spectra.wavelength is None


@pytest.mark.parametrize("kind", ["apStar", "aspcapStar"])
def test_the_apogee_star_is_near_its_pipeline_values(data, kind):
    # The sample grid fixes the carbon, nitrogen and alpha abundances that the pipeline fitted.
    grid = read_grid(data / "grids" / "ferre" / "apogee-dr17-mgiant-sparse.hdr")
    result = fit(grid, data / "formats" / "apogee" / f"{kind}*")
    misses = result.values[0, :4] - [0.0, 1.08, 3788, 0]
    assert (np.abs(misses) < [0.25, 0.3, 100, 1]).all()
