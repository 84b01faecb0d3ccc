"""Bringing each key's values together: a hash shuffle, with combining before it if possible."""

from nbmapreduce.core.sizes import MB
from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.drafts import Draft, Feed
from nbmapreduce.plan.steps import Step
from nbmapreduce.plan.strategies.partitions import partition_count

SUMMARISE_BYTES = 4 * MB  # below this it saves little, and a lesson should show the real groups


def fold_by_key(node: nodes.FoldByKey, draft: Draft) -> Draft:
    """Map tasks merge their own values of each key, and reduce tasks merge those results."""
    fold, count = node.fold, partition_count(node, [draft])
    writer = op.ShuffleByKey(fold.label, count, fold, None, node.allowance, fold.keyed)
    map_side = draft.seal(writer)
    reduce_side = Draft.after(fold.label, op.ReadFolded(fold), count, [Feed(map_side, wide=True)])
    return reduce_side.replace(hash_partitioned=True)


def group(
    node: nodes.Group, inputs: list[Draft], compile: bool, reader: nodes.Node | None
) -> Draft:
    """Each input is shuffled alike, and reduce tasks read `(key, values)` in key order.

    `reader` is the only node that will see the groups, if there is just one.
    """
    count = partition_count(node, inputs)
    combine = node.combine or _summary_for(reader, node, inputs)
    worthwhile = inputs[0].size >= SUMMARISE_BYTES and compile
    if isinstance(combine, op.Summarise) and not worthwhile:
        combine = None
    writer = op.ShuffleByKey(
        node.label, count, combine, node.partitioner, node.allowance, node.keyed, node.tried
    )
    summary = combine if isinstance(combine, op.Summarise) else None
    head = op.ReadGroups(
        node.label, len(inputs), node.key_order, node.value_order, summary, node.keyed, node.tried
    )
    draft = Draft.after(node.label, head, count, [shuffle_by_key(side, writer) for side in inputs])
    return draft.replace(hash_partitioned=node.partitioner is None)


def _summary_for(
    reader: nodes.Node | None, node: nodes.Group, inputs: list[Draft]
) -> op.Summarise | None:
    """`group_by_key().map_values(sum)` need not move every value."""
    step = reader.operator if isinstance(reader, nodes.Narrow) else None
    moves = len(inputs) == 1 and not inputs[0].hash_partitioned
    if isinstance(step, Step) and step.aggregate and moves and node.value_order is None:
        return op.Summarise(step.aggregate, counted=False)
    return None


def partition(node: nodes.PartitionByKey, draft: Draft) -> Draft:
    """A later join or grouping with as many partitions then finds its records in place."""
    count = partition_count(node, [draft])
    writer = op.ShuffleByKey(node.label, count, None, node.partitioner, node.allowance)
    placed = Draft.after(node.label, op.ReadOutput(), count, [shuffle_by_key(draft, writer)])
    return placed.replace(hash_partitioned=node.partitioner is None)


def shuffle_by_key(draft: Draft, writer: op.ShuffleByKey) -> Feed:
    """Records that already lie in the right partitions stay where they are."""
    plain = writer.combine is None and writer.partitioner is None
    if plain and draft.hash_partitioned and draft.tasks == writer.partitions:
        return Feed(draft.materialized(), wide=False)
    return Feed(draft.seal(writer), wide=True)


def skipping_bad_pairs(node: nodes.ByKey, draft: Draft) -> Draft:
    """An input of the node, without the records that are no pairs, if the node may skip them."""
    if node.allowance is None or draft.hash_partitioned:  # only pairs get through a shuffle
        return draft
    of_records = isinstance(node, nodes.FoldByKey) and node.fold.of_records
    return draft.then(op.SkipBadPairs(node.label, node.allowance, of_records))
