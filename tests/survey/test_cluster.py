import errno
import socket

import pytest

import fauve
from benchmarks.survey import loopback_cluster
from fauve import FauveError
from fauve.survey.job import Job

distributed = pytest.importorskip("distributed")


def test_a_cluster_gives_the_same_catalogue_even_if_a_worker_is_killed(
    fitter, survey, tmp_path, many_tasks, assert_undisturbed
):
    with loopback_cluster(tmp_path, 2) as (client, workers):
        plugins = client.run(lambda dask_worker: set(dask_worker.plugins))
        fauve.fit_survey(fitter, survey, tmp_path / "a.fits", client=client.scheduler.address)
        assert_undisturbed(tmp_path / "a.fits")
        assert all(client.run(lambda dask_worker: dask_worker.state.executed_count).values())
        assert client.run(lambda dask_worker: set(dask_worker.plugins)) == plugins

        fauve.fit_survey(
            fitter,
            survey,
            tmp_path / "b.fits",
            client=client,
            progress=lambda *_: workers[0].kill(),
        )
        assert_undisturbed(tmp_path / "b.fits")
        assert workers[0].wait() == -9 and client.status == "running"


def test_an_absent_scheduler_is_named(fitter, survey, monkeypatch):
    monkeypatch.setattr("fauve.survey.cluster.CONNECTION_SECONDS", 0.2)
    with socket.socket() as deaf, pytest.raises(FauveError, match="no Dask scheduler answers"):
        deaf.bind(("127.0.0.1", 0))
        fauve.fit_survey(fitter, survey, client=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")


@pytest.fixture
def client():
    """A cluster within this process."""
    loopback = dict.fromkeys(["dashboard_address", "worker_dashboard_address"], "127.0.0.1:0")
    loopback |= {"protocol": "tcp", "host": "127.0.0.1"}
    with distributed.Client(processes=False, n_workers=1, **loopback) as client:
        yield client


def test_a_full_disk_is_not_blamed_on_the_scheduler(fitter, survey, tmp_path, client, many_tasks):
    def write_to_full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(OSError, match="No space left"):
        fauve.fit_survey(fitter, survey, client=client, progress=write_to_full_disk)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(FauveError, match="No space left"):
        patch.setattr("fauve.catalog.parquet.write", write_to_full_disk)
        fauve.fit_survey(fitter, survey, tmp_path / "a.fits", client=client)


@pytest.mark.parametrize("n_deadly", [2, 5])
@pytest.mark.lowest
def test_a_task_that_dask_gave_up_is_tried_again_but_not_for_ever(
    fitter, survey, client, monkeypatch, n_deadly
):
    [worker], deaths = client.cluster.scheduler.workers.values(), iter(range(n_deadly))

    def parts(job, order, parts=Job.parts):
        if next(deaths, None) is not None:
            raise distributed.KilledWorker("task", worker.clean(), 3)
        return parts(job, order)

    monkeypatch.setattr(Job, "parts", parts)
    if n_deadly < 5:
        assert fauve.fit_survey(fitter, survey / "b0.fits", client=client).n_spectra == 1
    else:
        with pytest.raises(FauveError, match=r"every worker that was given .*b0\.fits died"):
            fauve.fit_survey(fitter, survey / "b0.fits", client=client)


@pytest.mark.lowest
def test_a_scheduler_that_goes_away_is_named(fitter, survey, client, many_tasks):
    with pytest.raises(FauveError, match="the scheduler was lost"):
        fauve.fit_survey(fitter, survey, client=client, progress=lambda *_: client.close())
