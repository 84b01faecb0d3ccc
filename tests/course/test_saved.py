"""The notebooks as they are saved, which is how people first read them."""

import json
import re

import nbformat
import pytest

from tests.course.expectations import CLAIMS
from tests.course.lessons import (
    COURSE,
    LESSONS,
    SOLUTIONS,
    check_call,
    code_cells,
    error_of,
    read,
    tagged,
)

PRIVATE = re.compile(r"/(?:home|Users|root|tmp|work|var/folders)/|site-packages|token=|widget-view")
LARGEST_IMAGE = 100_000  # characters of base64


def relative_links(text):
    return re.findall(r"\]\((?!https?:)([^)#]+)", text)


def test_every_lesson_has_solutions_and_a_place_in_the_syllabus():
    assert [f"solutions/{name}" for name in LESSONS] == SOLUTIONS
    assert set(CLAIMS) <= {name[:2] for name in LESSONS}
    links = relative_links((COURSE / "README.md").read_text("utf-8"))
    assert [link for link in links if link.endswith(".ipynb")] == LESSONS
    assert all((COURSE / link).exists() for link in links)


@pytest.mark.parametrize("name", LESSONS)
def test_each_exercise_has_a_solution_with_the_same_check(name):
    exercises = [cell for cell in code_cells(read(name)) if tagged(cell, "exercise")]
    assert exercises
    assert all(tagged(cell, "raises-exception") for cell in exercises)
    asked = [check_call(cell) for cell in exercises]
    answered = [check_call(cell) for cell in code_cells(read(f"solutions/{name}"))]
    assert all(asked)
    assert answered[-1] == asked[-1]
    assert [call for call in answered if call in asked] == asked


@pytest.mark.parametrize("name", LESSONS)
def test_the_saved_lesson_shows_its_results(name):
    worked = [cell for cell in code_cells(read(name)) if not tagged(cell, "exercise")]
    assert all(cell.execution_count for cell in worked)
    assert all(cell.outputs for cell in worked if cell.source.startswith("%%map"))
    assert all(bool(error_of(cell)) == tagged(cell, "raises-exception") for cell in worked)


@pytest.mark.parametrize("name", LESSONS + SOLUTIONS)
def test_the_saved_notebook_is_fit_to_share(name):
    notebook = read(name)
    nbformat.validate(notebook)
    assert notebook.metadata.kernelspec.name == "nbmapreduce"
    assert "widgets" not in notebook.metadata
    for cell in notebook.cells:
        for output in cell.get("outputs", ()):
            assert len(output.get("data", {}).pop("image/png", "")) < LARGEST_IMAGE
            assert not PRIVATE.findall(json.dumps(output)), cell.source
        if cell.cell_type == "markdown":
            for link in relative_links(cell.source):
                target = ((COURSE / name).parent / link).resolve()
                # JupyterLab serves the course's folder alone, and an installed copy has no other.
                assert target.exists() and target.is_relative_to(COURSE.resolve()), link
