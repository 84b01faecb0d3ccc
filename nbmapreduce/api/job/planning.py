"""Plans a job: finds out what the planner must know, calls it, and claims the caches it uses."""

from collections.abc import Callable, Sequence

from nbmapreduce import closures
from nbmapreduce.api.job import caches
from nbmapreduce.api.job.driver import Driver
from nbmapreduce.api.job.services import splits_of
from nbmapreduce.core.gc_pause import collector_paused
from nbmapreduce.core.options import current_options
from nbmapreduce.core.seams.stages import (
    Blob,
)
from nbmapreduce.plan import nodes
from nbmapreduce.plan.context import PlanContext, reads
from nbmapreduce.plan.drafts import Draft
from nbmapreduce.plan.planner import plan
from nbmapreduce.records.ports import Split


def plan_job(driver: Driver, root: nodes.Node, setup: tuple[Blob, ...] = ()) -> Draft:
    """The job's last stage, still open. `setup` is what the action's own operator will need."""
    claimed = None
    while claimed is None:  # another thread's job may plan one of the caches first
        with collector_paused():  # there may be a few objects for each of a million files
            planned = plan(root, plan_context(root, lambda read: splits_of(driver, read.source)))
        claimed = caches.claim(planned.caches, driver.executor)
    driver.use_caches(claimed)
    draft = planned.draft.with_setup(setup)
    install(draft.setup)
    return draft


def plan_context(root: nodes.Node, split: Callable[[nodes.Read], Sequence[Split]]) -> PlanContext:
    """The notebook's caches and options as they are now, and the splits of what is not cached."""
    cached = caches.planned()
    splits = {read: split(read) for read in reads(root, cached)}
    return PlanContext(splits, cached, caches.wanted(), current_options().compile)


def install(setup: Sequence[Blob]) -> None:
    """Define the classes of stored records, which this process may never have seen."""
    blobs = {blob.id: blob.data for blob in setup}
    closures.install(tuple(blobs), blobs.__getitem__)
