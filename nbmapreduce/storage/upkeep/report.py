"""Sums up a survey of the volumes as a `StoreStatus`."""

from collections.abc import Sequence

from nbmapreduce.storage.manifest import Manifest
from nbmapreduce.storage.status import ChunkRow, Repair, StoreStatus
from nbmapreduce.storage.upkeep.survey import Survey


def status_of(survey: Survey, repairs: Sequence[Repair] = ()) -> StoreStatus:
    reach = survey.reach
    # A version's chunks also belong to the versions that extend it.
    heirs: dict[object, Manifest] = {}
    for manifest in reversed(survey.kept):
        if manifest.extends:
            heirs[manifest.extends] = heirs.get(manifest.id, manifest)
    owners = {
        chunk.handle: heirs.get(manifest.id, manifest)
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
                sum(volume.info.state == "draining" for volume in sound),
                manifest.created,
            )
        )
    return StoreStatus(
        reach.location,
        reach.volume_infos(),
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
