"""PySpark's RDD API, on Datasets: `from nbmapreduce.spark import SparkContext`.

    context.py, rdd/   Spark's methods, each as a few Dataset verbs
    inputs.py          files, cut into partitions as Hadoop cuts them
    tasks/             the functions that those verbs are given, which run on the workers

The other files have the names of PySpark's. Each name loads on first use, since workers import
this package too.
"""

import importlib
from typing import TYPE_CHECKING, Any

from nbmapreduce.spark.refusals import missing_name

if TYPE_CHECKING:
    from nbmapreduce.spark.accumulators import Accumulator as Accumulator
    from nbmapreduce.spark.accumulators import AccumulatorParam as AccumulatorParam
    from nbmapreduce.spark.broadcast import Broadcast as Broadcast
    from nbmapreduce.spark.conf import SparkConf as SparkConf
    from nbmapreduce.spark.context import SparkContext as SparkContext
    from nbmapreduce.spark.files import SparkFiles as SparkFiles
    from nbmapreduce.spark.rdd import RDD as RDD
    from nbmapreduce.spark.storagelevel import StorageLevel as StorageLevel
    from nbmapreduce.spark.taskcontext import TaskContext as TaskContext

_HOMES = {
    "Accumulator": "accumulators",
    "AccumulatorParam": "accumulators",
    "Broadcast": "broadcast",
    "RDD": "rdd",
    "SparkConf": "conf",
    "SparkContext": "context",
    "SparkFiles": "files",
    "StorageLevel": "storagelevel",
    "TaskContext": "taskcontext",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise missing_name(__name__, name)
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
