"""The logical plan: a graph with a node for each verb, which points to the nodes that it reads.

Nodes are immutable data, compared by identity. A loop can make a chain thousands deep, so walk
them with `in_order`, never by recursion.
"""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from nbmapreduce.core.seams.stages import Blob, inputs_first
from nbmapreduce.plan.operators import CombinedReduce, Fold, How, Operator, Summarise
from nbmapreduce.plan.steps import Allowance, Step
from nbmapreduce.records.ports import Source


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    inputs: tuple["Node", ...]
    _: dataclasses.KW_ONLY
    allowance: Allowance | None = None  # how many bad records it may skip
    keyed_by_path: bool = False  # its records are lines that still know their file
    # The user's classes and modules that it or its records need, pickled when it was declared.
    setup: tuple[Blob, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class Read(Node):
    """The records of a file, a tag or a list. It has no inputs."""

    source: Source


@dataclass(frozen=True, eq=False, repr=False)
class Narrow(Node):
    """A narrow operator, such as `map`: it needs only the records of its own partition."""

    operator: Operator
    keeps_keys: bool = False  # so pairs that were partitioned by key still are


@dataclass(frozen=True, eq=False, repr=False)
class Checkpoint(Node):
    """The same records, kept in the store."""

    name: str
    on_change: Literal["redo", "keep"]

    @property
    def tag(self) -> str:
        return f"checkpoint:{self.name}"


@dataclass(frozen=True, eq=False, repr=False)
class Union(Node):
    """The partitions of each input in turn."""

    may_merge: bool = True  # its partitions, where a loop keeps doubling them


@dataclass(frozen=True, eq=False, repr=False)
class WithIndex(Node):
    """`(position, record)`, counting across all partitions."""


@dataclass(frozen=True, eq=False, repr=False)
class Wide(Node):
    """A node whose partitions may each need records from all of its input's: a shuffle."""

    partitions: int | None  # None lets the planner choose


@dataclass(frozen=True, eq=False, repr=False)
class FoldByKey(Wide):
    """`reduce_by_key` and its kin, which merge a key's values before and after the shuffle."""

    fold: Fold

    @property
    def label(self) -> str:
        return self.fold.label


@dataclass(frozen=True, eq=False, repr=False)
class Group(Wide):
    """`group_by_key`, `cogroup` and the shuffle of `map_reduce`."""

    label: str
    combine: Summarise | Step | None = None
    partitioner: Step | None = None
    key_order: Step | None = None
    value_order: Step | None = None
    keyed: bool = True  # False where the keys are a sink's own, which mean nothing to the user
    tried: CombinedReduce | None = None  # for the trial of merging in parts


@dataclass(frozen=True, eq=False, repr=False)
class PartitionByKey(Wide):
    """A shuffle and nothing more: pairs move to their key's partition, in input order."""

    partitioner: Step | None
    label = "partition_by"


@dataclass(frozen=True, eq=False, repr=False)
class Join(Wide):
    """The pairs of two inputs, matched by key."""

    how: How
    right_is_small: bool = False  # known to be, whatever the size of the input that it came from
    label = "join"


@dataclass(frozen=True, eq=False, repr=False)
class Sort(Wide):
    """Its input is `(key, record)`, or `(record, None)` if not `keyed`."""

    reverse: bool
    keyed: bool


@dataclass(frozen=True, eq=False, repr=False)
class Repartition(Wide):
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
