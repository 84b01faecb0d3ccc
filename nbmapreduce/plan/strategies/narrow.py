"""Nodes that move no records: they lengthen the stage that they are in."""

from msgspec import structs

from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.drafts import Draft
from nbmapreduce.plan.steps import KINDS, Step


def apply(node: nodes.Narrow, draft: Draft) -> Draft:
    operator = node.operator
    if isinstance(operator, Step):
        grows = KINDS[operator.kind].expands
        if node.allowance:
            operator = structs.replace(operator, allowance=node.allowance)
    elif isinstance(operator, op.MapStream):
        grows = operator.grows
    else:
        grows = not isinstance(operator, op.SampleRecords | op.Limit | op.Pad | op.KeyLines)
    return draft.then(operator).replace(
        hash_partitioned=draft.hash_partitioned and node.keeps_keys,
        may_grow=draft.may_grow or grows,
    )
