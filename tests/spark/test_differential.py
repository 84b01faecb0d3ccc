"""The same programs on nbmapreduce.spark and on PySpark. NBMAPREDUCE_FUZZ_SEEDS adds chains."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nbmapreduce.spark import RDD, SparkContext
from tests.spark import cases, chains

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

SEEDS = range(int(os.environ.get("NBMAPREDUCE_FUZZ_SEEDS", 16)))
PROGRAMS = cases.CASES | dict(map(chains.chain, SEEDS))


@pytest.fixture(scope="module")
def in_spark(real_spark, tmp_path_factory, request):
    """Each chosen program's result, to come. Most of a tiny job is waiting, so several overlap."""
    from pyspark import cloudpickle

    for module in (cases, chains):
        cloudpickle.register_pickle_by_value(module)
    chosen = [item for item in request.session.items if item.module is request.module]
    names = [item.callspec.params["name"] for item in chosen if hasattr(item, "callspec")]
    with ThreadPoolExecutor(4) as threads:
        yield {
            name: threads.submit(
                PROGRAMS[name], real_spark.sparkContext, tmp_path_factory.mktemp("s")
            )
            for name in names
        }
        threads.shutdown(cancel_futures=True)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_what_pyspark_gives(name, in_spark, cluster, tmp_path):
    assert PROGRAMS[name](SparkContext("local[2]"), tmp_path) == in_spark[name].result()


def test_every_method_of_pysparks_rdd_is_compared_or_refused():
    theirs = pytest.importorskip("pyspark").RDD
    used = set(re.findall(r"\.(\w+)", Path(cases.__file__).read_text(encoding="utf-8")))
    refused = {name for name, method in vars(RDD).items() if "leaves out" in str(method.__doc__)}
    assert {name for name in dir(theirs) if name[0] != "_"} - used - refused == set()
