"""Save the lessons and solutions with fresh results: `python -m tests.course.refresh [NUMBER]`."""

import sys
import tempfile
import time

import nbformat
from nbclient import NotebookClient

from tests.course.lessons import COURSE, LESSONS, code_cells, read

WIDGET = "application/vnd.jupyter.widget-view+json"


def refresh(name):
    notebook = read(name)
    metadata = nbformat.from_dict(notebook.metadata)
    with tempfile.TemporaryDirectory() as folder:
        resources = {"metadata": {"path": folder}}
        NotebookClient(notebook, record_timing=False, resources=resources).execute()
    notebook.metadata = metadata
    for cell in code_cells(notebook):  # a widget needs its kernel
        cell.outputs = [output for output in cell.outputs if WIDGET not in output.get("data", ())]
    nbformat.write(notebook, COURSE / name)


if __name__ == "__main__":
    numbers = set(map(int, sys.argv[1:]))
    for lesson in LESSONS:
        if not numbers or int(lesson[:2]) in numbers:
            for name in (lesson, f"solutions/{lesson}"):
                started = time.monotonic()
                refresh(name)
                print(f"{name}: {time.monotonic() - started:.0f} s", flush=True)
