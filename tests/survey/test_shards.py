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
    for i in (1, 2, 3):
        fauve.fit_survey(fitter, survey / "b0.fits", tmp_path / f"{i}.fits", shard=(i, 3))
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
    for names, message in [
        (["one"], r"missing \(2/2\)"),
        (["one", "one"], "is shard 1 too"),
        (["one", "two"], "differ from"),
        (["all"], "not a shard"),
    ]:
        with pytest.raises(FauveError, match=message):
            fauve.merge_shards([tmp_path / f"{name}.fits" for name in names], tmp_path / "a.fits")
    with pytest.raises(FauveError, match="count from 1/N"):
        fauve.fit_survey(fitter, survey, tmp_path / "a.fits", shard=(0, 2))
