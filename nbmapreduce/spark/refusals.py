"""The parts of PySpark that are left out, and what to use in their place."""

from collections.abc import Callable
from typing import Any, NoReturn

from nbmapreduce.core.errors import UsageError

SQL = (
    "Spark SQL and DataFrames",
    "For tables, use mr.read_csv or mr.read_parquet. Polars and DuckDB can query rdd.dataset.",
)
MLLIB = ("MLlib", "Collect the features and use scikit-learn, or write the algorithm with RDDs.")
STREAMING = ("Spark Streaming", "Run a job on each new batch of files.")
HADOOP = (
    "Hadoop's file formats",
    "Use saveAsTextFile and textFile, or for any records rdd.dataset.save(tag) and "
    "sc.from_dataset(mr.load(tag)).",
)
JVM = (
    "Spark's own scheduler",
    "To watch or stop a job, use its view or mr.last_job(); for resources, mr.start(...).",
)

Part = tuple[str, str]  # its name, and the advice
_TOP_LEVEL = {"SQLContext": SQL, "HiveContext": SQL, "Row": SQL, "BarrierTaskContext": JVM}


class NotOffered(UsageError, ImportError):
    """Also an ImportError, so that a program which can do without the part goes on."""


def not_offered(name: str, part: Part) -> NotOffered:
    return NotOffered(f"{name} is part of {part[0]}, which nbmapreduce.spark leaves out. {part[1]}")


def refused(name: str, part: Part) -> Callable[..., NoReturn]:
    """A method that is there only to say why it does not work."""

    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise not_offered(name, part)

    refuse.__name__, refuse.__doc__ = name, str(not_offered(name, part))
    return refuse


def missing_name(module: str, name: str) -> Exception:
    if name in _TOP_LEVEL:
        return not_offered(name, _TOP_LEVEL[name])
    return AttributeError(f"module {module!r} has no attribute {name!r}")
