"""Large values that a task process has loaded, for its later jobs to take over if unchanged."""

import dataclasses
import threading
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from nbmapreduce.closures import digests
from nbmapreduce.closures.inventory import Inventory

IDLE_JOBS = 16  # a value is dropped when this many jobs in a row have not used it


class Job(Protocol):
    def give_up(self, blob_id: str) -> bool: ...


@dataclasses.dataclass
class _Spare:
    value: Any
    inventory: Inventory
    job: weakref.ref[Job]  # the latest to use it. No two have it at once
    idle_jobs: int = 0
    digest: digests.Digest | None = None


_spares: dict[str, _Spare] = {}  # by blob id
_lock = threading.Lock()


def take_over(blob_id: str, job: Job) -> Any:
    """None if it must be loaded. Earlier jobs' values, perhaps its old versions, then make room."""
    with _lock:
        spare = _spares.pop(blob_id, None)
        owner = spare.job() if spare else None
        if spare and (owner is None or owner.give_up(blob_id)) and spare.inventory.is_intact():
            spare.job, spare.idle_jobs = weakref.ref(job), 0
            _spares[blob_id] = spare
            return spare.value
    _drop(lambda spare: spare.job() is not job)
    return None


def offer(blob_id: str, job: Job, value: object, pickled_bytes: int) -> None:
    """For a value that has just been loaded."""
    if inventory := Inventory.of(value, pickled_bytes):
        with _lock:
            _spares[blob_id] = _Spare(value, inventory, weakref.ref(job))


def digest(value: object) -> digests.Digest:
    """`digests.digest`, computed once for a spare that is as it was loaded."""
    spare = next((each for each in list(_spares.values()) if each.value is value), None)
    if spare is None or not spare.inventory.is_intact():
        return digests.digest(value)
    spare.digest = spare.digest or digests.digest(value)
    return spare.digest


def job_began() -> None:
    for spare in list(_spares.values()):
        spare.idle_jobs += 1
    _drop(lambda spare: spare.idle_jobs > IDLE_JOBS)


def forget(job: Job) -> None:
    _drop(lambda spare: spare.job() is job)


def _drop(is_unwanted: Callable[[_Spare], bool]) -> None:
    with _lock:
        for blob_id in [blob_id for blob_id, spare in _spares.items() if is_unwanted(spare)]:
            del _spares[blob_id]
