"""Fuses a plan's narrow steps into stages, and chooses how records move between them.

Every choice depends on the plan and its input alone, so that all machines agree on the result.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Container, Mapping, Sequence

from nbmapreduce.core.options import current_options
from nbmapreduce.core.sizes import MB
from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.drafts import Draft, Feed, Sealed
from nbmapreduce.plan.items import USUAL_PARTITIONS
from nbmapreduce.plan.steps import Step
from nbmapreduce.records.ports import Split

PARTITION_BYTES = 32 * MB  # of input per partition, so that one fits a small memory budget
MAX_PARTITIONS = 2048
BROADCAST_BYTES = 4 * MB
SUMMARISE_BYTES = 4 * MB  # below this it saves little, and a lesson should show the real groups
_ONE_AT_MOST = {"map", "filter", "map_values", "key_by", "keys", "values"}


class Planner:
    def __init__(
        self,
        splits_of: Callable[[nodes.Read], Sequence[Split]],
        cached: Mapping[nodes.Node, Sealed],
        to_cache: Container[nodes.Node],
    ) -> None:
        self._splits_of, self._cached, self._to_cache = splits_of, cached, to_cache
        self.caches: dict[nodes.Node, Sealed] = {}  # those that the plan uses, old and new

    def draft(self, root: nodes.Node) -> Draft:
        ordered = nodes.in_order(root, self._cached.__contains__)
        readers = Counter(n for node in ordered if node not in self._cached for n in node.inputs)
        drafts: dict[nodes.Node, Draft] = {}
        for node in ordered:
            if node in self._cached:
                self.caches[node] = self._cached[node]
                drafts[node] = self.caches[node].reread()
                continue
            draft = self._plan(node, [drafts[source].under(node.setup) for source in node.inputs])
            if node in self._to_cache:
                self.caches[node] = draft.seal(op.Keep(result=node is root), keep=True)
                draft = self.caches[node].reread()
            elif readers[node] > 1 and not isinstance(node, nodes.Read):
                draft = _stored(draft).reread()  # so that its functions run once
            drafts[node] = draft
        return drafts[root]

    def _plan(self, node: nodes.Node, inputs: list[Draft]) -> Draft:
        if node.allowance and isinstance(node, nodes.FoldByKey | nodes.Group | nodes.Join):
            check = op.SkipBadPairs(node.label, node.allowance)
            inputs = [draft if draft.hashed else draft.then(check) for draft in inputs]
        match node:
            case nodes.Read(source=source):
                head = op.ReadSplit(node.allowance)
                return Draft.reading(source.label, head, self._splits_of(node))
            case nodes.Apply():
                return _apply(node, inputs[0])
            case nodes.Union():
                return Draft.union(inputs)
            case nodes.WithIndex():
                return _counted(inputs[0]).then(op.Number(link=1)).replace(hashed=False)
            case nodes.FoldByKey(fold=fold):
                count = _partitions(node, inputs)
                ending = op.ShuffleByKey(fold.label, count, fold, None, node.allowance, fold.keyed)
                feed = Feed(inputs[0].seal(ending), wide=True)
                return Draft.after(fold.label, op.ReadFolded(fold), count, [feed]).replace(
                    hashed=True
                )
            case nodes.Group():
                return _group(node, inputs)
            case nodes.Join():
                return _join(node, *inputs)
            case nodes.Sort():
                return _sort(node, inputs[0])
            case nodes.Repartition():
                count = _partitions(node, inputs)
                sealed = _counted(inputs[0]).seal(op.ShuffleEvenly(count, link=1))
                return Draft.after("repartition", op.ReadOutput(), count, [Feed(sealed, wide=True)])
        raise TypeError(node)


def _apply(node: nodes.Apply, draft: Draft) -> Draft:
    operator = node.operator
    if isinstance(operator, Step):
        grows = operator.kind not in _ONE_AT_MOST
        if node.allowance:
            operator = dataclasses.replace(operator, allowance=node.allowance)
    else:
        grows = not isinstance(operator, op.SampleRecords | op.Pad | op.KeyLines)
    return draft.then(operator).replace(
        hashed=draft.hashed and node.keeps_keys, may_grow=draft.may_grow or grows
    )


def _partitions(node: nodes.Wide, inputs: Sequence[Draft]) -> int:
    if node.partitions is not None:
        return node.partitions
    placed = [draft for draft in inputs if draft.hashed]
    whole = Draft.union(inputs)
    needed = min(-(-whole.size // PARTITION_BYTES), MAX_PARTITIONS)
    if placed:
        count = max(placed, key=lambda draft: (draft.cached, draft.size)).tasks
        if count >= needed or max(draft.size for draft in placed) * 2 >= whole.size:
            return count
    return max(min(max(draft.tasks for draft in inputs), USUAL_PARTITIONS), needed)


def _stored(draft: Draft) -> Sealed:
    return draft.stored or draft.seal(op.Keep())


def _by_key(draft: Draft, ending: op.ShuffleByKey) -> Feed:
    """Records that already lie in the right partitions stay where they are."""
    plain = ending.combine is None and ending.partitioner is None
    if plain and draft.hashed and draft.tasks == ending.partitions:
        return Feed(_stored(draft), wide=False)
    return Feed(draft.seal(ending), wide=True)


def _group(node: nodes.Group, inputs: list[Draft]) -> Draft:
    count = _partitions(node, inputs)
    combine = node.combine
    worthwhile = inputs[0].size >= SUMMARISE_BYTES and current_options().compile
    if isinstance(combine, op.Summarise) and not worthwhile:
        combine = None
    ending = op.ShuffleByKey(
        node.label, count, combine, node.partitioner, node.allowance, node.keyed, node.tried
    )
    counted = isinstance(combine, op.Summarise) and combine.counted
    head = op.ReadGroups(
        node.label, len(inputs), node.key_order, node.value_order, counted, node.keyed, node.tried
    )
    draft = Draft.after(node.label, head, count, [_by_key(side, ending) for side in inputs])
    return draft.replace(hashed=node.partitioner is None)


def _join(node: nodes.Join, left: Draft, right: Draft) -> Draft:
    def is_small(side: Draft, other: Draft) -> bool:
        fits = not side.may_grow and side.size <= min(BROADCAST_BYTES, other.size)
        in_place = side.hashed and (other.hashed or side.cached)
        return fits and node.partitions is None and not in_place

    if node.how in ("inner", "left", "anti") and is_small(right, left):
        return _broadcast(left, right, op.BroadcastJoin(0, node.how, "right"))
    if node.how in ("inner", "right") and is_small(left, right):
        return _broadcast(right, left, op.BroadcastJoin(0, node.how, "left"))
    count = _partitions(node, [left, right])
    ending = op.ShuffleByKey("join", count, allowance=node.allowance)
    feeds = [_by_key(left, ending), _by_key(right, ending)]
    draft = Draft.after(f"join({node.how})", op.ReadJoined(node.how), count, feeds)
    return draft.replace(hashed=True, may_grow=True)


def _broadcast(large: Draft, small: Draft, join: op.BroadcastJoin) -> Draft:
    feed = Feed(_stored(small), wide=True, part=op.DATA)
    return large.then(join).fed(feed).replace(may_grow=True)


def _counted(draft: Draft) -> Draft:
    """The same records, with a second link that gives every task's count."""
    sealed = draft.seal(op.Keep(notes="count"))
    notes = Feed(sealed, wide=True, part=op.NOTES)
    # One task gathers the counts, or each of M tasks would read M outputs.
    counts = Draft.after("count", op.ReadOutput(), 1, [notes]).seal(op.Keep())
    return sealed.reread().fed(Feed(counts, wide=True, part=op.DATA))


def _sort(node: nodes.Sort, draft: Draft) -> Draft:
    count = _partitions(node, [draft.replace(hashed=False)])
    head = op.ReadSorted(node.reverse, node.keyed)
    if count == 1:
        return Draft.after("sort", head, 1, [Feed(_stored(draft), wide=True)])
    sampled = draft.seal(op.Keep(notes="samples"))
    samples = Feed(sampled, wide=True, part=op.NOTES)
    bounds = Draft.after("choose ranges", op.ChooseBounds(count, node.reverse), 1, [samples]).seal(
        op.Keep()
    )
    ranged = sampled.reread().fed(Feed(bounds, wide=True, part=op.DATA))
    sealed = ranged.seal(op.ShuffleByRange(count, node.reverse, link=1))
    return Draft.after("sort", head, count, [Feed(sealed, wide=True)])
