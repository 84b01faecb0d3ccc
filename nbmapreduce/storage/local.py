"""A store that is used directly: a folder or an object-store URL."""

import contextlib
import dataclasses
import os
from collections import Counter
from collections.abc import Sequence

from nbmapreduce.core.arguments import whole_number
from nbmapreduce.core.urls import is_url
from nbmapreduce.storage.backend import Storage
from nbmapreduce.storage.manifest import Manifest
from nbmapreduce.storage.upkeep.repair import heal
from nbmapreduce.storage.upkeep.survey import take_survey
from nbmapreduce.storage.volumes.layout import VOLUMES, VolumeInfo
from nbmapreduce.storage.volumes.listing import volume_numbers
from nbmapreduce.storage.volumes.location import resolve_location
from nbmapreduce.storage.volumes.volume import CHUNKS, FolderVolume, Volume


def open_storage(location: "str | os.PathLike[str] | None" = None, replicas: int = 2) -> Storage:
    return DirectStorage(resolve_location(location), whole_number(replicas, "replicas", 1))


@dataclasses.dataclass
class DirectStorage(Storage):
    """No process watches over it, so whoever finds damage repairs it."""

    location: str
    replicas: int

    def volumes(self) -> list[Volume]:
        return [self._volume(str(n)) for n in volume_numbers(self.location, self.replicas)]

    def _volume(self, name: str) -> Volume:
        if is_url(self.location):
            from nbmapreduce.storage.volumes.url_volume import UrlVolume

            return UrlVolume(VolumeInfo(name, folder=f"{self.location}/{VOLUMES}/{name}"))
        return FolderVolume(VolumeInfo(name, folder=os.path.join(self.location, VOLUMES, name)))

    def before_reading(self, manifests: Sequence[Manifest]) -> None:
        chunks = [chunk for manifest in manifests for chunk in manifest.all_chunks]
        copies: Counter[tuple[str, int]] = Counter()
        for volume in self.volumes():
            with contextlib.suppress(OSError):
                copies.update((entry.name, entry.size) for entry in volume.entries(CHUNKS))
        if any(copies[chunk.file, chunk.size] < chunk.replicas for chunk in chunks):
            heal(take_survey(self))

    def for_tasks(self) -> Storage:
        return self

    def local_folder(self) -> str | None:
        return None if is_url(self.location) else self.location
