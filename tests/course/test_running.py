"""Each lesson in one real kernel: twice from the top, a few cells again, then its solutions."""

import textwrap

import pytest
from nbclient import NotebookClient
from nbformat.v4 import new_code_cell

from tests.course.expectations import CLAIMS, OUT_OF_TURN
from tests.course.lessons import LESSONS, code_cells, error_of, read, tagged

ONE_CLUSTER = """
    from nbmapreduce.cluster.transport.registry import running_clusters
    assert len(running_clusters()) == 1, running_clusters()
"""


def again(cell):
    return new_code_cell(cell.source, metadata=cell.metadata)


def assert_as_meant(cell):
    error = error_of(cell)
    meant = "JobError" if tagged(cell, "raises-exception") else None
    assert (error and error.ename) == meant, "\n".join(
        [cell.source, *(error or {}).get("traceback", [])]
    )


@pytest.mark.parametrize("name", LESSONS)
def test_the_lesson_stands_being_run_twice_and_its_solutions_pass(
    name, tmp_path, tmp_path_factory, monkeypatch
):
    monkeypatch.delenv("NBMAPREDUCE_STORE")  # so that the store lands beside the notebook
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("t")))  # for a registry of its own
    notebook = read(name)
    lesson, solutions = code_cells(notebook), code_cells(read(f"solutions/{name}"))
    claims = new_code_cell(textwrap.dedent(CLAIMS.get(name[:2], "")))
    # Solutions must not lean on the lesson's names, or on the folder that it moved to.
    forget = new_code_cell(f"import os\nos.chdir({str(tmp_path)!r})\n%reset -f")
    worked = [cell for cell in lesson if not tagged(cell, "exercise")]
    by_id = {cell.id: cell for cell in lesson}
    notebook.cells = [
        *worked,
        *map(again, worked),
        *(again(by_id[id]) for id in OUT_OF_TURN.get(name[:2], ())),
        claims,
        new_code_cell(textwrap.dedent(ONE_CLUSTER)),
        forget,
        *solutions,
    ]

    resources = {"metadata": {"path": str(tmp_path)}}
    NotebookClient(notebook, timeout=120, allow_errors=True, resources=resources).execute()

    for cell in notebook.cells:
        assert_as_meant(cell)
    assert {path.name for path in tmp_path.iterdir()} <= {".nbmapreduce"}
