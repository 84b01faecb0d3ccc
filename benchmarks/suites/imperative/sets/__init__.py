"""Each module here is a set: its `JOBS`, and the speed-ups `MEAN_TARGET` and `WORST_TARGET`.

A job takes a function from an input's name to its lines, and returns pairs of a key and an integer.
"""

import importlib
import pkgutil

SETS = {
    each.name: importlib.import_module(f"{__name__}.{each.name}")
    for each in pkgutil.iter_modules(__path__)
}
