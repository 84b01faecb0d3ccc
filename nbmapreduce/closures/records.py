"""Loading the classes, functions and exceptions that travel in records.

Stored records name `embedded` and `embedded_class`, so these are part of the store's format.
"""

from typing import Any

from nbmapreduce.closures import classes, rebuild
from nbmapreduce.records import pickling


def embedded(data: bytes) -> Any:
    no_blobs: dict[str, bytes] = {}
    return rebuild.load(data, no_blobs.__getitem__, watch=False).value


def embedded_class(token: str, data: bytes) -> type:
    cls = pickling.classes.get(token)
    if cls is None:
        cls = embedded(data)
        classes.made_in_task.add(cls)
    return cls


def dump_exception(error: BaseException) -> bytes | None:
    """None if it cannot travel."""
    try:
        return pickling.dumps(error)
    except Exception:
        return None


def load_exception(data: bytes | None) -> BaseException | None:
    """None if it cannot be loaded here."""
    try:
        error = None if data is None else pickling.loads(data)
    except Exception:
        return None
    return error if isinstance(error, BaseException) else None
