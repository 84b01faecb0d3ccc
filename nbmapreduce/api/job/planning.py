"""Plans a job: finds out what the planner must know, calls it, and claims the caches it uses."""

import functools
import os
import pickle
from collections.abc import Callable, Sequence

from msgspec import structs

from nbmapreduce import closures
from nbmapreduce.api.job import caches
from nbmapreduce.api.job.driver import Driver
from nbmapreduce.api.job.histories import functions_of, history
from nbmapreduce.api.job.reuse import Reuse, input_version
from nbmapreduce.api.job.services import splits_of
from nbmapreduce.compiler import forced_tier
from nbmapreduce.core.errors import UsageError
from nbmapreduce.core.gc_pause import collector_paused
from nbmapreduce.core.options import current_options
from nbmapreduce.core.seams.stages import Blob, inputs_first
from nbmapreduce.plan import nodes
from nbmapreduce.plan.context import PlanContext, reads
from nbmapreduce.plan.drafts import Begun, Draft, SealedStage
from nbmapreduce.plan.planner import plan
from nbmapreduce.plan.strategies import slow_calls
from nbmapreduce.records.ports import Split

SplitsOf = Callable[[nodes.Node], Sequence[Split]]


def plan_job(
    driver: Driver, root: nodes.Node, setup: tuple[Blob, ...] = (), stops_early: bool = False
) -> Draft:
    """The job's last stage, still open. `setup` is what the action's own operator will need."""
    draft = JobPlanner(driver).draft(root, stops_early=stops_early).with_setup(setup)
    install(draft.setup)
    return draft


class JobPlanner:
    """A checkpoint is brought up to date while its job is planned, and then read like a source."""

    def __init__(self, driver: Driver) -> None:
        self.driver = driver
        self._checkpoints: dict[nodes.Node, Sequence[Split]] = {}
        self._settings = _deciding_settings(driver)

    def draft(
        self, root: nodes.Node, split: SplitsOf | None = None, stops_early: bool = False
    ) -> Draft:
        """`split` stands in for `splits_of` for the plan's own sources."""
        driver = self.driver
        self._update_checkpoints(root)
        splits = functools.cache(
            lambda leaf: self._checkpoints.get(leaf) or (split or self._splits)(leaf)
        )
        version = functools.cache(lambda leaf: input_version(leaf, splits(leaf), driver.defer))
        begun = self._check_unfinished_caches(root, version)
        reuse = Reuse(driver.executor, self._settings, version)
        claimed = None
        while claimed is None:  # another thread's job may plan one of the caches first
            with collector_paused():  # there may be a few objects for each of a million files
                context = listed = structs.replace(
                    self._context(root, splits, stops_early), begun=begun
                )
                if current_options().reuse:
                    context = structs.replace(context, reused=reuse.available(root, context))
                planned = plan(root, context)
            claimed = caches.claim(planned.caches, driver.executor)
        for node in planned.caches.keys() - context.cached.keys():
            if cache := caches.caches.get(node):
                upstream = nodes.in_order(node, listed.is_leaf)
                cache.inputs = {leaf: version(leaf) for leaf in upstream if leaf in context.splits}
                cache.task_settings = self._settings
        driver.use_caches(claimed)
        if current_options().reuse:
            cached = {**context.cached, **planned.caches}
            reuse.keep(root, planned.shuffled, structs.replace(listed, cached=cached))
        adopted = {each.sealed.stage.id for each in begun.values()}
        driver.use_finished(reuse.finished_stages() | adopted, reuse.job_ended)
        return planned.draft

    def _splits(self, leaf: nodes.Node) -> Sequence[Split]:
        assert isinstance(leaf, nodes.Read)
        return splits_of(self.driver, leaf.source)

    def _context(self, root: nodes.Node, splits: SplitsOf, stops_early: bool) -> PlanContext:
        cached = caches.planned()
        leaves = nodes.in_order(root, lambda node: node in cached or node in self._checkpoints)
        listed = {
            node: splits(node)
            for node in leaves
            if node not in cached and (isinstance(node, nodes.Read) or node in self._checkpoints)
        }
        # A later stage would make `take` wait for whole partitions, or wait for the only slot.
        is_slow = any(slow_calls.makes_calls(node) for node in leaves)
        fuses = is_slow and (stops_early or self.driver.executor.slots == 1)
        compile = current_options().compile
        return PlanContext(listed, cached, caches.wanted(), compile, fuses_calls=fuses)

    def _update_checkpoints(self, root: nodes.Node) -> None:
        def settled(node: nodes.Node) -> bool:
            return node in self._checkpoints or caches.is_full(node)

        for node in nodes.in_order(root, settled):
            if isinstance(node, nodes.Checkpoint) and not settled(node):
                if any(getattr(other, "name", "") == node.name for other in self._checkpoints):
                    raise UsageError(
                        f"This plan has two checkpoints named {node.name!r}, and each would "
                        "replace the other. Give each its own name, such as the round's number."
                    )
                from nbmapreduce.api.job.checkpoints.update import update

                self._checkpoints[node] = update(self.driver, node, self.draft)

    def _check_unfinished_caches(
        self, root: nodes.Node, version: Callable[[nodes.Node], int]
    ) -> dict[nodes.Node, Begun]:
        """What a job stopped on may have been mended since, and then its partitions are stale.

        Returns what the caches that skip bad records can take from their strict originals.
        """
        if not any(cache.interrupted for cache in list(caches.caches.values())):
            return {}
        begun = {}
        for node in nodes.in_order(root, caches.is_full):
            if cache := caches.caches.get(node):
                if cache.interrupted and not self._still_holds(cache, version):
                    cache.empty()
                strict = caches.caches.get(cache.strict) if cache.strict else None
                if cache.sealed or not (strict and strict.interrupted):
                    continue
                if strict.sealed and self._still_holds(strict, version):
                    begun[node] = Begun(strict.sealed, frozenset(strict.outputs))
        return begun

    def _still_holds(self, cache: caches.Cache, version: Callable[[nodes.Node], int]) -> bool:
        stages = _own_stages(cache.sealed) if cache.sealed else []
        return (
            cache.task_settings == self._settings
            and all(
                isinstance(leaf, nodes.Read) or leaf in self._checkpoints for leaf in cache.inputs
            )
            and all(version(leaf) == then for leaf, then in cache.inputs.items())
            and not any(history(sealed.stage).has_stale_files() for sealed in stages)
            and not _has_newer_named_file(stages, cache.planned_at)
        )


def _has_newer_named_file(stages: list[SealedStage], since: int) -> bool:
    from nbmapreduce.api.job.checkpoints.dependencies import unheard_texts
    from nbmapreduce.core.named_paths import Listing, Mentions

    texts = unheard_texts([function for sealed in stages for function in functions_of(sealed)])
    if texts is None:
        return False
    used = [each for sealed in stages for each in history(sealed.stage).outside]
    leads = Mentions().in_files({os.fsdecode(path) for each in used for path, _ in each.files})
    leads |= {os.fsdecode(path) for each in used for path in each.leads}
    listing = Listing(texts)
    listing.add_paths(leads, {os.fsdecode(path) for each in used for path in each.folders})
    written = {os.fsdecode(path) for each in used for path in each.written}
    unwritten = filter(os.path.exists, listing.files() - written)
    return any(os.stat(path).st_ctime_ns > since for path in unwritten)


def _own_stages(cache: SealedStage) -> list[SealedStage]:
    return inputs_first(cache, SealedStage.inputs, lambda each: each.is_cache and each is not cache)


def _deciding_settings(driver: Driver) -> object:
    """All of a job's settings that may bear on its records."""
    return _without_display(driver.settings.task_settings), forced_tier()


@functools.lru_cache(maxsize=1)  # they seldom change from job to job
def _without_display(task_settings: bytes) -> object:
    settings = pickle.loads(task_settings)
    notebook = settings.notebook._replace(earlier={})
    return structs.replace(settings, watched=False, log_level=0, notebook=notebook)


def plan_context(root: nodes.Node, split: Callable[[nodes.Read], Sequence[Split]]) -> PlanContext:
    """For showing a plan: the caches and options as they are now, and every step of the rest."""
    cached = caches.planned()
    splits: dict[nodes.Node, Sequence[Split]] = {read: split(read) for read in reads(root, cached)}
    return PlanContext(splits, cached, caches.wanted(), current_options().compile)


def install(setup: Sequence[Blob]) -> None:
    """Define the classes of stored records, which this process may never have seen."""
    blobs = {blob.id: blob.data for blob in setup}
    closures.install(tuple(blobs), blobs.__getitem__)
