"""Running plain Python functions on whole columns, with Python's own answers.

    analysis.py   in the notebook: whether a step compiles, and what it reads
    merges.py     in the notebook: what the function of `reduce_by_key` does to a whole group
    translate/    a function's syntax, to the small language of tree.py
    execute/      that language, run for all the rows of a batch at once
    ops/          one operation on columns, such as `{}.split()`. Add new ones here: see table.py
    vectors/      the columns themselves
    python.py     which functions and methods may be compiled, and how they run without an op

The compiler never calls the user's function. It returns its output and the records that it has
rejected, and `runtime/steps/tiers.py` gives those to the function.
"""

from nbmapreduce.compiler.analysis import Analysis, analyse
from nbmapreduce.compiler.neighbours import OnPairs
from nbmapreduce.compiler.tiers import COLUMNAR, forced_tier, forcing
from nbmapreduce.compiler.usage import reducer_uses

__all__ = [
    "COLUMNAR",
    "Analysis",
    "OnPairs",
    "analyse",
    "forced_tier",
    "forcing",
    "reducer_uses",
]
