"""Healing and garbage collection. Any number of processes may do either at the same time."""

import contextlib
import time
from collections.abc import Callable

from msgspec.structs import replace

from nbmapreduce.core.errors import StoreError
from nbmapreduce.storage.manifest import (
    MAX_TAG_LENGTH,
    Chunk,
    Manifest,
    chunk_file,
    seal,
    tag_folder,
)
from nbmapreduce.storage.status import Repair
from nbmapreduce.storage.tags.history import histories
from nbmapreduce.storage.upkeep.survey import Survey
from nbmapreduce.storage.volumes.placement import needed_by, wanted
from nbmapreduce.storage.volumes.volume import TAGS, UNFINISHED, Entry, Volume

ABANDONED_SECONDS = 600  # a file that is still being written changes far more often


def heal(survey: Survey, tell: Callable[[Repair], None] = lambda repair: None) -> None:
    """Restore every manifest and chunk that has a sound copy, and trim surplus copies."""
    if survey.histories:
        survey.reach.mark_format()
    _heal_tag_files(survey, tell)
    # The chunks that are closest to being lost come first.
    for handle in sorted(survey.chunks, key=lambda handle: len(survey.sound(handle))):
        _heal_chunk(survey, survey.chunks[handle], tell)


def _heal_tag_files(survey: Survey, tell: Callable[[Repair], None]) -> None:
    reach = survey.reach
    if survey.strays and not _rescue_strays(survey, tell):
        return
    for history in survey.histories.values():
        # A version is made whole before its base is overwritten or a mark ends it.
        for file in sorted(history.current, key=lambda f: (f.kind != "manifest", -f.version)):
            readings = survey.readings.get(file, {})
            manifest = survey.winners.get(file)
            if file.kind == "manifest" and manifest is None:
                continue
            for volume in reach.online:
                with contextlib.suppress(OSError):
                    if volume not in history.holders[file]:
                        volume.create(file.name, seal(manifest) if manifest else b"")
                    elif manifest and readings.get(volume, manifest) != manifest:
                        volume.replace(file.name, seal(manifest))
                        tell(Repair(time.time(), f"Rewrote {file.name} on {_named(volume)}"))


def _rescue_strays(survey: Survey, tell: Callable[[Repair], None]) -> bool:
    """A version that lost to another history becomes a tag of its own, so that nothing is lost."""
    for stray in survey.strays:
        tag = _refuge(stray)
        if tag_folder(tag) not in survey.histories:
            rescued: Manifest = replace(stray, tag=tag, generation=1, version=1)
            try:
                survey.reach.write_everywhere(rescued.file, seal(rescued))
            except StoreError:
                return False
            tell(Repair(time.time(), f"Kept a conflicting version of {stray.tag} as {tag}"))
    return True


def _refuge(stray: Manifest) -> str:
    suffix = f":conflict-{stray.id}"
    return stray.tag[: MAX_TAG_LENGTH - len(suffix)].rstrip(":") + suffix


def _heal_chunk(survey: Survey, chunk: Chunk, tell: Callable[[Repair], None]) -> None:
    handle = chunk.handle
    failed: list[Volume] = []
    while True:
        sound = survey.sound(handle)
        if not sound:
            return
        usable = [volume for volume in survey.reach.writable if volume not in failed]
        targets = wanted(handle, chunk.replicas, sound, usable)
        target = next((volume for volume in targets if volume not in sound), None)
        if target is None:
            break
        try:
            target.copy_from(sound[0], chunk.file, chunk.checksum)
        except OSError as error:
            survey.reach.note_if_silent(target, error)
            if survey.verify(handle, sound[0]):
                failed.append(target)
            continue
        survey.copies[handle][target] = Entry(chunk.file, chunk.size, 0.0)
        survey.damaged.discard((handle, target.name))
        text = f"Copied {handle} from {_named(sound[0])} to {_named(target)}"
        tell(Repair(time.time(), text, handle))
    surplus = [volume for volume in survey.copies[handle] if volume not in targets]
    if not surplus or len(targets) < chunk.replicas:
        return
    needed = set(targets).union(
        *(needed_by(view, handle, chunk.replicas, sound) for view in survey.claims.views)
    )
    surplus = [volume for volume in surplus if volume not in needed]
    if not surplus:
        return
    if all(survey.verify(handle, volume) for volume in needed):
        for volume in surplus:
            with contextlib.suppress(OSError):
                volume.delete(chunk.file)
                del survey.copies[handle][volume]
                tell(Repair(time.time(), f"Trimmed {handle} from {_named(volume)}", handle))
    else:
        _heal_chunk(survey, chunk, tell)


def collect_garbage(survey: Survey, tell: Callable[[Repair], None] = lambda repair: None) -> int:
    """Remove what no kept version or lease needs, and return the bytes freed.

    It gives up unless it saw every volume and could read every manifest.
    """
    reach = survey.reach
    unused = [h for h in survey.copies if h not in survey.chunks and h not in survey.claims]
    rescued = all(tag_folder(_refuge(stray)) in survey.histories for stray in survey.strays)
    # Until a stray is rescued, or a version is stored whole, it may extend an obsolete one.
    stored = all(m in survey.readings[file].values() for file, m in survey.winners.items())
    obsolete = [
        file.name
        for history in survey.histories.values()
        for file in history.holders.keys() - history.current
        if rescued and stored
    ]
    if unused:
        # A listing is not a snapshot, so it counts only if a second one agrees with it.
        again = histories(reach, TAGS)
        if any(
            folder not in survey.histories or history.current != survey.histories[folder].current
            for folder, history in again.items()
        ):
            return 0
        # A job checks that its version is still kept after taking its lease. So either that
        # lease is visible by now, or the job will see the same pruning as this survey did.
        survey.claims.read(reach)
    if reach.failures or survey.unreadable:
        return 0
    for name in [*obsolete, *survey.claims.lapsed]:
        reach.delete_everywhere(name)
    freed = 0
    for handle in unused:
        if handle not in survey.claims:
            for volume, entry in survey.copies.pop(handle).items():
                with contextlib.suppress(OSError):
                    volume.delete(chunk_file(handle))
                    freed += entry.size
    for volume, entry in reach.entries(UNFINISHED):
        if time.time() - entry.modified > ABANDONED_SECONDS:
            with contextlib.suppress(OSError):
                volume.delete(entry.name)
    if freed:
        tell(Repair(time.time(), f"Collected {len(unused)} chunks that no tag needs"))
    return freed


def _named(volume: Volume) -> str:
    worker = volume.info.worker
    return f"{worker} (volume {volume.name})" if worker else f"volume {volume.name}"
