"""Turns a logical plan into stages.

Each node gets a draft: the unfinished stage that would compute its records. A narrow node, such
as `map`, adds an operator to its input's draft. A wide one, such as `reduce_by_key`, seals that
draft with a shuffle, and starts a new one that reads the shuffle. So a word count is two stages:

    read_text -> flat_map -> map -> shuffle by key   |   reduce_by_key

Every choice depends on the plan and its context alone, so that all machines agree on the result.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.context import PlanContext
from nbmapreduce.plan.drafts import Draft, SealedStage
from nbmapreduce.plan.strategies import by_key, joins, narrow, ordering, slow_calls
from nbmapreduce.records.ports import Split


class PhysicalPlan(NamedTuple):
    draft: Draft  # the last stage, left open so that an action can add its own operator
    caches: Mapping[nodes.Node, SealedStage]  # those that it reads or fills
    shuffled: Mapping[nodes.Node, Draft]  # of the nodes that ended a stage, for later jobs


def plan(root: nodes.Node, context: PlanContext) -> PhysicalPlan:
    cached = context.cached
    ordered = nodes.in_order(root, stop=context.is_leaf)
    inner = [node for node in ordered if not context.is_leaf(node)]
    readers = Counter(source for node in inner for source in node.inputs)
    last_readers = {source: node for node in inner for source in node.inputs}
    shuffled: dict[nodes.Node, Draft] = {}
    drafts: dict[nodes.Node, Draft] = {}
    caches: dict[nodes.Node, SealedStage] = {}
    for node in ordered:
        if node in cached:
            caches[node] = cached[node]
            drafts[node] = cached[node].reread()
            continue
        if node in context.reused:
            draft = context.reused[node]
        elif node in context.splits:
            draft = _reading(node, context.splits[node])
        else:
            inputs = [drafts[source].with_setup(node.setup) for source in node.inputs]
            if not (context.fuses_calls and isinstance(node, nodes.Narrow)):
                inputs = [slow_calls.input_for(node, each) for each in inputs]
            is_private = readers[node] == 1 and node not in context.to_cache
            draft = _draft_of(node, inputs, context, last_readers[node] if is_private else None)
            ends_stage = isinstance(node, nodes.Wide | nodes.WithIndex) or _is_regrouped(
                draft, inputs
            )
            # Summarised groups are no use to another reader, so they are kept with their own.
            if (ends_stage or any(map(_is_summarised, inputs))) and not _is_summarised(draft):
                shuffled[node] = draft
        if node in context.to_cache:
            begun = context.begun.get(node)
            if begun and len(begun.sealed.stage.tasks) != draft.tasks:
                begun = None
            caches[node] = draft.seal(op.Keep(result=node is root), keep=True, begun=begun)
            draft = caches[node].reread()
        elif readers[node] > 1 and node not in context.splits:
            draft = draft.materialized().reread()  # so that its functions run once
        drafts[node] = draft
    return PhysicalPlan(drafts[root], caches, shuffled)


def _reading(node: nodes.Node, splits: Sequence[Split]) -> Draft:
    label = node.source.label if isinstance(node, nodes.Read) else "checkpoint"
    return Draft.reading(label, op.ReadSplit(node.allowance), splits, node)


def _is_summarised(draft: Draft) -> bool:
    """Whether its records are groups of partial results, which no reducer has read yet."""
    head, operators = draft.branches[0].head, draft.branches[0].operators
    return isinstance(head, op.ReadGroups) and head.summary is not None and not operators


def _is_regrouped(draft: Draft, inputs: list[Draft]) -> bool:
    return len(inputs) > 1 and len(draft.branches) == 1


def _draft_of(
    node: nodes.Node, inputs: list[Draft], context: PlanContext, reader: nodes.Node | None
) -> Draft:
    if isinstance(node, nodes.ByKey):
        inputs = [by_key.skipping_bad_pairs(node, draft) for draft in inputs]
    match node:
        case nodes.Checkpoint():  # in a plan that is only shown or traced
            return inputs[0]
        case nodes.Narrow():
            return narrow.apply(node, inputs[0])
        case nodes.Union():
            return ordering.union(node, inputs)
        case nodes.FoldByKey():
            return by_key.fold_by_key(node, inputs[0])
        case nodes.Group():
            return by_key.group(node, inputs, context.compile, reader)
        case nodes.PartitionByKey():
            return by_key.partition(node, inputs[0])
        case nodes.Join():
            return joins.join(node, *inputs)
        case nodes.WithIndex():
            return ordering.with_index(inputs[0])
        case nodes.Sort():
            return ordering.sort(node, inputs[0])
        case nodes.Repartition():
            return ordering.repartition(node, inputs[0])
    raise TypeError(node)
