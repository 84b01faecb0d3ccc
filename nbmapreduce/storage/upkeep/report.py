"""Which volume holds which chunk, and what is wrong: the plain data behind fsck and the views."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from nbmapreduce.storage.upkeep.repair import Repair
from nbmapreduce.storage.upkeep.survey import Survey
from nbmapreduce.storage.volumes.layout import Place

Condition = Literal["healthy", "surplus", "short", "damaged", "lost"]


class ChunkRow(Struct, frozen=True):
    handle: str
    tag: str
    version: int  # the newest that lists it
    size: int
    replicas: int
    sound: list[str]  # names of volumes
    damaged: list[str]
    draining: int = 0  # sound copies that are about to go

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


class Chart(Struct, frozen=True):
    location: str
    volumes: list[Place] = []
    chunks: list[ChunkRow] = []
    tags: int = 0
    manifest_problems: list[str] = []
    repairs: list[Repair] = []

    @property
    def problems(self) -> list[str]:
        """A sentence for each thing that is wrong. An offline volume alone is not one."""
        found = list(self.manifest_problems)
        if self.volumes and all(place.state == "offline" for place in self.volumes):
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


def draw_chart(survey: Survey, repairs: Sequence[Repair] = ()) -> Chart:
    reach = survey.reach
    owners = {
        chunk.handle: manifest
        for manifest in survey.strays + survey.kept
        for chunk in manifest.all_chunks
    }
    rows = []
    for handle, manifest in owners.items():
        chunk, sound = survey.chunks[handle], survey.sound(handle)
        damaged = [volume for volume in survey.copies.get(handle, ()) if volume not in sound]
        rows.append(
            ChunkRow(
                handle,
                manifest.tag,
                manifest.version,
                chunk.size,
                chunk.replicas,
                [volume.name for volume in sound],
                [volume.name for volume in damaged],
                sum(volume.place.state == "draining" for volume in sound),
            )
        )
    return Chart(
        reach.storage.location,
        reach.places(),
        rows,
        sum(history.exists for history in survey.histories.values()),
        _manifest_problems(survey),
        list(repairs),
    )


def _manifest_problems(survey: Survey) -> list[str]:
    found = [f"The manifest {name} has no sound copy." for name in survey.unreadable]
    needed = min(survey.reach.storage.replicas, len(survey.reach.writable))
    for history in survey.histories.values():
        for file in history.current:
            readings = survey.readings.get(file, {})
            damaged = [volume.name for volume, manifest in readings.items() if manifest is None]
            if file.name in survey.unreadable:
                continue
            if damaged:
                found.append(f"The manifest {file.name} is damaged on volume {', '.join(damaged)}.")
            elif (count := len(history.holders[file])) < needed:
                found.append(f"The file {file.name} has {count} of its {needed} copies.")
    return found
