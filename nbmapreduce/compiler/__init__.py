"""Python functions as Arrow kernels."""

from nbmapreduce.compiler.analysis import Analysis, analyse
from nbmapreduce.compiler.execute.tiers import Accelerated, forced_tier, forcing
from nbmapreduce.compiler.usage import Merge, known_merge, reducer_uses

__all__ = [
    "Accelerated",
    "Analysis",
    "Merge",
    "analyse",
    "forced_tier",
    "forcing",
    "known_merge",
    "reducer_uses",
]
