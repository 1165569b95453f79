import os
import shutil

import numpy as np
import pytest

import fauve
from fauve import FauveError


def test_shards_in_any_order_and_format_merge_into_the_whole(
    fitter, survey, tmp_path, undisturbed, assert_undisturbed
):
    shards = [tmp_path / name for name in ("1.parquet", "2.fits", "3.ecsv")]
    sizes = [
        fauve.fit_survey(fitter, survey, path, shard=(i, 3)).n_spectra
        for i, path in enumerate(shards, 1)
    ]
    assert min(sizes) > 150
    fauve.merge_shards(shards[::-1], tmp_path / "a.fits")
    assert_undisturbed(tmp_path / "a.fits", attachments=False)
    attached = fauve.read_catalog(tmp_path / "a.fits").attachments
    assert attached.keys() == undisturbed.attachments.keys()
    for name in ("example_row", "example_model"):
        np.testing.assert_array_equal(attached[name][:6], undisturbed.attachments[name][:6])
    assert np.nanmedian(attached["stack_model"]) == pytest.approx(1, abs=0.1)


def test_more_shards_than_spectra_still_merge(fitter, survey, tmp_path):
    for i, name in enumerate(("1.csv", "2.fits", "3.fits", "4.csv"), 1):
        fauve.fit_survey(fitter, survey / "b0.fits", tmp_path / name, shard=(i, 4))
    fauve.merge_shards(tmp_path, tmp_path / "a.csv")
    assert fauve.read_catalog(tmp_path / "a.csv")["id"].tolist() == ["400"]


def test_only_all_the_shards_of_one_run_are_merged(fitter, survey, tmp_path):
    runs = {
        "one": (fitter, (1, 2)),
        "two": (fitter.replace(rv=False), (2, 2)),
        "all": (fitter, None),
    }
    for name, (own, shard) in runs.items():
        fauve.fit_survey(own, survey / "b?.fits", tmp_path / f"{name}.fits", shard=shard)
    shutil.copy(tmp_path / "one.fits", tmp_path / "copy.fits")
    for names, message in [
        (["one"], r"missing \(2/2\)"),
        (["one", "copy"], "is shard 1 too"),
        (["one", "two"], "differ from"),
        (["all"], "not a shard"),
    ]:
        with pytest.raises(FauveError, match=message):
            fauve.merge_shards([tmp_path / f"{name}.fits" for name in names], tmp_path / "a.fits")
    with pytest.raises(FauveError, match="count from 1/N"):
        fauve.fit_survey(fitter, survey, tmp_path / "a.fits", shard=(0, 2))


def write_survey(fitter, folder, seed):
    folder.mkdir(exist_ok=True)
    fauve.Simulation(fitter.grid, seed=seed).write(folder / "s.fits", 4, 2, overwrite=True)
    for file in folder.iterdir():
        os.utime(file, (1, 1))
    return folder


def merged(fitter, tmp_path, first, second):
    for i, folder in enumerate((first, second), 1):
        fauve.fit_survey(fitter, folder(), tmp_path / f"{i}.parquet", shard=(i, 2))
    return fauve.merge_shards(tmp_path / "?.parquet", tmp_path / "all.fits")


@pytest.mark.parametrize("other", ["elsewhere", "a"])
def test_other_files_of_the_same_names_and_sizes_are_not_merged(fitter, tmp_path, other):
    with pytest.raises(FauveError, match="but other contents"):
        merged(
            fitter,
            tmp_path,
            lambda: write_survey(fitter, tmp_path / "a", 0),
            lambda: write_survey(fitter, tmp_path / other, 1),
        )


def test_a_file_that_was_edited_between_shards_stops_the_merge(fitter, tmp_path):
    folder = write_survey(fitter, tmp_path / "a", 0)
    with pytest.raises(FauveError, match="changed or replaced between"):
        merged(fitter, tmp_path, lambda: folder, lambda: (folder / "s_0.fits").touch() or folder)


def test_a_shard_may_be_fitted_from_a_copy_of_the_inputs(fitter, tmp_path):
    folder = write_survey(fitter, tmp_path / "a", 0)
    copy = shutil.copytree(folder, tmp_path / "scratch", copy_function=shutil.copy)
    assert merged(fitter, tmp_path, lambda: folder, lambda: copy).meta["n_rows"] == 4
