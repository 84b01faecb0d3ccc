import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import nbmapreduce as mr

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# A shell starts a background command with interrupts ignored, and many tests send one.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data with known answers is not beside this checkout")
    return folder


@pytest.fixture(autouse=True)
def own_store(tmp_path, monkeypatch):
    monkeypatch.setenv("NBMAPREDUCE_STORE", str(tmp_path / "default-store"))


@pytest.fixture(scope="session")
def shared_cluster(tmp_path_factory):
    from nbmapreduce.executors.cluster import start_cluster

    running = start_cluster(workers=2, slots=1, store=tmp_path_factory.mktemp("store"))
    yield running
    running.stop()


@pytest.fixture(scope="session")
def real_spark(tmp_path_factory):
    """The one SparkSession of real PySpark, with two slots, on loopback."""
    if not shutil.which("java"):
        pytest.skip("comparing with PySpark needs Java, which is not installed")
    sql = pytest.importorskip("pyspark.sql", reason="comparing with PySpark needs pyspark")
    folder = tmp_path_factory.mktemp("spark")
    builder = sql.SparkSession.builder.master("local[2]")
    for key, value in {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
        "spark.local.dir": str(folder),
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
        "spark.sql.shuffle.partitions": "2",
        # Jobs this small end before Java's slower compiler would repay its time.
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    }.items():
        builder = builder.config(key, value)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        interrupt = signal.getsignal(signal.SIGINT)
        session = builder.getOrCreate()
        signal.signal(signal.SIGINT, interrupt)  # PySpark takes it for itself
    yield session
    session.stop()


@pytest.fixture
def cluster(shared_cluster):
    """Two real workers, shared between tests. A test that breaks things starts its own."""
    from nbmapreduce.api.current import using

    with using(shared_cluster):
        yield shared_cluster


@pytest.fixture
def inline():
    with mr.inline() as executor:
        yield executor


@pytest.fixture(params=["inline", "cluster"])
def executor(request):
    return request.getfixturevalue(request.param)
