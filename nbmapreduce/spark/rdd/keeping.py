"""Caches, checkpoints and names."""

import functools
import itertools
from typing import Any, Self

from nbmapreduce.api.job import caches
from nbmapreduce.core.errors import UsageError
from nbmapreduce.spark.rdd.lineage import Lineage
from nbmapreduce.spark.storagelevel import StorageLevel

_ids = itertools.count()


class Keeping(Lineage):
    is_checkpointed = False
    _level = StorageLevel.NONE
    _is_local = False  # of its checkpoint
    _name: str | None = None

    @property
    def is_cached(self) -> bool:
        return self._level != StorageLevel.NONE

    def cache(self) -> Self:
        return self.persist()

    def persist(self, storageLevel: StorageLevel = StorageLevel.MEMORY_ONLY) -> Self:
        if not isinstance(storageLevel, StorageLevel):
            raise TypeError("storageLevel must be a StorageLevel, such as StorageLevel.DISK_ONLY.")
        if storageLevel != StorageLevel.NONE:
            self.dataset.cache()
            self._level = storageLevel
        return self

    def unpersist(self, blocking: bool = False) -> Self:
        if self.is_cached and not self.is_checkpointed:
            self.dataset.uncache()
        self._level = StorageLevel.NONE
        return self

    def getStorageLevel(self) -> StorageLevel:
        return self._level

    def checkpoint(self) -> None:
        """A cache. For one that outlasts the kernel, use `rdd.dataset.checkpoint(name)`."""
        if self.ctx.getCheckpointDir() is None:
            raise UsageError("Checkpoint directory has not been set. Call sc.setCheckpointDir.")
        self.dataset.cache()
        self.is_checkpointed = True

    def localCheckpoint(self) -> None:
        self.dataset.cache()
        self.is_checkpointed = self._is_local = True

    def isCheckpointed(self) -> bool:
        return self.is_checkpointed and caches.is_full(self.dataset._node)

    def isLocallyCheckpointed(self) -> bool:
        return self._is_local

    def getCheckpointFile(self) -> None:
        """None, since no file is written."""

    def cleanShuffleDependencies(self, blocking: bool = False) -> None:
        """Nothing: a shuffle is freed when no variable needs it."""

    @functools.cached_property
    def _id(self) -> int:
        return next(_ids)

    def id(self) -> int:
        return self._id

    def name(self) -> str | None:
        return self._name

    def setName(self, name: str) -> Self:
        self._name = name
        return self

    def toDebugString(self) -> bytes:
        """The stages, as `explain()` gives them."""
        return repr(self._current().explain()).encode()

    def __repr__(self) -> str:
        return f"{self._name} " * bool(self._name) + f"RDD[{self.id()}]"

    def _repr_mimebundle_(self, **options: Any) -> Any:
        return self._current()._repr_mimebundle_(**options)
