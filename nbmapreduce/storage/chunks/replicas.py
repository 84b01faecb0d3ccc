"""Writing all of a chunk's copies, and reading one that is sound."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

from nbmapreduce.core.errors import StoreError
from nbmapreduce.core.mapping import mapped
from nbmapreduce.storage.backend import Storage
from nbmapreduce.storage.manifest import Chunk
from nbmapreduce.storage.reachable import ReachableVolumes
from nbmapreduce.storage.upkeep.survey import list_copies
from nbmapreduce.storage.volumes.placement import in_turn, spread
from nbmapreduce.storage.volumes.volume import Volume, checksum

if TYPE_CHECKING:
    from typing_extensions import Buffer


def write_copies(reach: ReachableVolumes, chunk: Chunk, data: "Buffer", turn: int) -> None:
    """Another volume steps in for one that is full or gone."""
    written: list[Volume] = []

    def write(volume: Volume) -> None:
        with reach.trying(volume):
            volume.replace(chunk.file, data)
            written.append(volume)

    while targets := spread(in_turn(reach.writable, turn), chunk.replicas - len(written), written):
        with ThreadPoolExecutor(len(targets)) as threads:
            list(threads.map(write, targets))
    if not written:
        raise StoreError(f"No volume could take the chunk {chunk.handle}. {reach.why_offline()}")


def read_sound(storage: Storage, chunk: Chunk, tag: str) -> "Buffer":
    """The bytes of the nearest copy that has the right checksum."""
    for afresh in (False, True):  # a healer may move the chunk to a volume that was just tried
        damaged: list[Volume] = []
        reasons = []
        for volume in storage.nearest(chunk, afresh):
            try:
                data = _contents(volume, chunk)
            except FileNotFoundError:
                continue
            except OSError as error:
                reasons.append(f" Volume {volume.name}: {error}.")
                continue
            if checksum(data) == chunk.checksum:
                if damaged:
                    storage.passed_over(chunk, damaged, volume)
                return data
            del data
            damaged.append(volume)
            reasons.append(f" Volume {volume.name}: its copy is damaged.")
    raise StoreError(
        f"The chunk {chunk.handle} of the tag {tag!r} has no sound copy that can be reached."
        f"{''.join(reasons) or ' No volume has it: its version may have been pruned or deleted.'}"
        " mr.store().fsck() says what else is affected."
    )


def _contents(volume: Volume, chunk: Chunk) -> "Buffer":
    """With no file left open, since an index or a task may hold thousands of chunks."""
    if (path := volume.local_path(chunk.file)) is None:
        return volume.read(chunk.file)
    with open(path, "rb") as file:
        return mapped(file, 0, os.fstat(file.fileno()).st_size)


def complete_copies(reach: ReachableVolumes, chunks: Sequence[Chunk]) -> int:
    """Replace copies that went offline during a save. Returns the fewest that a chunk has."""
    copies = list_copies(reach, chunks)
    counts = []
    for turn, chunk in enumerate(chunks):
        held = [v for v, entry in copies.get(chunk.handle, {}).items() if entry.size == chunk.size]
        if not held:
            raise StoreError(
                f"Every copy of the new chunk {chunk.handle} went missing before the save could "
                f"finish, so the tag is unchanged. {reach.why_offline()}".rstrip()
            )
        for target in spread(in_turn(reach.writable, turn), chunk.replicas - len(held), held):
            with reach.trying(target):
                target.copy_from(held[0], chunk.file, chunk.checksum)
                held.append(target)
        counts.append(len(held))
    return min(counts, default=reach.storage.replicas)
