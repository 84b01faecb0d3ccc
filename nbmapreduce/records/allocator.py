"""Keeping the memory of large temporary arrays for the next ones."""

import numpy as np

from nbmapreduce.core.sizes import MB


def keep_freed_memory() -> None:
    """glibc returns freed memory to the system, to fault it in again at the next use.

    It stops once it has freed a larger block, of under 32 MB. This one is never touched.
    """
    np.empty(31 * MB, np.uint8)
