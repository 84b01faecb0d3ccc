"""`SparkSession`, only as the way by which many programs get their SparkContext."""

from typing import Any, Self

from nbmapreduce.spark.conf import SparkConf
from nbmapreduce.spark.context import SparkContext
from nbmapreduce.spark.refusals import SQL, not_offered

__all__ = ["SparkSession"]


class _Builder:
    def __init__(self) -> None:
        self._conf = SparkConf()

    def __get__(self, instance: object, owner: type) -> "_Builder":
        return _Builder()  # so that one session's settings never reach the next

    def config(
        self,
        key: str | None = None,
        value: Any = None,
        conf: SparkConf | None = None,
        *,
        map: dict[str, Any] | None = None,
    ) -> Self:
        self._conf.setAll(conf.getAll() if conf else (map or {}).items())
        if key is not None:
            self._conf.set(key, value)
        return self

    def master(self, master: str) -> Self:
        return self.config("spark.master", master)

    def appName(self, name: str) -> Self:
        return self.config("spark.app.name", name)

    def getOrCreate(self) -> "SparkSession":
        return SparkSession(SparkContext.getOrCreate(self._conf))

    def __getattr__(self, name: str) -> Any:
        raise _missing("SparkSession.builder", name)


class SparkSession:
    builder = _Builder()

    def __init__(self, sparkContext: SparkContext) -> None:
        self.sparkContext, self.version = sparkContext, sparkContext.version

    def stop(self) -> None:
        self.sparkContext.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.stop()

    def __getattr__(self, name: str) -> Any:
        raise _missing("SparkSession", name)


def __getattr__(name: str) -> Any:
    raise _missing("pyspark.sql", name)


def _missing(owner: str, name: str) -> Exception:
    if name.startswith("_"):  # Python or a notebook is asking, not a person
        return AttributeError(name)
    return not_offered(f"{owner}.{name}", SQL)
