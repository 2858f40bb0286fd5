import pytest


@pytest.fixture(scope="module")
def scheduler_address():
    from distributed import LocalCluster

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options, scheduler_kwargs={"allowed_failures": 1}, silence_logs=50) as cluster:
        yield cluster.scheduler_address
