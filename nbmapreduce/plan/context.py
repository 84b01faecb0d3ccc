"""Everything that the planner knows besides the plan. Its caller finds these out beforehand."""

from collections.abc import Container, Mapping, Sequence

from msgspec import Struct

from nbmapreduce.plan.drafts import Begun, Draft, SealedStage
from nbmapreduce.plan.nodes import Node, Read, in_order
from nbmapreduce.records.ports import Split


class PlanContext(Struct, frozen=True):
    # Of each node that `reads` lists, or else of the checkpoints that stand before them.
    splits: Mapping[Node, Sequence[Split]]
    # Nodes whose records an earlier job's stage holds, or will. The planner looks no further back.
    cached: Mapping[Node, SealedStage] = {}
    to_cache: Container[Node] = frozenset()  # nodes whose records should outlast the job
    compile: bool = True  # as in `mr.options`
    # Drafts from earlier jobs, which read shuffles that have finished.
    reused: Mapping[Node, Draft] = {}
    # For some of `to_cache`, another cache that has some of the same partitions.
    begun: Mapping[Node, Begun] = {}
    fuses_calls: bool = False  # other steps stay in a stage with slow calls. No record changes

    def is_leaf(self, node: Node) -> bool:
        return node in self.cached or node in self.splits or node in self.reused


def reads(root: Node, cached: Container[Node] = ()) -> list[Read]:
    """The nodes whose splits the planner will need."""
    nodes = in_order(root, cached.__contains__)
    return [node for node in nodes if isinstance(node, Read) and node not in cached]
