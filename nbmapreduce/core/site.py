"""Defaults that a site's administrator sets in the environment: see docs/hub.md."""

import os

from nbmapreduce.core.arguments import whole_number
from nbmapreduce.core.sizes import parse_size

IDLE_SECONDS = 60


def workers() -> int | None:
    return _count("NBMAPREDUCE_WORKERS")


def slots() -> int | None:
    return _count("NBMAPREDUCE_SLOTS")


def memory() -> int | None:
    text = os.environ.get(name := "NBMAPREDUCE_MEMORY")
    return parse_size(text, name) if text else None


def idle_seconds() -> int:
    """How long a task process, or a whole cluster, waits for work before it rests."""
    return _count("NBMAPREDUCE_IDLE_SECONDS") or IDLE_SECONDS


def _count(name: str) -> int | None:
    text = os.environ.get(name, "").strip()
    return whole_number(int(text) if text.isdecimal() else text, name, 1) if text else None
