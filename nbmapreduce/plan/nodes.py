"""The logical plan: a graph with a node for each verb, which points to the nodes that it reads.

Nodes are immutable data, compared by identity. A loop can make a chain thousands deep, so walk
them with `in_order`, never by recursion.
"""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from nbmapreduce.core.seams.stages import Blob, inputs_first
from nbmapreduce.plan.operators import CombinedReduce, Fold, How, Operator, Summarise
from nbmapreduce.plan.steps import Allowance, Step
from nbmapreduce.records.ports import Source


class _NodeOptions(Struct, frozen=True, eq=False, kw_only=True, weakref=True):
    allowance: Allowance | None = None  # how many bad records it may skip
    keyed_by_path: bool = False  # its records are lines that still know their file
    # The user's classes and modules that it or its records need, pickled when it was declared.
    setup: tuple[Blob, ...] = ()


class Node(_NodeOptions, frozen=True):
    inputs: tuple["Node", ...]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} node>"  # its inputs may be thousands deep


class Read(Node, frozen=True):
    """The records of a file, a tag or a list. It has no inputs."""

    source: Source


class Narrow(Node, frozen=True):
    """A narrow operator, such as `map`: it needs only the records of its own partition."""

    operator: Operator
    keeps_keys: bool = False  # so pairs that were partitioned by key still are
    ends_limit: bool = False  # its records are the first of those that the last `Limit` passed


class Checkpoint(Node, frozen=True):
    """The same records, kept in the store."""

    name: str
    on_change: Literal["redo", "keep"]

    @property
    def tag(self) -> str:
        return f"checkpoint:{self.name}"


class Union(Node, frozen=True):
    """The partitions of each input in turn."""

    may_merge: bool = True  # its partitions, where a loop keeps doubling them


class WithIndex(Node, frozen=True):
    """`(position, record)`, counting across all partitions."""


class Wide(Node, frozen=True):
    """A node whose partitions may each need records from all of its input's: a shuffle."""

    partitions: int | None  # None lets the planner choose


class FoldByKey(Wide, frozen=True):
    """`reduce_by_key` and its kin, which merge a key's values before and after the shuffle."""

    fold: Fold

    @property
    def label(self) -> str:
        return self.fold.label


class Group(Wide, frozen=True):
    """`group_by_key`, `cogroup` and the shuffle of `map_reduce`."""

    label: str
    combine: Summarise | Step | None = None
    partitioner: Step | None = None
    key_order: Step | None = None
    value_order: Step | None = None
    keyed: bool = True  # False where the keys are a sink's own, which mean nothing to the user
    tried: CombinedReduce | None = None  # for the trial of merging in parts


class PartitionByKey(Wide, frozen=True):
    """A shuffle and nothing more: pairs move to their key's partition, in input order."""

    partitioner: Step | None
    label = "partition_by"


class Join(Wide, frozen=True):
    """The pairs of two inputs, matched by key."""

    how: How
    right_is_small: bool = False  # known to be, whatever the size of the input that it came from
    label = "join"


class Sort(Wide, frozen=True):
    """Its input is `(key, record)`, or `(record, None)` if not `keyed`."""

    reverse: bool
    keyed: bool


class Repartition(Wide, frozen=True):
    """The same records in the same order, in partitions of even length."""


ByKey = FoldByKey | Group | PartitionByKey | Join  # the nodes that take only pairs


def in_order(root: Node, stop: Callable[[Node], bool]) -> list[Node]:
    """Each node once, after its inputs, leaving out the inputs of those where `stop` is true."""
    return inputs_first(root, lambda node: node.inputs, stop)


def has_lines(root: Node) -> bool:
    """Whether some of its records, if not all, are lines that still know their file."""

    def makes_records(node: Node) -> bool:
        return not (isinstance(node, Union) or (isinstance(node, Narrow) and node.keeps_keys))

    return any(node.keyed_by_path for node in in_order(root, makes_records))
