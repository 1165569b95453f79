import errno
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

import fauve
from fauve.errors import FileError
from fauve.formats import iter_spectra
from fauve.survey import outputs
from fauve.survey.journal import folder_of

pytestmark = pytest.mark.usefixtures("many_tasks")

# The command, with parts small enough and slow enough to be caught between two of them.
COMMAND = """
import signal, time
from fauve.cli import main
from fauve.survey import part, plan
signal.signal(signal.SIGINT, signal.default_int_handler)
plan.LEAST_BYTES, saved = 800_000, part.Part.saved
part.Part.saved = lambda *given: time.sleep(0.05) or saved(*given)
main()
"""


def stop_after(n_rows):
    def progress(done, total):
        if done > n_rows and total:
            raise KeyboardInterrupt

    return progress


@pytest.fixture
def unfinished(fitter, survey, tmp_path):
    with pytest.raises(KeyboardInterrupt):
        fauve.fit_survey(fitter, survey, tmp_path / "a.fits", progress=stop_after(400))
    assert not (tmp_path / "a.fits").exists()
    return tmp_path / "a.fits"


def test_an_interrupted_run_resumes_with_other_threads(
    fitter, survey, unfinished, assert_undisturbed
):
    summary = fauve.fit_survey(fitter.replace(threads=1), survey, unfinished)
    assert 0 < summary.n_resumed < 900
    assert_undisturbed(unfinished)
    assert list(unfinished.parent.iterdir()) == [unfinished]


def test_signals_cost_no_row(fitter, survey, tmp_path, rng, assert_undisturbed):
    output = tmp_path / "a.fits"
    words = [sys.executable, "-c", COMMAND, "fit", survey, "--grid=rvs-raw", "-o", output]

    def n_parts():
        return len(list(folder_of(output).glob("[0-9]*.sha256")))

    for number, status in ((signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGKILL, -9)):
        before, run = n_parts(), subprocess.Popen(words, stderr=subprocess.PIPE, text=True)
        while n_parts() == before and run.poll() is None:
            time.sleep(0.002)
        time.sleep(rng.uniform(0, 0.06))
        run.send_signal(number)
        said = run.communicate()[1]
        assert run.returncode == status and not output.exists()
        assert "Traceback" not in said and ("resume" in said) == (number == signal.SIGINT)
    assert fauve.fit_survey(fitter, survey, output).n_resumed > 0
    assert_undisturbed(output)


@pytest.mark.parametrize("full_at", ["run.json", ".npz", "0000003-0000000000.parquet", "a.fits"])
def test_a_full_disk_costs_no_row(
    fitter, survey, tmp_path, monkeypatch, assert_undisturbed, full_at
):
    def fsync(descriptor):
        if any(
            os.path.samestat(os.fstat(descriptor), path.stat())
            for path in tmp_path.rglob(f".*{full_at}")
        ):
            raise OSError(errno.ENOSPC, "full")

    with monkeypatch.context() as patch, pytest.raises(FileError, match="No space left"):
        patch.setattr(os, "fsync", fsync)
        fauve.fit_survey(fitter, survey, tmp_path / "a.fits")
    summary = fauve.fit_survey(fitter, survey, tmp_path / "a.fits")
    assert (summary.n_resumed == 900) == (full_at == "a.fits")
    assert_undisturbed(tmp_path / "a.fits")


def test_a_run_stopped_just_after_its_output_appeared_finishes(
    fitter, survey, tmp_path, monkeypatch, assert_undisturbed
):
    def write_and_stop(*given, write=outputs.write):
        write(*given)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(outputs, "write", write_and_stop)
        fauve.fit_survey(fitter, survey, tmp_path / "a.fits")
    assert fauve.fit_survey(fitter, survey, tmp_path / "a.fits").n_resumed == 900
    assert_undisturbed(tmp_path / "a.fits")
    with pytest.raises(FileError, match="exists"):
        fauve.fit_survey(fitter, survey, tmp_path / "a.fits")


def zero_the_middle(path):
    with path.open("r+b") as file:
        file.seek(path.stat().st_size // 4)
        file.write(bytes(4096))


@pytest.mark.parametrize("suffix", [".parquet", ".npz"])
@pytest.mark.parametrize("damage", [zero_the_middle, lambda path: os.truncate(path, 99), os.remove])
def test_a_damaged_part_is_fitted_again(
    fitter, survey, unfinished, assert_undisturbed, suffix, damage
):
    damage(min(folder_of(unfinished).glob(f"[0-9]*{suffix}")))
    assert fauve.fit_survey(fitter, survey, unfinished).n_resumed > 0
    assert_undisturbed(unfinished)


def test_a_part_that_is_damaged_during_the_run_is_never_merged(
    fitter, survey, unfinished, assert_undisturbed
):
    part = min(folder_of(unfinished).glob("[0-9]*.parquet"))
    with pytest.raises(FileError, match="saved rows are damaged"):
        fauve.fit_survey(fitter, survey, unfinished, progress=lambda *_: zero_the_middle(part))
    fauve.fit_survey(fitter, survey, unfinished)
    assert_undisturbed(unfinished)


def test_another_run_is_never_mixed_with_old_parts(fitter, survey, unfinished):
    other_grid = fitter.grid.with_calibration(None)
    other_grid.tolerance *= 2
    for other, source, options, message in [
        (fitter.replace(continuum=1), survey, {}, 'continuum = "auto"'),
        (fauve.Fitter(other_grid), survey, {}, "another grid"),
        (fitter, survey, {"resolution": 9000}, "resolution = null"),
        (fitter, survey, {"shard": (1, 2)}, "another shard"),
        (fitter, survey / "b0.fits", {}, "other inputs"),
    ]:
        with pytest.raises(FileError, match=message):
            fauve.fit_survey(other, source, unfinished, **options)
    summary = fauve.fit_survey(fitter.replace(continuum=1), survey, unfinished, overwrite=True)
    assert (summary.n_spectra, summary.n_resumed) == (900, 0)


def test_another_versions_unfinished_run_outlives_overwriting(
    fitter, survey, unfinished, monkeypatch
):
    theirs = {path: path.read_bytes() for path in folder_of(unfinished).iterdir()}
    monkeypatch.setattr("fauve.survey.journal.FORMAT_VERSION", 99)
    with pytest.raises(KeyboardInterrupt):
        fauve.fit_survey(fitter, survey, unfinished, overwrite=True, progress=stop_after(400))
    assert 0 < fauve.fit_survey(fitter, survey, unfinished).n_resumed < 900
    assert {path: path.read_bytes() for path in unfinished.parent.glob(".*/*")} == theirs


def test_an_input_that_changes_is_noticed(fitter, survey, tmp_path):
    source, output = shutil.copy(survey / "a.fits", tmp_path / "in.fits"), tmp_path / "a.fits"
    with pytest.raises(FileError, match="changed during the run"):
        fauve.fit_survey(fitter, source, output, progress=lambda *_: os.utime(source, (1, 1)))
    with pytest.raises(FileError, match=r"in\.fits before it changed"):
        fauve.fit_survey(fitter, source, output)


def test_two_runs_cannot_write_one_output(fitter, survey, tmp_path, assert_undisturbed):
    refusals = []

    def intrude(done, total):
        for source in [] if refusals else [survey, survey / "b0.fits"]:
            with pytest.raises(FileError, match="another run is writing") as refusal:
                fauve.fit_survey(fitter, source, tmp_path / "a.fits", overwrite=True)
            refusals.append(refusal)

    fauve.fit_survey(fitter, survey, tmp_path / "a.fits", progress=intrude)
    assert len(refusals) == 2
    assert_undisturbed(tmp_path / "a.fits")


def test_a_run_of_spectra_with_remarks_and_an_instrument_resumes(fitter, tmp_path, monkeypatch):
    def read(path, *given, **options):
        for chunk in iter_spectra(path, *given, **options):
            instrument = "gaia" if int(chunk.ids[0]) % 2 else None
            yield replace(chunk, notes=["came from afar"], instrument=instrument)

    monkeypatch.setattr("fauve.survey.plan.MOST_FILES", 2)
    monkeypatch.setattr("fauve.survey.job.iter_spectra", read)
    files = fauve.Simulation(fitter.grid).write(tmp_path / "in.h5", 6, per_file=1)
    with pytest.raises(KeyboardInterrupt):
        fauve.fit_survey(fitter, files, tmp_path / "a.fits", progress=stop_after(1))
    resumed, whole = (fauve.fit_survey(fitter, files, path) for path in (tmp_path / "a.fits", None))
    assert resumed.n_resumed > 0 and resumed.notes == whole.notes == {"came from afar": 6}
    attached = fauve.read_catalog(tmp_path / "a.fits").attachments
    np.testing.assert_equal(attached, whole.result.attachments)
