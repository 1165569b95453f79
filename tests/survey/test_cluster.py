import socket

import pytest

import fauve
from benchmarks.survey import loopback_cluster
from fauve import FauveError

pytest.importorskip("distributed")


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
