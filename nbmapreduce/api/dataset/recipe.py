"""What a Dataset holds, and the few private methods that every verb is built from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Generic, Self, cast

from nbmapreduce.api.dataset.hints import T, U
from nbmapreduce.api.job import caches, reuse
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.seams.stages import Blob
from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.setup import with_current_setup
from nbmapreduce.records.batch import Batch
from nbmapreduce.records.ports import Source

if TYPE_CHECKING:
    from nbmapreduce import Dataset

Function = Callable[..., Any]


class Recipe(Generic[T]):
    def __init__(self, node: nodes.Node, pins: frozenset[caches.Cache] = frozenset()) -> None:
        self._node = node  # the last node of its plan
        self._pins = pins  # the caches that it keeps alive
        reuse.datasets[id(self)] = self

    @classmethod
    def _from_source(cls, source: Source, setup: tuple[Blob, ...] = ()) -> Self:
        return cls(nodes.Read((), source, keyed_by_path=source.keyed_by_path, setup=setup))

    @property
    def _dataset(self) -> Dataset[T]:
        """This same object, with every family's verbs in view."""
        return cast("Dataset[T]", self)

    def _derive(self, node: nodes.Node, *others: Recipe) -> Dataset[Any]:
        """The dataset of a new node, which reads this one and any `others`."""
        return self._rooted_at(with_current_setup(node), *others)

    def _rooted_at(self, node: nodes.Node, *others: Recipe) -> Dataset[Any]:
        """The same for a node that has its setup already."""
        return type(self._dataset)(node, self._pins.union(*(other._pins for other in others)))

    def _apply(self, operator: op.Operator, keeps: str = "") -> Dataset[Any]:
        """`keeps` is "records" if it only chooses among them, and "keys" if it changes no key."""
        by_path = keeps == "records" and self._node.keyed_by_path
        return self._derive(
            nodes.Narrow((self._node,), operator, bool(keeps), keyed_by_path=by_path)
        )

    def _map_stream(
        self, label: str, function: Callable[[Iterator[Batch]], Iterator[Batch]], grows: bool = True
    ) -> Dataset[Any]:
        """Apply one of nbmapreduce's own functions to each partition's batches."""
        return self._apply(op.MapStream(label, function, grows))


def only_record(records: list[U], action: str) -> U:
    if not records:
        raise UsageError(
            f"{action}() needs at least one record, and this dataset is empty. "
            "Check its filters and input, or test count() first."
        )
    return records[0]
