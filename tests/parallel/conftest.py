import sys
from contextlib import contextmanager

import pytest


@contextmanager
def configure_dask():
    """Disable the profiler. On Linux, fork workers from a server that has done their imports."""
    import dask
    from distributed.utils import get_mp_context

    method = "forkserver" if sys.platform == "linux" else "spawn"
    settings = {"multiprocessing-method": method, "profile.enabled": False}
    with dask.config.set({f"distributed.worker.{key}": value for key, value in settings.items()}):
        if method == "forkserver":
            modules = ["dask.array", "dask.bag", "distributed", "numba", "pytest"]
            get_mp_context().set_forkserver_preload(modules)
        yield


@contextmanager
def start_local_cluster(directory, **options):
    from distributed import Client, LocalCluster

    with (
        configure_dask(),
        LocalCluster(
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            local_directory=str(directory),
            silence_logs=50,
            **options,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    pytest.importorskip("distributed")
    with start_local_cluster(
        tmp_path_factory.mktemp("dask"), n_workers=2, processes=True
    ) as client:
        yield client
