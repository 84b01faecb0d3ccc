"""Every process of a cluster starts here: `python -m nbmapreduce.cluster.boot MODULE ...`."""

import gc
import importlib
import sys
from collections.abc import Callable

from nbmapreduce.core.gc_pause import collector_paused


def load_main(module: str) -> Callable[[], None]:
    with collector_paused():
        main: Callable[[], None] = importlib.import_module(module).main
        gc.freeze()  # the modules are here to stay, so collections need not walk them
    return main


if __name__ == "__main__":
    load_main(sys.argv.pop(1))()
