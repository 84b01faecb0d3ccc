"""What an RDD holds: a Dataset, the narrow steps still to be declared on it, and its partitions.

A Dataset captures a function's variables when its step is declared. PySpark does so later, at each
action or shuffle. So an RDD keeps its narrow steps as they were given, and declares them then.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Self

from nbmapreduce.api.dataset.dataset import Dataset, from_items
from nbmapreduce.api.job import caches
from nbmapreduce.plan import nodes
from nbmapreduce.spark.tasks.hashing import Partitioner

Function = Callable[..., Any]
Step = Callable[[Dataset], Dataset]


class Context(Protocol):
    """What an RDD needs of its SparkContext."""

    _reduce_partitions: int | None  # the setting spark.default.parallelism

    def getCheckpointDir(self) -> str | None: ...


class Layout(NamedTuple):
    """An RDD's partitions, which a program can count and look at."""

    partitions: Callable[[], int]  # asked late, since it may list files
    # A join in Spark has the partitions of both its sides, so a loop adds some in every round.
    # Here the keys fill fewer. The last `unused` are empty, and the Dataset does without them.
    unused: int = 0
    partitioner: Partitioner | None = None

    @classmethod
    def of(cls, count: int, unused: int = 0, by: Function | None = None) -> Layout:
        return cls(lambda: count, unused, None if by is None else Partitioner(count, by))


class Lineage:
    def __init__(
        self, ctx: Context, base: Dataset, layout: Layout, steps: tuple[Step, ...] = ()
    ) -> None:
        self.ctx = self.context = ctx
        self._base, self._layout, self._steps = base, layout, steps

    @property
    def partitioner(self) -> Partitioner | None:
        return self._layout.partitioner

    def getNumPartitions(self) -> int:
        return self._layout.partitions()

    @functools.cached_property
    def dataset(self) -> Dataset:
        """The same records as a Dataset, with variables as they were when it was first needed.

        It serves where PySpark uses the RDD that it has already sent to the JVM, as in `collect`.
        """
        return self._declared()

    def _current(self) -> Dataset:
        """The records with variables as they are now, unless they are cached."""
        return self.dataset if self._is_kept() else self._declared()

    def _declared(self) -> Dataset:
        return functools.reduce(lambda dataset, step: step(dataset), self._steps, self._base)

    def _is_kept(self) -> bool:
        return "dataset" in vars(self) and self.dataset._node in caches.caches

    def _then(self, step: Step, keeps_keys: bool = False) -> Self:
        """With one more narrow step."""
        layout = self._layout if keeps_keys else self._layout._replace(partitioner=None)
        base, steps = (self.dataset, ()) if self._is_kept() else (self._base, self._steps)
        return type(self)(self.ctx, base, layout, (*steps, step))

    def _each_partition(self, step: Step, keeps_keys: bool = False) -> Self:
        """With a step that is called once for each partition, even an empty one."""
        layout = self._layout
        result = self._then(
            lambda dataset: step(padded(dataset, layout)) if layout.partitions() else dataset,
            keeps_keys,
        )
        result._layout = result._layout._replace(unused=0)
        return result

    def _new(self, dataset: Dataset, layout: Layout) -> Self:
        return type(self)(self.ctx, dataset, layout)

    def _used_partitions(self) -> int:
        """How many its Dataset has. That has one where the RDD has none."""
        return max(self.getNumPartitions() - self._layout.unused, 1)

    def _checked(self, verb: str, other: Any) -> Self:
        if not isinstance(other, type(self)):
            raise TypeError(
                f"{verb} takes an RDD, not a {type(other).__name__}. Make one with sc.parallelize "
                "or sc.from_dataset."
            )
        return other


def padded(dataset: Dataset, layout: Layout) -> Dataset:
    """With the RDD's unused partitions too."""
    return side_by_side([dataset, from_items([], layout.unused)]) if layout.unused else dataset


def side_by_side(datasets: list[Dataset]) -> Dataset:
    """A union that keeps every partition."""
    inputs = tuple(dataset._node for dataset in datasets)
    return datasets[0]._derive(nodes.Union(inputs, may_merge=False), *datasets[1:])
