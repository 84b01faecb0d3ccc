"""Shrinks a map task's pairs before they travel: many `("the", 1)` become one `("the", n)`."""

from collections.abc import Callable, Iterable, Iterator

from nbmapreduce.plan.operators import Fold, ShuffleByKey, Summarise
from nbmapreduce.plan.steps import Step
from nbmapreduce.records.batch import Pairs, concat_pairs
from nbmapreduce.runtime.merging.trial import Trial
from nbmapreduce.runtime.shuffle.fold import Aggregator
from nbmapreduce.runtime.shuffle.spill import buffered
from nbmapreduce.runtime.shuffle.summarise import Summariser
from nbmapreduce.runtime.shuffle.users_combiner import users_combiner
from nbmapreduce.runtime.workspace import Workspace

USELESS_SHARE = 0.9  # of the records left after combining, at which it is given up
JUDGED_RECORDS = 50_000

Combine = Callable[[Pairs], Pairs]


def combined(
    workspace: Workspace, shuffle: ShuffleByKey, batches: Iterable[Pairs]
) -> Iterator[Pairs]:
    """Buffers of pairs, ready to be partitioned."""
    buffers = buffered(batches, workspace.buffer_bytes)
    how = shuffle.combine
    if isinstance(how, Fold):
        aggregator = Aggregator(workspace, how, shuffle.allowance, map_side=True)
        bypass = (lambda pairs: pairs) if aggregator.may_skip_map_side else None
        return _accumulated(workspace, buffers, aggregator.start, aggregator.merge, bypass)
    if isinstance(how, Summarise):
        summariser = Summariser(workspace, how)
        return _accumulated(workspace, buffers, summariser.start, None, summariser.uncombined)
    if isinstance(how, Step):
        combiner = users_combiner(workspace, how, Trial(workspace, shuffle.tried, map_side=True))
        return _accumulated(workspace, buffers, combiner, None, None)
    return buffers


def _accumulated(
    workspace: Workspace,
    buffers: Iterable[Pairs],
    start: Combine,
    merge: Combine | None,
    bypass: Combine | None,
) -> Iterator[Pairs]:
    """Combine each buffer with `start`, and hold the results for as long as they fit in memory.

    `merge` combines the held results once more as they leave. Where keys turn out not to repeat,
    combining is useless, and `bypass` takes the place of `start`.
    """
    held: list[Pairs] = []
    useless = False

    def flushed() -> Pairs:
        whole = concat_pairs(held)
        may_shrink = max(map(len, held)) < USELESS_SHARE * len(whole)  # no key repeats within one
        held.clear()
        return merge(whole) if merge and may_shrink and not useless else whole

    for pairs in buffers:
        count = len(pairs)
        workspace.report.records_before_combine += count
        pairs = bypass(pairs) if bypass and useless else start(pairs)
        useless = useless or (count >= JUDGED_RECORDS and len(pairs) > USELESS_SHARE * count)
        held.append(pairs)
        del pairs
        if useless or sum(partial.memory() for partial in held) > workspace.buffer_bytes // 2:
            yield flushed()
    if held:
        yield flushed()
