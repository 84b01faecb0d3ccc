"""The RDD, put together from its families of methods. `lineage.py` says what one holds."""

from types import GenericAlias
from typing import Any

from nbmapreduce.spark.rdd.actions import Actions
from nbmapreduce.spark.rdd.by_key import ByKey
from nbmapreduce.spark.rdd.keeping import Keeping
from nbmapreduce.spark.rdd.numbers import BoundedFloat, Numbers
from nbmapreduce.spark.rdd.partitions import Partitions
from nbmapreduce.spark.rdd.sampling import Sampling
from nbmapreduce.spark.refusals import HADOOP, JVM, SQL, refused
from nbmapreduce.spark.tasks.hashing import Partitioner, portable_hash

__all__ = ["RDD", "BoundedFloat", "Partitioner", "portable_hash"]


class RDD(ByKey, Partitions, Sampling, Numbers, Actions, Keeping):
    """PySpark's RDD. `dataset` is the Dataset behind it."""

    _refuse_capture = (
        "A function cannot use an RDD. Combine the two with join or cogroup, or collect() a small "
        "one and broadcast it."
    )

    def __class_getitem__(cls, item: Any) -> GenericAlias:
        return GenericAlias(cls, item)

    toDF = refused("toDF", SQL)
    saveAsHadoopDataset = refused("saveAsHadoopDataset", HADOOP)
    saveAsHadoopFile = refused("saveAsHadoopFile", HADOOP)
    saveAsNewAPIHadoopDataset = refused("saveAsNewAPIHadoopDataset", HADOOP)
    saveAsNewAPIHadoopFile = refused("saveAsNewAPIHadoopFile", HADOOP)
    saveAsPickleFile = refused("saveAsPickleFile", HADOOP)
    saveAsSequenceFile = refused("saveAsSequenceFile", HADOOP)
    barrier = refused("barrier", JVM)
    withResources = refused("withResources", JVM)

    def getResourceProfile(self) -> None:
        return None
