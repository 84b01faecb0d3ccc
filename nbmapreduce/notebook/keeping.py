"""Keeping the result of an `--inline` magic, whose cache ends with its executor."""

from nbmapreduce.api.dataset.dataset import Dataset
from nbmapreduce.api.job.caches import caches
from nbmapreduce.core.seams.frames import read_frames
from nbmapreduce.executors.inline import Inline
from nbmapreduce.plan.items import KeptResult, split_of_frames
from nbmapreduce.plan.operators import DATA


def kept_in_kernel(cached: Dataset, inline: Inline) -> Dataset:
    """The same records in the same partitions. Their frames are copied, and never decoded."""
    cache = caches[cached._node]
    assert cache.sealed and cache.full
    stage, setup = cache.sealed.stage, cache.sealed.draft.setup
    parts = [
        split_of_frames(
            list(map(bytes, read_frames(inline.path(stage.id, task), DATA))),
            output.records,
            f"partition {task}",
            setup,
        )
        for task, output in sorted(cache.outputs.items())
    ]
    return Dataset._from_source(KeptResult(parts, cache.first_records, cache.records), setup)
