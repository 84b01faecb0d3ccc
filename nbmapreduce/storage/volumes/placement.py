"""Which volumes should hold a chunk. These functions only decide."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import NamedTuple, TypeVar

from nbmapreduce.storage.volumes.layout import VolumeInfo
from nbmapreduce.storage.volumes.volume import Volume, checksum


class _Stated(NamedTuple):
    """A volume as another cluster sees it."""

    name: str
    info: VolumeInfo


V = TypeVar("V", Volume, _Stated)


def spread(candidates: Sequence[V], count: int, held: Sequence[V] = ()) -> list[V]:
    """`count` more volumes, on the racks and then the workers with the fewest copies so far.

    Ties go to the earlier candidate.
    """
    racks = Counter(volume.info.rack for volume in held)
    workers = Counter(volume.info.worker for volume in held)
    remaining = [volume for volume in candidates if volume not in held]
    chosen: list[V] = []
    while remaining and len(chosen) < count:
        best = min(remaining, key=lambda v: (racks[v.info.rack], workers[v.info.worker]))
        remaining.remove(best)
        chosen.append(best)
        racks[best.info.rack] += 1
        workers[best.info.worker] += 1
    return chosen


def in_turn(volumes: Sequence[Volume], turn: int) -> list[Volume]:
    """An order in which consecutive turns fill all workers, and each one's volumes, evenly."""
    by_worker: dict[str, list[Volume]] = defaultdict(list)
    for volume in volumes:
        by_worker[volume.info.worker].append(volume)
    ring = [v for v in chain.from_iterable(zip_longest(*by_worker.values())) if v is not None]
    start = turn % max(len(ring), 1)
    return ring[start:] + ring[:start]


def _separation(volumes: Sequence[V]) -> tuple[int, int, int]:
    racks, workers = {v.info.rack for v in volumes}, {v.info.worker for v in volumes}
    return len(volumes), len(racks), len(workers)


def wanted(handle: str, replicas: int, holders: Sequence[V], writable: Sequence[V]) -> list[V]:
    """Where a chunk belongs: on its present holders, as far as that costs no safety.

    The holder that ranks first for this handle always stays. The ranking is the same in every
    process, so two masters that trim at once cannot remove each other's last copy.
    """
    ranked = sorted(writable, key=lambda volume: checksum(f"{handle} {volume.name}".encode()))
    staying = [volume for volume in ranked if volume in holders]
    without_copying = spread(staying, replicas)
    others = [volume for volume in ranked if volume not in holders]
    if len(staying) >= replicas:
        # Neighbouring volumes are on distinct workers in a cluster of any size, so two clusters
        # that share a store can agree on the same copies.
        others.sort(key=lambda volume: abs(writable.index(volume) - writable.index(staying[0])))
    best = spread(staying + others, replicas)
    return without_copying if _separation(without_copying) >= _separation(best) else best


def needed_by(
    view: Sequence[VolumeInfo], handle: str, replicas: int, holders: Sequence[Volume]
) -> list[Volume]:
    """The holders that a cluster with this view relies on: all it has, while it still lacks one.

    So trimming the rest never makes that cluster copy again, and repairs come to an end.
    """
    by_name = {volume.name: volume for volume in holders}
    writable = [_Stated(info.name, info) for info in view]
    held = [volume for volume in writable if volume.name in by_name]
    targets = wanted(handle, replicas, held, writable)
    return [by_name[volume.name] for volume in (targets if set(targets) <= set(held) else held)]
