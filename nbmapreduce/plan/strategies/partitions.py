"""How many partitions a shuffle makes."""

from collections.abc import Sequence

from nbmapreduce.core.sizes import MB
from nbmapreduce.plan import nodes
from nbmapreduce.plan.drafts import Draft
from nbmapreduce.plan.items import USUAL_PARTITIONS

PARTITION_BYTES = 32 * MB  # of input per partition, so that one fits a small memory budget
MAX_PARTITIONS = 2048


def partition_count(node: nodes.Wide, inputs: Sequence[Draft]) -> int:
    """What the user asked for; or else that of an input which then need not move; or by size."""
    if node.partitions is not None:
        return node.partitions
    partitioned = [draft for draft in inputs if draft.hash_partitioned]
    whole = Draft.union(inputs)
    needed = min(-(-whole.size // PARTITION_BYTES), MAX_PARTITIONS)
    if partitioned:
        count = max(partitioned, key=lambda draft: (draft.cached, draft.size)).tasks
        if count >= needed or max(draft.size for draft in partitioned) * 2 >= whole.size:
            return count
    return max(min(max(draft.tasks for draft in inputs), USUAL_PARTITIONS), needed)
