"""The IPython extension that makes a kernel the "Python (MapReduce)" one."""

import contextlib
import importlib
import threading

from IPython.core.interactiveshell import InteractiveShell

import nbmapreduce
from nbmapreduce.core.errors import MapReduceError
from nbmapreduce.views.job import JobView


def load_ipython_extension(shell: InteractiveShell) -> None:
    shell.push({"mr": nbmapreduce})
    shell.run_line_magic("load_ext", "nbmapreduce")
    threading.Thread(target=_warm_up, name="nbmapreduce-warm-up", daemon=True).start()


def _warm_up() -> None:
    from nbmapreduce.api.current import current

    # The first action tries again, and reports the problem in a cell where it can be seen.
    with contextlib.suppress(MapReduceError):
        current()
    for module in ("api.dataset.dataset", "notebook.widget"):
        importlib.import_module(f"nbmapreduce.{module}")
    JobView.prepare()
