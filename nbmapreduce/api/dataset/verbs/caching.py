"""Verbs that keep records on the workers between jobs."""

from __future__ import annotations

from typing import Self

from nbmapreduce.api.dataset import actions
from nbmapreduce.api.dataset.hints import T
from nbmapreduce.api.dataset.recipe import Recipe
from nbmapreduce.api.job import caches
from nbmapreduce.api.job.job import Job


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

    def submit(self) -> Job:
        """Start filling the cache in the background. The job's `result()` is this dataset."""
        return actions.submit(self.cache()._node, self)
