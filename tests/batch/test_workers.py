"""The same table from one core, from worker processes and from Dask."""

import os
import signal
import subprocess
import sys
import time
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from batch.panels import PRIORS, gauges, maxima
from distributed import Client, LocalCluster

import thetahat as th
from thetahat import families
from thetahat.algebra.expr import ZERO, log
from thetahat.batch import batch, workers
from thetahat.batch.parts import Part
from thetahat.families import FAMILIES, Family

OPTIONS = {"priors": PRIORS, "seed": 5, "draws": 300}
same = partial(pd.testing.assert_frame_equal, check_exact=True)


@pytest.fixture(scope="module")
def frame():
    frame = gauges(130)
    frame.loc[17, "flow"] = np.nan
    return frame


@pytest.fixture(scope="module")
def expected(frame):
    return th.fit(frame, "flow ~ gev", by="gauge", threads=1, **OPTIONS)


@pytest.fixture(scope="module")
def client():
    settings = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None, "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=2, **settings) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def own_family():
    @families.register
    class Waiting(Family):
        name = "waiting"
        arguments = families.FAMILIES["exponential"].arguments

        def support(self):
            return ZERO, families.FAMILIES["exponential"](1).support()[1]

        def log_density(self, x):
            ((_, mean),) = self.slots()
            return -x / mean - log(mean)

        @staticmethod
        def start(sample):
            return (sample.median,)

    yield
    del FAMILIES["waiting"]


@pytest.fixture
def only_workers(monkeypatch):
    """The parent takes no task of its own, so that the workers have to."""
    take = workers._Dispatcher.take

    def take_for_workers(dispatcher, leaving=None):
        return None if leaving is None else take(dispatcher, leaving)

    monkeypatch.setattr(workers._Dispatcher, "take", take_for_workers)
    monkeypatch.setattr(workers, "_WORTH_STARTING", 0)
    monkeypatch.setattr(workers, "_WORTH_SHARING", 0)
    monkeypatch.setattr(batch, "cores", lambda: 2)


def test_worker_processes_give_the_same_table(frame, expected, only_workers):
    fits = th.fit(frame, "flow ~ gev", by="gauge", **OPTIONS)
    same(fits.table, expected.table)
    assert "row 18" in next(iter(fits.failures.values()))


def test_a_registered_family_reaches_the_workers(own_family, only_workers, client):
    data = maxima(2100, 10)
    for options in ({}, {"client": client}):
        np.testing.assert_allclose(th.fit(data, "waiting", axis=1, **options).params.iloc[:, 0], data.mean(1), 1e-7)


def test_workers_stay_for_the_next_job(only_workers):
    first, second = (dict(workers.share(lambda _: os.getpid, 2, 2)) for _ in range(2))
    assert first[0] == second[0] != os.getpid()


def test_the_parent_does_the_task_of_a_worker_that_dies(only_workers):
    parent = os.getpid()

    def fatal():
        return "done" if os.getpid() == parent else os._exit(1)

    assert next(workers.share(lambda _: fatal, 2, 2))[1] == "done"


def test_stopping_early_ends_the_workers(only_workers):
    import psutil

    results = workers.share(lambda number: partial(time.sleep, 60) if number else os.getpid, 3, 2)
    worker = psutil.Process(next(results)[1])
    assert worker.pid != os.getpid()
    with pytest.raises(KeyboardInterrupt):
        results.throw(KeyboardInterrupt)
    assert not psutil.wait_procs([worker], timeout=10)[1]


def test_a_cluster_gives_the_same_table_and_answers(frame, expected, client):
    fits = th.fit(frame, "flow ~ gev", by="gauge", client=client.scheduler.address, keep_draws=False, **OPTIONS)
    same(fits.table, expected.table)
    same(fits.return_level(100), expected.return_level(100))


@pytest.mark.parametrize(("partitions", "on_cluster"), [(1, False), (5, True)])
def test_a_dask_frame_gives_the_same_table_whatever_its_partitions(frame, expected, client, partitions, on_cluster):
    options = {"client": client} if on_cluster else {}
    fits = th.fit(dd.from_pandas(frame, partitions), "flow ~ gev", by="gauge", **options, **OPTIONS)
    same(fits.table, expected.table)
    assert fits["g7"].params == expected["g7"].params


def test_where_may_empty_a_partition(frame, client):
    ordered, options = frame.sort_values("gauge", ignore_index=True), {"by": "gauge", "where": 'gauge == "g5"'}
    fits = th.fit(dd.from_pandas(ordered, 4), "flow ~ gev", client=client, **options)
    same(fits.table, th.fit(ordered, "flow ~ gev", **options).table)


def test_a_chunked_array_is_fitted_where_it_lies(client, monkeypatch):
    rain = xr.DataArray(maxima(30, 60, 36), {"time": np.arange(30)}, ("time", "lat", "lon"), "rain")
    rain[:3, 4] = np.nan
    alone = th.fit(rain, "gumbel", axis="time")
    table, levels = alone.table, alone.return_level(50)
    monkeypatch.setattr(Part, "table", lambda *_: pytest.fail("rows came to the client"))
    fits = th.fit(rain.chunk(time=7, lat=6, lon=9), "gumbel", axis="time", client=client)
    same(fits.table, table)
    same(fits.return_level(50), levels)
    masked = da.ma.masked_invalid(da.from_array(rain.values, 11))
    np.testing.assert_array_equal(th.fit(masked, "gumbel", axis=0, client=client).params, alone.params)


def test_a_worker_killed_mid_run_changes_nothing(frame, expected, client, monkeypatch):
    victim, check, parts = min(client.run(os.getpid).values()), batch._stop_if_hopeless, []
    rows = frame[frame["gauge"] < "g11"].dropna()
    earlier = th.fit(dd.from_pandas(rows, 3).shuffle("year"), "flow ~ normal", by="gauge", client=client)

    def kill_after_the_first_part(*arguments):
        parts.append(check(*arguments))
        if len(parts) == 1:
            os.kill(victim, signal.SIGKILL)

    monkeypatch.setattr(batch, "_stop_if_hopeless", kill_after_the_first_part)
    same(th.fit(frame, "flow ~ gev", by="gauge", client=client, **OPTIONS).table, expected.table)
    assert len(parts) >= 4
    medians = earlier.quantile(0.5, kind="wald")["estimate"]
    assert medians.to_dict() == pytest.approx(rows.groupby("gauge")["flow"].mean().to_dict())


def test_a_missing_dask_names_the_extra(frame, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(th.ModelError, match=r"\.\[dask\]"):
        th.fit(frame, "flow ~ gev", by="gauge", client="tcp://127.0.0.1:8786")


def test_a_script_that_used_workers_ends_in_silence():
    script = """
import numpy as np, pandas, scipy.stats, thetahat as th
from thetahat.batch import workers
workers._WORTH_STARTING = 0
th.fit(np.random.default_rng(0).gumbel(size=(300, 30)), "gumbel", axis=1, method="mcmc", threads=2)
print(workers._pool.cache_info().currsize)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert (done.stdout.strip(), done.stderr) == ("1", "")
