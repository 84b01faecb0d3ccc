"""One process's way to a store's volumes: directly, or through a cluster."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from nbmapreduce.core.errors import ClusterError

if TYPE_CHECKING:
    from nbmapreduce.storage.manifest import Chunk, Manifest
    from nbmapreduce.storage.status import StoreStatus
    from nbmapreduce.storage.volumes.volume import Volume

STORAGE_RELATIONS = ("file", "fqpath", "fchunk", "datanode", "hb_chunk")  # a master's index


class LastSeenTag(Struct, frozen=True):
    """What a master last saw of a tag, on volumes that may have gone offline since."""

    generation: int
    version: int
    deleted: bool
    chunks: list[str]


class Storage(ABC):
    replicas: int  # of each new chunk
    location: str  # for people

    @abstractmethod
    def volumes(self) -> list[Volume]:
        """All of them, the offline ones too, in an order that every process shares."""

    def changed(self, tag: str | None = None, file: str = "") -> None:  # noqa: B027 - for masters
        """Say that a tag has changed, perhaps by this manifest, or that anything may have."""

    def passed_over(self, chunk: Chunk, damaged: Sequence[Volume], sound: Volume) -> None:
        """Have the copies replaced that a reader found damaged."""
        for volume in damaged:
            with contextlib.suppress(OSError):  # the store may be read-only
                volume.copy_from(sound, chunk.file, chunk.checksum)

    def for_tasks(self) -> Storage | None:
        """What to send to a task, or None if the task's host provides it."""
        return None

    def status(self) -> StoreStatus | None:
        """What a master sees, with its recent repairs."""
        return None

    def nearest(self, chunk: Chunk, afresh: bool) -> Iterable[Volume]:
        """Every volume that may hold the chunk, the best first. `afresh` bypasses any cache."""
        return self.volumes()

    def remembered(self, tag: str) -> LastSeenTag | None:
        return None

    def before_reading(self, manifests: Sequence[Manifest]) -> None:  # noqa: B027 - optional
        """Called in the notebook, once for each job or index that reads these versions."""

    def local_folder(self) -> str | None:
        """A folder that every task must see."""
        return None

    def set_draining(self, worker: str, draining: bool) -> None:
        raise ClusterError(
            "Only a cluster from mr.start() or `nbmapreduce master` has workers to drain."
        )
