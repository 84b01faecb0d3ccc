"""The table of operations that have a kernel. Importing the modules fills it."""

from nbmapreduce.compiler.kernels import (  # noqa: F401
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
from nbmapreduce.compiler.kernels.table import TABLE, Entry

__all__ = ["TABLE", "Entry"]
