import shutil
from dataclasses import replace
from functools import partial

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from astropy.table import Table

import fauve
from fauve import FauveError, Flag
from fauve.cli.fit import summary_lines
from fauve.errors import FileError, NoOverlapError
from fauve.formats import ReadOptions, list_files, write_spectra
from fauve.survey import plan, workers


def test_rows_are_in_input_order_and_equal_fits_in_memory(fitter, survey, undisturbed):
    expected = fauve.Result.concatenate(
        [fitter.fit(file) for file in list_files(survey) if file.suffix != ".gz"]
    )
    assert undisturbed["id"].tolist() == [str(i) for i in range(900)]
    found = undisturbed.select(~np.strings.endswith(undisturbed["file"], ".gz"))
    for name, column in expected.to_dict().items():
        np.testing.assert_array_equal(found[name], column)
    assert undisturbed.meta["grid"] == fitter.grid.digest
    assert undisturbed.meta["settings"]["continuum"] == "auto"


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.lowest
def test_values_do_not_depend_on_tasks_or_threads(
    fitter, survey, tmp_path, many_tasks, assert_undisturbed, threads
):
    reports = []
    summary = fauve.fit_survey(
        fitter.replace(threads=threads),
        survey,
        tmp_path / "a.parquet",
        progress=lambda *report: reports.append(report),
    )
    assert_undisturbed(tmp_path / "a.parquet")
    assert len(reports) > 10 and reports[-1] == (900, 900)
    assert summary.n_spectra == 900 and not summary.failures
    assert [path.name for path in tmp_path.iterdir()] == ["a.parquet"]


def test_processes_give_the_same_catalogue(
    fitter, survey, tmp_path, many_tasks, monkeypatch, assert_undisturbed
):
    monkeypatch.setattr(workers, "FILES_PER_PROCESS", 2)
    monkeypatch.setattr(workers, "_threads", None)
    fauve.fit_survey(fitter, survey, tmp_path / "a.fits")
    assert_undisturbed(tmp_path / "a.fits")


def test_a_small_run_makes_no_folder_and_no_thread(fitter, survey, tmp_path, monkeypatch):
    monkeypatch.setattr("fauve.survey.run.open_journal", None)
    monkeypatch.setattr(workers, "_local_workers", None)
    assert fauve.fit_survey(fitter, survey / "b0.fits", tmp_path / "a.csv").n_spectra == 1


def test_without_an_output_the_rows_are_in_the_summary(fitter, survey, undisturbed, many_tasks):
    summary = fauve.fit_survey(fitter, survey)
    np.testing.assert_equal(summary.result.to_dict(), undisturbed.to_dict())
    assert summary.n_clean == np.count_nonzero(undisturbed.flags == 0)
    assert summary.flags[Flag.AT_EDGE] == undisturbed.flagged(Flag.AT_EDGE).sum()


@pytest.mark.parametrize("rv", [True, False])
@pytest.mark.lowest
def test_a_star_does_not_depend_on_the_files_beside_it(fitter, tmp_path, rv):
    stars, fitter = fauve.simulate(fitter.grid, 8), fitter.replace(rv=rv)
    changes = [
        {},
        {"wavelength": stars.wavelength + 0.05},
        {"resolution": 9000},
        {"error": None},
        {"flux": stars.flux.astype(float)},
        {"correlation": None},
        {"wavelength": stars.wavelength - 3000},
        {},
    ]
    for i, change in enumerate(changes):
        write_spectra(tmp_path / f"{i}.h5", replace(stars, **change)[i])
    together = fauve.fit_survey(fitter, tmp_path).result
    assert together.flags[6] == Flag.TOO_FEW_PIXELS and np.isnan(together.values[6]).all()
    for i in (0, 1, 2, 3, 4, 5, 7):
        alone = fitter.fit(tmp_path / f"{i}.h5")
        np.testing.assert_array_equal(together.values[i], alone.values[0])
        np.testing.assert_array_equal(together.errors[i], alone.errors[0])
    with pytest.raises(NoOverlapError, match="miss the grid"):
        fauve.fit_survey(fitter, tmp_path / "6.h5")


def test_unusable_files_are_listed_and_leave_no_rows(fitter, survey, tmp_path, many_tasks):
    stars = fauve.read_spectra(survey / "a.fits")
    write_spectra(tmp_path / "cut.csv.gz", stars[:300])
    (tmp_path / "cut.csv.gz").write_bytes((tmp_path / "cut.csv.gz").read_bytes()[:-5000])
    write_spectra(tmp_path / "vague.h5", replace(stars[:2], medium=None))
    (tmp_path / "words.txt").write_text("not a spectrum")
    files = [survey / "b0.fits", *sorted(tmp_path.iterdir()), survey / "b1.fits"]
    summary = fauve.fit_survey(fitter, files, tmp_path / "a.fits")
    assert [failure.path for failure in summary.failures] == list(map(str, files[1:4]))
    assert "--medium" in summary.failures[1].cause
    catalog = fauve.read_catalog(tmp_path / "a.fits")
    assert catalog["id"].tolist() == ["400", "401"] and catalog.meta["n_unreadable"] == 3
    assert sorted(catalog.attachments["example_row"]) == [0, 1]


def test_a_run_in_vain_is_an_error_and_leaves_nothing(fitter, survey, tmp_path, many_tasks):
    for changes, reading, message in [
        ({}, {"carry": "absent"}, "none of the 7 files"),
        ({"fixed": {"tef": 5000}}, {}, "not fitted"),
        ({"fixed": {"teff": np.full(900, 5000)}}, {}, "per_star"),
        ({"per_star": {"id": ["x"], "logg": [2]}}, {}, "make the ids agree"),
        ({}, {"continuum": 3}, "to a Fitter"),
    ]:
        with pytest.raises(FauveError, match=message):
            fauve.fit_survey(fitter.replace(**changes), survey, tmp_path / "a.fits", **reading)
        assert not list(tmp_path.iterdir())


def test_the_output_never_replaces_an_input_nor_becomes_one(fitter, survey, tmp_path):
    for name in ("b0.fits", "b1.fits"):
        shutil.copy(survey / name, tmp_path)
    with pytest.raises(FileError, match="also an input"):
        fauve.fit_survey(fitter, tmp_path, tmp_path / "b0.fits", overwrite=True)
    for _ in range(2):
        summary = fauve.fit_survey(fitter, tmp_path, tmp_path / "stars.fits", overwrite=True)
        assert (summary.n_spectra, summary.failures) == (2, ())


def test_kept_models_go_to_a_side_file_in_the_same_order(fitter, survey, tmp_path, many_tasks):
    fitter, files = fitter.replace(keep_model=True), [survey / "b0.fits", survey / "e.parquet"]
    fauve.fit_survey(fitter, files, tmp_path / "a.fits")
    expected = fauve.Result.concatenate([fitter.fit(file) for file in files])
    with h5py.File(tmp_path / "a.models.h5") as file:
        assert file["id"].asstr()[:].tolist() == expected["id"].tolist()
        assert file["wavelength"][-1, 0] == 8460
        for name in ("model", "residuals", "pulls"):
            np.testing.assert_array_equal(file[name], expected[name])


def test_the_models_of_one_catalogue_survive_another_of_the_same_stem(fitter, survey, tmp_path):
    keeping, side = fitter.replace(keep_model=True), tmp_path / "stars.models.h5"
    fauve.fit_survey(keeping, survey / "b0.fits", tmp_path / "stars.fits")
    models = side.read_bytes()
    for _ in range(2):
        fauve.fit_survey(fitter, survey / "b1.fits", tmp_path / "stars.csv", overwrite=True)
    with pytest.raises(FileError, match=r"holds the models of stars\.fits"):
        fauve.fit_survey(keeping, survey / "b1.fits", tmp_path / "stars.csv", overwrite=True)
    assert side.read_bytes() == models
    fauve.fit_survey(keeping, survey / "b1.fits", tmp_path / "stars.fits", overwrite=True)
    assert side.read_bytes() != models
    fauve.fit_survey(fitter, survey / "b1.fits", tmp_path / "stars.fits", overwrite=True)
    assert not side.exists()


def test_spectra_that_share_an_id_can_be_joined(fitter, survey, tmp_path):
    files = [survey / "b0.fits", shutil.copy(survey / "b0.fits", tmp_path)]
    twice = fauve.fit_survey(fitter, files, join=True).result
    once = fitter.fit(survey / "b0.fits")
    np.testing.assert_allclose(twice.errors[:, :5], once.errors[:, :5] / 2**0.5, 0.1)


@pytest.mark.parametrize("n_stars", [1, 3])
def test_a_name_or_a_place_in_a_file_is_no_id_to_join_by(fitter, tmp_path, n_stars):
    for seed, plate in enumerate("ab"):
        (tmp_path / plate).mkdir()
        stars = replace(fauve.simulate(fitter.grid, n_stars, seed=seed), ids=None)
        write_spectra(tmp_path / plate / "spectrum.fits", stars)
    for join in (partial(fauve.fit_survey, fitter), fauve.read_spectra):
        with pytest.raises(FauveError, match=r"a/spectrum\.fits and .*b/spectrum\.fits would be"):
            join(tmp_path, join=True)
    apart, alone = (fauve.fit_survey(fitter, tmp_path / "a", join=j).result for j in (False, True))
    np.testing.assert_equal(alone.to_dict(), apart.to_dict())


def test_a_table_that_matches_no_spectrum_is_said_to_in_memory_too(fitter):
    stars, table = fauve.simulate(fitter.grid, 2), {"id": ["HD 1"], "logg": [2]}
    with pytest.raises(FauveError, match="it has HD 1, and the spectra are 0, 1"):
        fauve.fit(fitter.grid, stars, per_star=table)
    with pytest.warns(UserWarning, match="make the ids agree"):
        assert not fitter.replace(per_star=table).fit(stars)["per_star"].any()


@pytest.mark.parametrize("rv", [True, False])
def test_spectra_outside_the_grid_are_counted_with_that_cause(fitter, tmp_path, rv):
    stars = fauve.simulate(fitter.grid, 4)
    write_spectra(tmp_path / "a.h5", stars[:1])
    write_spectra(tmp_path / "blank.h5", replace(stars[1:2], flux=stars.flux[1:2] * np.nan))
    write_spectra(tmp_path / "blue.h5", replace(stars[2:], wavelength=stars.wavelength - 3000))
    table = {"id": ["2", "3", "nobody"], "logg": [2, 2, 2]}
    summary = fauve.fit_survey(fitter.replace(rv=rv, per_star=table), tmp_path)
    assert (summary.n_outside, summary.n_unlisted, summary.n_unused) == (2, 2, 1)
    said = "\n".join(summary_lines(summary))
    assert "2 spectra lie outside" in said and "blue.h5: the spectra span 5460 to 5700" in said


def test_parquet_is_cut_only_where_a_row_group_starts(survey, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "LEAST_BYTES", 50_000)
    pq.write_table(pq.read_table(survey / "e.parquet"), tmp_path / "a.parquet", row_group_size=70)
    tasks = plan.plan([plan.Input.at(tmp_path / "a.parquet")], ReadOptions(), None, whole=False)
    assert [(task.start, task.stop) for task in tasks] == [(0, 70), (70, 140), (140, None)]


@pytest.mark.parametrize("suffix", ["fits", "vot", "parquet", "ecsv", "csv"])
def test_integer_ids_stay_exact_in_a_run_that_mixes_surveys(fitter, tmp_path, suffix):
    star, long = fauve.simulate(fitter.grid, 1), 5853498713190525697
    for i, (name, number) in enumerate([("source_id", long), ("targetid", -7), ("star", 5)]):
        pixels = {"wavelength": star.wavelength, "flux": star.flux[0]}
        Table({name: np.full(star.n_pixels, number), **pixels}).write(tmp_path / f"{i}.fits")
    files, stated = list_files(tmp_path), {"medium": star.medium, "resolution": 5000}
    fauve.fit_survey(fitter, files, path := tmp_path / f"stars.{suffix}", **stated)
    for found in (fauve.read_catalog(path).source, fauve.read_spectra(files, **stated).columns):
        np.testing.assert_array_equal(found["source_id"], np.array([long, 0, 0]), strict=True)
        np.testing.assert_array_equal(found["targetid"], np.array([0, -7, 0]), strict=True)
        assert "star" not in found
