"""Finding the rows for which an operation raised."""

import numpy as np

from nbmapreduce.compiler.vectors.nested import Mixed
from nbmapreduce.compiler.vectors.vector import FAILED, Mask, Taken, Vector, is_constant


def failures(vector: Vector) -> Mask | None:
    """None if there are none."""
    failed = None
    if isinstance(vector, Taken):
        if (inner := failures(vector.base)) is not None:
            failed = inner[vector.rows]
    elif isinstance(vector, Mixed):
        for number, part in enumerate(vector.parts):
            if is_constant(part, FAILED):
                here = vector.which == number
                failed = here if failed is None else failed | here
            elif (inner := failures(part)) is not None and (here := vector.which == number).any():
                failed = np.zeros(vector.size, bool) if failed is None else failed
                failed[here] = inner[vector.positions[here]]
    elif is_constant(vector, FAILED):
        failed = np.ones(vector.size, bool)
    return failed if failed is not None and failed.any() else None
