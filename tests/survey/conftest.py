from dataclasses import replace

import numpy as np
import pytest

import fauve
from fauve.formats import write_spectra
from fauve.survey import job, plan


@pytest.fixture(scope="session")
def fitter():
    return fauve.Fitter("rvs-raw", threads=2)


@pytest.fixture(scope="session")
def survey(tmp_path_factory, fitter):
    """A folder of 900 stars, in files of several formats and sizes."""
    folder = tmp_path_factory.mktemp("survey")
    stars = fauve.simulate(fitter.grid, 900, snr=(20, 200), stars={"rv": (-100, 100)})
    names = ["a.fits", "b0.fits", "b1.fits", "c.csv.gz", "d.h5", "e.parquet", "f.npz"]
    ends = [0, 400, 401, 402, 420, 700, 880, 900]
    for name, start, stop in zip(names, ends, ends[1:], strict=False):
        write_spectra(folder / name, replace(stars[start:stop], columns={}))
    return folder


@pytest.fixture(scope="session")
def undisturbed(tmp_path_factory, fitter, survey):
    """The survey's catalogue, from one task."""
    path = tmp_path_factory.mktemp("undisturbed") / "catalog.fits"
    fauve.fit_survey(fitter, survey, path)
    return fauve.read_catalog(path)


@pytest.fixture
def many_tasks(monkeypatch):
    """Cut the survey as finely as a large one."""
    monkeypatch.setattr(plan, "LEAST_BYTES", 800_000)
    monkeypatch.setattr(job, "PART_BYTES", 10_000)
    monkeypatch.setattr(job, "CHUNK_PIXELS", 70_000)
    monkeypatch.setattr("fauve.formats.reading.CHUNK_PIXELS", 70_000)


@pytest.fixture
def assert_undisturbed(undisturbed):
    def check(path, attachments=True):
        found = fauve.read_catalog(path)
        assert list(found.to_dict()) == list(undisturbed.to_dict())
        np.testing.assert_equal(found.to_dict(), undisturbed.to_dict())
        assert found.meta == undisturbed.meta
        if attachments:
            np.testing.assert_equal(found.attachments, undisturbed.attachments)

    return check
