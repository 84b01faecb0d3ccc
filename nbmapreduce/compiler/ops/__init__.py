"""The table of operations that have a kernel. Importing the modules fills it."""

from nbmapreduce.compiler.ops import (  # noqa: F401
    containers,
    dates,
    formatting,
    instances,
    lookups,
    matching,
    numbers,
    ordering,
    patterns,
    splitting,
    text,
)
from nbmapreduce.compiler.ops.table import TABLE, Entry

__all__ = ["TABLE", "Entry"]
