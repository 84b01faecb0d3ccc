"""A stage with slow calls runs in one process, so other work is kept out of it."""

from nbmapreduce.core.sizes import MB
from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.drafts import Draft
from nbmapreduce.plan.steps import Step

LITTLE_INPUT = 16 * MB


def input_for(node: nodes.Node, draft: Draft) -> Draft:
    """The draft that `node` goes on from: this one, or one that reads its stored output."""
    operator = node.operator if isinstance(node, nodes.Narrow) else None
    if draft.waiting_tasks:
        joins = _is_light(operator) or isinstance(node, nodes.Checkpoint)
    elif makes_calls(node):
        operators = [each for branch in draft.branches for each in branch.operators]
        joins = not operators or (draft.size < LITTLE_INPUT and all(map(_is_light, operators)))
    else:
        return draft
    return draft if joins else draft.seal(op.Keep()).reread()


def makes_calls(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Narrow) and op.waiting_tasks([node.operator]) > 0


def _is_light(operator: op.Operator | None) -> bool:
    return isinstance(operator, Step) and operator.pure
