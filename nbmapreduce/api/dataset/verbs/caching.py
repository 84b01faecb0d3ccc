"""Verbs that keep records between jobs: on the workers, or in the store."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, Self

from nbmapreduce.api.dataset import actions
from nbmapreduce.api.dataset.hints import T
from nbmapreduce.api.dataset.recipe import Recipe
from nbmapreduce.api.job import caches
from nbmapreduce.api.job.job import Job
from nbmapreduce.core.brief import brief
from nbmapreduce.core.errors import UsageError
from nbmapreduce.plan import nodes

if TYPE_CHECKING:
    from nbmapreduce import Dataset


class CachingVerbs(Recipe[T]):
    def cache(self) -> Self:
        """Keep the records on the workers once they are computed. Returns this dataset."""
        cache = caches.caches.setdefault(self._node, caches.Cache(self._pins))
        self._pins = frozenset([cache])
        return self

    def uncache(self) -> Self:
        """Free the cached records. Returns this dataset."""
        if cache := caches.caches.pop(self._node, None):
            self._pins = cache.earlier
            cache.empty()
        return self

    def checkpoint(self, name: str, on_change: Literal["redo", "keep"] = "redo") -> Dataset[T]:
        """The same records, kept in the store partition by partition as they finish.

        A later action, in any kernel, computes only the partitions that are missing, or whose
        code, values or input changed. With `on_change="keep"`, an edit to the code redoes none.
        The work of a step that starts a process is reused only with "keep".
        """
        from nbmapreduce.storage.manifest import check_tag

        if on_change not in ("redo", "keep"):
            raise UsageError(f'on_change is "redo" or "keep", not {brief(on_change)}.')
        node = nodes.Checkpoint((self._node,), check_tag(name), on_change)
        check_tag(node.tag)
        return self._derive(node)

    def submit(self) -> Job:
        """Start filling the cache in the background. The job's `result()` is this dataset."""
        return actions.submit(self.cache()._node, self)
