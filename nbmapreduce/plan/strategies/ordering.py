"""Nodes that depend on the order of all records, and so take two passes over them.

The first pass stores the records with notes on them: counts, or samples of the keys. One task
gathers the notes, and the second pass reads the records again with that task's result at hand.
"""

from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.drafts import Draft, Feed
from nbmapreduce.plan.strategies.partitions import partition_count


def with_index(draft: Draft) -> Draft:
    return _counted(draft).then(op.Number(link=1)).replace(hash_partitioned=False)


def repartition(node: nodes.Repartition, draft: Draft) -> Draft:
    return _evenly(draft, partition_count(node, [draft]))


def union(node: nodes.Union, inputs: list[Draft]) -> Draft:
    """A loop that unites a dataset with itself would double its partitions in every round."""
    draft = Draft.union(inputs)
    count = sum(draft.origins.values())
    are_few = draft.tasks <= 2 * count * len(draft.branches)
    if are_few or not node.may_merge or nodes.has_lines(node):
        return draft
    return _evenly(draft, count)


def _evenly(draft: Draft, count: int) -> Draft:
    sealed = _counted(draft).seal(op.ShuffleEvenly(count, link=1))
    return Draft.after("repartition", op.ReadOutput(), count, [Feed(sealed, wide=True)])


def sort(node: nodes.Sort, draft: Draft) -> Draft:
    """Sample the keys, choose a range for each partition, shuffle by range, and sort each."""
    count = partition_count(node, [draft.replace(hash_partitioned=False)])
    head = op.ReadSorted(node.reverse, node.keyed)
    if count == 1:
        return Draft.after("sort", head, 1, [Feed(draft.materialized(), wide=True)])
    sampled = draft.seal(op.Keep(notes="samples"))
    samples = Feed(sampled, wide=True, part=op.NOTES)
    bounds = Draft.after("choose ranges", op.ChooseBounds(count, node.reverse), 1, [samples]).seal(
        op.Keep()
    )
    ranged = sampled.reread().with_feed(Feed(bounds, wide=True, part=op.DATA))
    sealed = ranged.seal(op.ShuffleByRange(count, node.reverse, link=1))
    return Draft.after("sort", head, count, [Feed(sealed, wide=True)])


def _counted(draft: Draft) -> Draft:
    """The same records, with a second link that gives every task's count."""
    sealed = draft.seal(op.Keep(notes="count"))
    notes = Feed(sealed, wide=True, part=op.NOTES)
    # One task gathers the counts, or each of M tasks would read M outputs.
    counts = Draft.after("count", op.ReadOutput(), 1, [notes]).seal(op.Keep())
    return sealed.reread().with_feed(Feed(counts, wide=True, part=op.DATA))
