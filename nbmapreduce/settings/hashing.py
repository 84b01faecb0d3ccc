"""Refusing `hash` of text in a task, where its result would meet the notebook's."""

import builtins
import numbers
import sys

from nbmapreduce.core.context import running_task
from nbmapreduce.core.errors import UsageError

_hash = builtins.hash


def hash_seed() -> int:
    """The same number in exactly those processes where `hash` agrees on text."""
    return _hash("nbmapreduce")


def _is_numeric(value: object) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_numeric, value))
    return isinstance(value, numbers.Number)


def guarded_hash(callers: frozenset[tuple[str, str]], value: object, /) -> int:
    """Stands in for the built-in. `callers` are the files and names of the code in question."""
    caller = sys._getframe(1).f_code
    if (caller.co_filename, caller.co_qualname) not in callers:
        return _hash(value)
    if _is_numeric(value) or running_task.get() is None:
        return _hash(value)
    raise UsageError(
        "The notebook calls hash(), and so does this function, which uses the notebook's values. "
        "But hash() of text differs from one process to another, so their results cannot be "
        'compared. Use mr.stable_hash in both places, or the "Python (MapReduce)" kernel, which '
        "hashes as the workers do."
    )
