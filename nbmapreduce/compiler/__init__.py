"""Python functions to Arrow kernels or one fused loop."""

from nbmapreduce.compiler.acceleration import Accelerated, forcing
from nbmapreduce.compiler.analysis import Analysis, Exposure, analyse
from nbmapreduce.compiler.usage import Merge, known_merge, reducer_uses

__all__ = [
    "Accelerated",
    "Analysis",
    "Exposure",
    "Merge",
    "analyse",
    "forcing",
    "known_merge",
    "reducer_uses",
]
