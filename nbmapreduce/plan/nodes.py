"""A Dataset's recipe. Nodes are immutable and compared by identity; chains may be very deep."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass

from nbmapreduce import closures
from nbmapreduce.core.seams.stages import Blob, inputs_first
from nbmapreduce.plan.operators import CombinedReduce, Fold, How, Operator, Summarise, closures_in
from nbmapreduce.plan.steps import Allowance, Step
from nbmapreduce.records.ports import Source


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    inputs: tuple["Node", ...]
    _: dataclasses.KW_ONLY
    allowance: Allowance | None = None
    keyed_by_path: bool = False  # its records are lines that still know their file
    # The classes and local modules that it or its records may use, as at its declaration.
    setup: tuple[Blob, ...] = ()

    def __post_init__(self) -> None:
        inherited = [blob for source in self.inputs for blob in source.setup]
        own = [blob for closure in closures_in(vars(self).values()) for blob in closure.setup]
        if not self.setup and (inherited or own):  # a copy keeps the original's
            object.__setattr__(self, "setup", closures.renewed(inherited, own))


@dataclass(frozen=True, eq=False, repr=False)
class Read(Node):
    source: Source
    told: set[str] = dataclasses.field(default_factory=set)  # its notices, each shown once


@dataclass(frozen=True, eq=False, repr=False)
class Apply(Node):
    operator: Operator
    keeps_keys: bool = False


@dataclass(frozen=True, eq=False, repr=False)
class Union(Node):
    pass


@dataclass(frozen=True, eq=False, repr=False)
class WithIndex(Node):
    pass


@dataclass(frozen=True, eq=False, repr=False)
class Wide(Node):
    partitions: int | None


@dataclass(frozen=True, eq=False, repr=False)
class FoldByKey(Wide):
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
class Join(Wide):
    how: How
    label = "join"


@dataclass(frozen=True, eq=False, repr=False)
class Sort(Wide):
    """Its input is `(key, record)`, or `(record, None)` if not `keyed`."""

    reverse: bool
    keyed: bool


@dataclass(frozen=True, eq=False, repr=False)
class Repartition(Wide):
    pass


def as_now(node: Node) -> Node:
    """For an action that calls its records' methods, such as `__add__` or `__str__`."""
    return Union((node,)) if node.setup else node


def in_order(root: Node, stop: Callable[[Node], bool]) -> list[Node]:
    return inputs_first(root, lambda node: node.inputs, stop)


def has_lines(root: Node) -> bool:
    """Whether some of its records, if not all, are lines that still know their file."""

    def makes_records(node: Node) -> bool:
        return not (isinstance(node, Union) or (isinstance(node, Apply) and node.keeps_keys))

    return any(node.keyed_by_path for node in in_order(root, makes_records))


def allow_bad_records(
    root: Node, allowance: Allowance, computed: Callable[[Node], bool]
) -> dict[Node, Node]:
    """For each node, one that skips bad records. Other users of the plan stay strict."""

    def settled(node: Node) -> bool:
        return node.allowance is not None or computed(node)

    copies: dict[Node, Node] = {}
    for node in in_order(root, settled):
        if settled(node):
            copies[node] = node
        else:
            inputs = tuple(copies[source] for source in node.inputs)
            copies[node] = dataclasses.replace(node, inputs=inputs, allowance=allowance)
    return copies
