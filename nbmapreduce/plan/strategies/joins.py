"""A join: broadcast a small side to every task of the other, or else shuffle both by key."""

from nbmapreduce.core.sizes import MB
from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.drafts import Draft, Feed
from nbmapreduce.plan.strategies.by_key import shuffle_by_key
from nbmapreduce.plan.strategies.partitions import partition_count

BROADCAST_BYTES = 4 * MB


def join(node: nodes.Join, left: Draft, right: Draft) -> Draft:
    def is_small(side: Draft, other: Draft) -> bool:
        fits = not side.may_grow and side.size <= min(BROADCAST_BYTES, other.size)
        in_place = side.hash_partitioned and (other.hash_partitioned or side.cached)
        return fits and node.partitions is None and not in_place

    # No task knows which records of a broadcast side the other tasks matched. So a side whose
    # unmatched records belong in the result is never broadcast.
    if node.how in ("inner", "left", "anti") and (node.right_is_small or is_small(right, left)):
        return _broadcast(left, right, op.BroadcastJoin(0, node.how, "right"))
    if node.how in ("inner", "right") and is_small(left, right):
        return _broadcast(right, left, op.BroadcastJoin(0, node.how, "left"))
    count = partition_count(node, [left, right])
    writer = op.ShuffleByKey("join", count, allowance=node.allowance)
    feeds = [shuffle_by_key(left, writer), shuffle_by_key(right, writer)]
    draft = Draft.after(f"join({node.how})", op.ReadJoined(node.how), count, feeds)
    return draft.replace(hash_partitioned=True, may_grow=True)


def _broadcast(large: Draft, small: Draft, join: op.BroadcastJoin) -> Draft:
    feed = Feed(small.materialized(), wide=True, part=op.DATA)
    return large.then(join).with_feed(feed).replace(may_grow=True)
