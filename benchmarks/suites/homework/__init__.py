"""Course homework in PySpark's style, run on PySpark and, with another import, on nbmapreduce."""

from benchmarks.engines import SPARK_SETTINGS, start_nbmapreduce
from benchmarks.suite import OURS, SLOTS, Workload, faster
from benchmarks.suites.homework import inputs, with_datasets, with_rdds

JOBS = ["friends", "apriori", "son", "kmeans", "pagerank", "hits"]


class Peer:
    solutions = with_rdds

    def __init__(self, bench):
        self.paths = inputs.written(bench)
        self.engine = self.start(bench)
        self.solutions.warm_up(self.engine, self.paths["friends"])

    def run(self, job):
        return getattr(self.solutions, job)(self.engine, self.paths[job])


def context(package):
    conf = package.SparkConf().setMaster(f"local[{SLOTS}]").setAppName("homework")
    return package.SparkContext(conf=conf.setAll(SPARK_SETTINGS.items()))


class StandIn(Peer):
    def start(self, bench):
        import nbmapreduce.spark

        start_nbmapreduce(bench)
        return context(nbmapreduce.spark)


class Spark(Peer):
    def start(self, bench):
        import pyspark

        return context(pyspark)

    def close(self):
        self.engine.stop()


class Datasets(Peer):
    solutions = with_datasets

    def start(self, bench):
        import nbmapreduce

        start_nbmapreduce(bench)
        return nbmapreduce


PEERS = {OURS: StandIn, "dataset": Datasets, "spark": Spark}
WORKLOADS = [
    Workload(job, faster(3, "spark"), faster(1 / 1.1, "dataset"), method="run", arguments=(job,))
    for job in JOBS
]
