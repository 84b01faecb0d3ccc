"""Functions from a logical plan to a changed copy of it."""

from collections.abc import Callable

from msgspec import structs

from nbmapreduce.plan.nodes import Node, in_order
from nbmapreduce.plan.steps import Allowance


def allow_bad_records(
    root: Node, allowance: Allowance, computed: Callable[[Node], bool]
) -> dict[Node, Node]:
    """Map each node to a copy that skips bad records. Other users of the plan stay strict."""

    def settled(node: Node) -> bool:
        return node.allowance is not None or computed(node)

    copies: dict[Node, Node] = {}
    for node in in_order(root, settled):
        if settled(node):
            copies[node] = node
        else:
            inputs = tuple(copies[source] for source in node.inputs)
            copies[node] = structs.replace(node, inputs=inputs, allowance=allowance)
    return copies
