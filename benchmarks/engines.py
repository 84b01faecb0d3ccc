"""Starts each engine on two slots, on loopback. Imports happen here so that `cold` counts them."""

import atexit

from benchmarks.suite import SLOTS, Bench

SPARK_SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.driver.memory": "6g",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.log.level": "ERROR",
}


def start_nbmapreduce(bench: Bench, **settings):
    """Make an embedded cluster the current one, and return it. It ends with the process."""
    import nbmapreduce as mr

    return mr.start(**{"workers": SLOTS, "slots": 1, "store": bench.scratch / "store"} | settings)


def start_spark():
    """A SparkSession."""
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master(f"local[{SLOTS}]")
    for key, value in SPARK_SETTINGS.items():
        builder = builder.config(key, value)
    session = builder.getOrCreate()
    atexit.register(session.stop)
    return session


def start_dask():
    """A distributed.Client with its own worker processes."""
    from distributed import Client

    client = Client(n_workers=SLOTS, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    atexit.register(client.close)
    return client


def start_duckdb():
    import duckdb

    return duckdb.connect(config={"threads": SLOTS, "autoinstall_known_extensions": False})
