"""MapReduce for Jupyter: plain Python functions on a real cluster that you can see.

Each name loads on first use, so importing the package costs next to nothing.
"""

import importlib
from typing import TYPE_CHECKING, Any, cast

from nbmapreduce.core.gc_pause import collector_paused

if TYPE_CHECKING:
    from nbmapreduce.api.check.check import CheckFailed as CheckFailed
    from nbmapreduce.api.check.check import check as check
    from nbmapreduce.api.current import connect as connect
    from nbmapreduce.api.current import inline as inline
    from nbmapreduce.api.current import start as start
    from nbmapreduce.api.dataset.dataset import Dataset as Dataset
    from nbmapreduce.api.dataset.dataset import from_items as from_items
    from nbmapreduce.api.dataset.readers import from_arrow as from_arrow
    from nbmapreduce.api.dataset.readers import read_csv as read_csv
    from nbmapreduce.api.dataset.readers import read_excel as read_excel
    from nbmapreduce.api.dataset.readers import read_files as read_files
    from nbmapreduce.api.dataset.readers import read_json as read_json
    from nbmapreduce.api.dataset.readers import read_jsonl as read_jsonl
    from nbmapreduce.api.dataset.readers import read_parquet as read_parquet
    from nbmapreduce.api.dataset.readers import read_text as read_text
    from nbmapreduce.api.dataset.readers import read_xml as read_xml
    from nbmapreduce.api.job.job import Job as Job
    from nbmapreduce.api.job.job import last_job as last_job
    from nbmapreduce.api.store.admin import Store
    from nbmapreduce.api.store.tags import load as load
    from nbmapreduce.api.store.tags import load_index as load_index
    from nbmapreduce.core.context import increment as increment
    from nbmapreduce.core.context import task as task
    from nbmapreduce.core.errors import *  # noqa: F403
    from nbmapreduce.core.options import options as options
    from nbmapreduce.executors.cluster import Cluster
    from nbmapreduce.records.hashing import stable_hash as stable_hash

_NAMES = {
    "api.check.check": "check CheckFailed",
    "api.current": "connect inline start",
    "api.dataset.dataset": "Dataset from_items",
    "api.job.job": "Job last_job",
    "api.dataset.readers": (
        "from_arrow read_csv read_excel read_files read_json read_jsonl read_parquet read_text "
        "read_xml"
    ),
    "api.store.tags": "load load_index",
    "core.context": "increment task",
    "core.errors": "MapReduceError MapReduceWarning ClusterError InputError JobCancelled JobError "
    "OutputError StoreError UsageError",
    "core.options": "options",
    "notebook.magics": "load_ipython_extension",
    "records.hashing": "stable_hash",
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = [*sorted(_HOMES.keys() - {"load_ipython_extension"}), "cluster", "store"]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with collector_paused():
        home = importlib.import_module(f"{__name__}.{_HOMES[name]}")
    value = globals()[name] = getattr(home, name)
    return value


def __dir__() -> list[str]:
    return __all__


# A package's first import binds its name here, so that must come before the function does.
importlib.import_module(f"{__name__}.cluster")


def cluster() -> "Cluster":
    """The cluster that jobs run on, started if there is none. It never replaces one.

    After `mr.inline()` or `mr.connect(client)`, it is what that call returned.
    """
    from nbmapreduce.api.current import current

    return cast("Cluster", current())


def store() -> "Store":
    """The current cluster's store: its tags, versions, links and health."""
    from nbmapreduce.api.store.tags import store

    return store()
