"""The operations that run on columns. Importing the modules fills the table.

To add one, read table.py, and write it in the module for its type of value. A new module must be
imported here.
"""

import sys

from nbmapreduce.compiler.ops import (  # noqa: F401
    array_totals,
    arrays,
    containers,
    dates,
    distances,
    instances,
    keyed,
    lookups,
    numbers,
    ordering,
    sequences,
    sets,
)
from nbmapreduce.compiler.ops.table import TABLE, Op
from nbmapreduce.compiler.ops.text import (  # noqa: F401
    checksums,
    csv_rows,
    formatting,
    methods,
    positions,
    splitting,
)

# These two and regex_engine.py read patterns with the private `re._parser`, since nothing public
# gives a pattern's syntax tree. A Python that they have not been tested on leaves patterns to `re`.
# Raise the bound when tests/compiler/ops passes there.
if sys.version_info < (3, 15):
    from nbmapreduce.compiler.ops.text import matching, patterns  # noqa: F401

__all__ = ["TABLE", "Op"]
