import logging

import distributed


def local_cluster(workers, folder):
    """Worker processes of one thread, reachable from this machine alone."""
    return distributed.LocalCluster(
        host="127.0.0.1",
        scheduler_port=0,
        n_workers=workers,
        threads_per_worker=1,
        dashboard_address=None,
        # Even without a dashboard, the scheduler serves its health over HTTP, by default on a fixed port.
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        local_directory=str(folder / "dask"),
        silence_logs=logging.CRITICAL,
    )
