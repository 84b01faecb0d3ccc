"""Which volume holds which chunk, and what is wrong: the plain data behind fsck and the views."""

import dataclasses
from typing import Literal

from msgspec import Struct

from nbmapreduce.storage.volumes.layout import VolumeInfo

Condition = Literal["healthy", "surplus", "short", "damaged", "lost"]


@dataclasses.dataclass(frozen=True)
class Repair:
    time: float
    text: str
    chunk: str = ""


class ChunkRow(Struct, frozen=True):
    handle: str
    tag: str
    version: int  # the newest that lists it
    size: int
    replicas: int
    sound: list[str]  # names of volumes
    damaged: list[str]
    draining: int = 0  # sound copies that are about to go
    saved: int = 0  # when that version was made, in milliseconds since 1970

    @property
    def condition(self) -> Condition:
        staying = len(self.sound) - self.draining
        if not self.sound:
            return "lost"
        if self.damaged:
            return "damaged"
        if staying < self.replicas:
            return "short"
        return "surplus" if len(self.sound) > self.replicas else "healthy"


class StoreStatus(Struct, frozen=True):
    location: str
    volumes: list[VolumeInfo] = []
    chunks: list[ChunkRow] = []
    tags: int = 0
    manifest_problems: list[str] = []
    repairs: list[Repair] = []

    @property
    def problems(self) -> list[str]:
        """A sentence for each thing that is wrong. An offline volume alone is not one."""
        found = list(self.manifest_problems)
        if self.volumes and all(info.state == "offline" for info in self.volumes):
            found.append("Every volume is offline.")
        for row in self.chunks:
            chunk = f"Chunk {row.handle} of {row.tag!r}"
            if row.condition == "lost":
                found.append(f"{chunk} has no sound copy that can be reached.")
            elif row.condition == "damaged":
                found.append(f"{chunk} is damaged on volume {', '.join(row.damaged)}.")
            elif row.condition == "short":
                staying = len(row.sound) - row.draining
                found.append(f"{chunk} has {staying} of its {row.replicas} copies.")
        return found

    @property
    def healthy(self) -> bool:
        return not self.problems
