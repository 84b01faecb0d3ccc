"""`SparkContext`. It starts nothing: jobs run on the current cluster, as a Dataset's do."""

import getpass
import importlib
import os
import re
import sys
import time
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Self, TypeVar

from nbmapreduce.api.current import peek
from nbmapreduce.api.dataset.dataset import Dataset, from_items
from nbmapreduce.api.dataset.readers import read_files
from nbmapreduce.core.arguments import whole_number
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.memory import usable_cores
from nbmapreduce.core.working_folder import working_folder
from nbmapreduce.formats.files.paths import PathName, Paths
from nbmapreduce.plan.items import Items
from nbmapreduce.spark import files
from nbmapreduce.spark.accumulators import Accumulator, AccumulatorParam
from nbmapreduce.spark.broadcast import Broadcast
from nbmapreduce.spark.conf import EXECUTOR_ENV, SparkConf
from nbmapreduce.spark.inputs import Lines, TextFile, patterns_of
from nbmapreduce.spark.rdd import RDD
from nbmapreduce.spark.rdd.lineage import Function, Layout
from nbmapreduce.spark.rdd.narrow import record_step
from nbmapreduce.spark.refusals import HADOOP, JVM, refused
from nbmapreduce.spark.tasks import functions

T = TypeVar("T")

PICKLED_TOGETHER = 1024  # PySpark cuts a list only between the batches that it pickles
_LOCAL = re.compile(r"local(?:\[(\d+|\*)(?:,\s*\d+)?\])?")


class SparkContext:
    version = "4.3.0"  # the PySpark whose behaviour it follows

    _active: ClassVar["SparkContext | None"] = None
    _refuse_capture = "A SparkContext works only in the notebook. Pass the function plain values."

    def __init__(
        self,
        master: str | None = None,
        appName: str | None = None,
        sparkHome: str | None = None,
        pyFiles: Iterable[str] | None = None,
        environment: Mapping[str, str] | None = None,
        batchSize: int = 0,
        serializer: object = None,
        conf: SparkConf | None = None,
    ) -> None:
        conf = self._conf = SparkConf().setAll(conf.getAll() if conf else ())
        self.master = master or conf.get("spark.master") or "local[*]"
        self.appName = appName or conf.get("spark.app.name") or "pyspark-shell"
        conf.setMaster(self.master).setAppName(self.appName)
        conf.setExecutorEnv(pairs=(environment or {}).items())
        setting, threads = conf.get("spark.default.parallelism"), _threads(self.master)
        self._reduce_partitions = None if setting is None else int(setting)
        self.defaultParallelism = self._reduce_partitions or threads
        self.defaultMinPartitions = min(self.defaultParallelism, 2)
        self.startTime = round(time.time() * 1000)
        self.applicationId = f"local-{self.startTime}"
        self.listFiles: list[str] = []
        self._batch_size = batchSize or PICKLED_TOGETHER
        self._checkpoint_folder: str | None = None
        self._properties: dict[str, str | None] = {}
        for key, value in conf.getAll():
            if key.startswith(EXECUTOR_ENV):  # the notebook's environment goes with each job
                os.environ[key.removeprefix(EXECUTOR_ENV)] = value
        for path in pyFiles or ():
            self.addPyFile(path)
        SparkContext._active = self

    @classmethod
    def getOrCreate(cls, conf: SparkConf | None = None) -> "SparkContext":
        return SparkContext._active or cls(conf=conf)

    def stop(self) -> None:
        """The cluster goes on, for the next context or Dataset."""
        if SparkContext._active is self:
            SparkContext._active = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<SparkContext master={self.master} appName={self.appName}>"

    def from_dataset(self, dataset: Dataset) -> RDD:
        """An RDD of a Dataset's records. `rdd.dataset` goes the other way."""
        if not isinstance(dataset, Dataset):
            raise UsageError(f"from_dataset takes a Dataset, not a {type(dataset).__name__}.")
        return RDD(self, dataset, Layout(lambda: dataset.partitions))

    def parallelize(self, c: Iterable[Any], numSlices: int | None = None) -> RDD:
        count = self.defaultParallelism if numSlices is None else int(numSlices)
        records = c if isinstance(c, range | list) else list(c)
        unit = min(len(records) // whole_number(count, "numSlices", 1), self._batch_size)
        items = Items(records, count, 1 if isinstance(c, range) else max(unit, 1))
        return RDD(self, Dataset._from_source(items, items.setup), Layout.of(count))

    def range(
        self, start: int, end: int | None = None, step: int = 1, numSlices: int | None = None
    ) -> RDD:
        numbers = range(0, start, step) if end is None else range(start, end, step)
        return self.parallelize(numbers, numSlices)

    def emptyRDD(self) -> RDD:
        return RDD(self, from_items([], 1), Layout.of(0))

    def union(self, rdds: Sequence[RDD]) -> RDD:
        first, *others = rdds
        return first._united(others)

    def textFile(
        self, name: PathName, minPartitions: int | None = None, use_unicode: bool = True
    ) -> RDD:
        fewest = whole_number(minPartitions or self.defaultMinPartitions, "minPartitions", 1)
        source = TextFile(tuple(map(Paths.declare, patterns_of(name))), fewest, Lines(use_unicode))
        return RDD(self, Dataset._from_source(source), Layout(lambda: len(source.splits())))

    def wholeTextFiles(
        self, path: PathName, minPartitions: int | None = None, use_unicode: bool = True
    ) -> RDD:
        named = partial(functions.with_uri, working_folder(), use_unicode)
        return self._whole_files("wholeTextFiles", path, not use_unicode, named)

    def binaryFiles(self, path: PathName, minPartitions: int | None = None) -> RDD:
        named = partial(functions.with_uri, working_folder(), True)
        return self._whole_files("binaryFiles", path, True, named)

    def binaryRecords(self, path: PathName, recordLength: int) -> RDD:
        cut = partial(functions.fixed_records, whole_number(recordLength, "recordLength", 1))
        return self.binaryFiles(path)._then(record_step("flat_map", "binaryRecords", cut))

    def _whole_files(self, verb: str, path: PathName, binary: bool, named: Function) -> RDD:
        contents = read_files(patterns_of(path), binary=binary)
        return self.from_dataset(record_step("map", verb, named)(contents))

    def broadcast(self, value: T) -> Broadcast[T]:
        return Broadcast(value)

    def accumulator(
        self, value: T, accum_param: AccumulatorParam[T] | None = None
    ) -> Accumulator[T]:
        return Accumulator(value, accum_param)

    def runJob(
        self,
        rdd: RDD,
        partitionFunc: Function,
        partitions: Sequence[int] | None = None,
        allowLocal: bool = False,
    ) -> list[Any]:
        """What `partitionFunc` gives for each of those partitions in turn."""
        chosen = list(range(rdd.getNumPartitions()) if partitions is None else partitions)
        run = partial(functions.if_chosen, frozenset(chosen), partitionFunc)
        results = rdd.mapPartitionsWithIndex(run).collectAsMap()
        return [record for index in chosen for record in results[index]]

    def addFile(self, path: PathName, recursive: bool = False) -> None:
        """Copy a file to where `SparkFiles.get(name)` finds it, on this machine."""
        self.listFiles.append(f"file:{files.add(path, recursive)}")

    def addPyFile(self, path: PathName) -> None:
        """Make a module or a zip of them importable. It travels with the functions that use it."""
        self.addFile(path)
        copy = self.listFiles[-1].removeprefix("file:")
        place = os.path.dirname(copy) if copy.endswith(".py") else copy
        if place not in sys.path:
            sys.path.insert(1, place)
        importlib.invalidate_caches()

    def setCheckpointDir(self, dirName: str) -> None:
        self._checkpoint_folder = dirName

    def getCheckpointDir(self) -> str | None:
        return self._checkpoint_folder

    def getConf(self) -> SparkConf:
        return SparkConf().setAll(self._conf.getAll())

    @property
    def uiWebUrl(self) -> str | None:
        """The cluster's status page, once a job has started it."""
        return getattr(peek(), "url", None)

    def sparkUser(self) -> str:
        return getpass.getuser()

    def setLocalProperty(self, key: str, value: str | None) -> None:
        self._properties[key] = value

    def getLocalProperty(self, key: str) -> str | None:
        return self._properties.get(key)

    def setJobDescription(self, value: str) -> None:
        self.setLocalProperty("spark.job.description", value)

    def setJobGroup(self, groupId: str, description: str, interruptOnCancel: bool = False) -> None:
        self.setLocalProperty("spark.jobGroup.id", groupId)
        self.setJobDescription(description)

    def setLogLevel(self, logLevel: str) -> None:
        """Nothing: there is no JVM to log."""

    @classmethod
    def setSystemProperty(cls, key: str, value: str) -> None:
        """Nothing: there is no JVM to size."""

    hadoopFile = refused("hadoopFile", HADOOP)
    hadoopRDD = refused("hadoopRDD", HADOOP)
    newAPIHadoopFile = refused("newAPIHadoopFile", HADOOP)
    newAPIHadoopRDD = refused("newAPIHadoopRDD", HADOOP)
    pickleFile = refused("pickleFile", HADOOP)
    sequenceFile = refused("sequenceFile", HADOOP)
    addArchive = refused("addArchive", JVM)
    addJobTag = refused("addJobTag", JVM)
    cancelAllJobs = refused("cancelAllJobs", JVM)
    cancelJobGroup = refused("cancelJobGroup", JVM)
    statusTracker = refused("statusTracker", JVM)
    show_profiles = refused("show_profiles", JVM)
    dump_profiles = refused("dump_profiles", JVM)


def _threads(master: str) -> int:
    """Spark's default number of partitions. It has no bearing on how many tasks run at once."""
    if (found := _LOCAL.fullmatch(master)) is None or found[1] == "0":
        raise UsageError(
            f"The master {master!r} is not one of local, local[4] and local[*]. To run on a "
            'cluster, call mr.connect(...) and use "local[N]", with N its number of slots.'
        )
    return usable_cores() if found[1] == "*" else int(found[1] or 1)
