"""The IPython extension that makes a kernel the "Python (MapReduce)" one."""

from IPython.core.interactiveshell import InteractiveShell

import nbmapreduce


def load_ipython_extension(shell: InteractiveShell) -> None:
    """The cluster and its libraries wait for the first job: many open notebooks run none."""
    shell.push({"mr": nbmapreduce})
    shell.run_line_magic("load_ext", "nbmapreduce")
