"""What passes between the notebook, Dask's scheduler and its workers."""

import dataclasses
import os
import socket
from typing import NamedTuple

from nbmapreduce.core.seams.tasks import Progress, Report, TaskSpec

Key = tuple[str, int, int, str]  # a Dask key: its group, the task, a serial number, the stage
PREFIX = "nbmapreduce-"  # of our topics and keys


class OutputRef(NamedTuple):
    """An output as it was accepted. A copy with another checksum counts as lost."""

    stage: str
    task: int
    key: Key
    checksum: int
    holder: str  # the worker that made it; Dask may have moved it since
    parts: int  # a bit for each part that has frames


@dataclasses.dataclass(frozen=True)
class TaskOrder:
    """The argument of one Dask task."""

    key: Key
    topic: str  # where its news goes, and whose blobs it uses
    spec: TaskSpec
    # Per link: the id of a blob that lists a wide link's sources, a narrow link's source, or None.
    links: tuple[str | OutputRef | None, ...]
    own_blobs: frozenset[str]  # not worth keeping for other tasks
    storage: bytes
    folder: str  # the notebook's, when the job began
    notebook: tuple[str, int]  # its `process()`
    waits: bool = False  # its stage makes slow calls


@dataclasses.dataclass(frozen=True)
class Started:
    key: Key
    attempt: int
    worker: str
    address: str


@dataclasses.dataclass(frozen=True)
class Progressed:
    key: Key
    attempt: int
    progress: Progress


@dataclasses.dataclass(frozen=True)
class Ended:
    key: Key
    attempt: int
    report: Report
    holder: str
    parts: int
    hash_seed: int
    contents: bytes | None  # the output itself, where it is tiny


News = Started | Progressed | Ended


def process() -> tuple[str, int]:
    return socket.gethostname(), os.getpid()


def hash_seed() -> int:
    """The same number in exactly those processes where `hash` agrees on text."""
    return hash("nbmapreduce")
