"""What mypy says about programs that use the Dataset. One run covers them all."""

import doctest
import re
import subprocess
import sys
from collections import defaultdict

import pytest

from tests.docs.pages import ROOT, pages

# A page is a notebook: it has no annotations, binds a name twice, and gets names from magics.
AS_A_NOTEBOOK = """\
# mypy: allow-untyped-defs, allow-untyped-calls, no-check-untyped-defs, allow-any-generics
# mypy: disable-error-code="assignment, name-defined, no-redef, var-annotated"
# mypy: disable-error-code="import-not-found, import-untyped, top-level-await"
import nbmapreduce as mr
"""
START = """\
from operator import add
from typing import assert_type
import nbmapreduce as mr
lines = mr.read_text("books")
"""
SLIPS = {
    "lines.map(lambda line: line.splitt())": '"str" has no attribute "splitt"',
    'lines.write_csv("out", compresion="gzip")': 'Unexpected keyword argument "compresion"',
    'mr.read_csv("a.csv", delimeter=";")': 'Unexpected keyword argument "delimeter"',
    "lines.flatMap(str.split)": 'has no attribute "flatMap"',
    "lines.reduce_by_key(max)": "Invalid self argument",
    "lines.key_by(len).map_values(lambda line: line + 1)": "Unsupported operand types",
}
INFERRED = """
class Length:
    def __call__(self, line: str) -> float:
        return len(line)

counts = lines.flat_map(str.split).map(lambda word: (word, 1)).reduce_by_key(add)
assert_type(counts.collect(), list[tuple[str, int]])
assert_type(counts.top_by_key(2).to_dict(), dict[str, list[int]])
assert_type(counts.join(counts, "left").first(), tuple[str, tuple[int, int | None]])
assert_type(counts.keys().most_common(), list[tuple[str, int]])
assert_type(lines.map(Length).sort().head()[0], float)
"""


def program(examples):
    parts = [AS_A_NOTEBOOK]
    for example in examples:
        if example.kind == "doctest":
            steps = doctest.DocTestParser().get_examples(example.source)
            parts += [step.source for step in steps if step.exc_msg is None]
        elif example.kind == "cell" and not re.search(
            r"^\s*[%!]|= %", example.source, re.MULTILINE
        ):
            parts.append(example.source)
    return "".join(parts)


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """By program: each of mypy's errors, with its line."""
    folder = tmp_path_factory.mktemp("typed")
    programs = {"page_" + re.sub(r"\W", "_", name): program(e) for name, e in pages().items()}
    programs |= {"slips": START + "\n".join(SLIPS), "inferred": START + INFERRED}
    for name, source in programs.items():
        (folder / f"{name}.py").write_text(source, encoding="utf-8")
    command = [sys.executable, "-m", "mypy", *map(str, folder.iterdir())]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert f"checked {len(programs)} source files" in run.stdout, run.stdout + run.stderr
    found = defaultdict(list)
    for name, line, error in re.findall(rf"{folder.name}.(\w+)\.py:(\d+): error: (.*)", run.stdout):
        found[name].append((programs[name].splitlines()[int(line) - 1], error))
    return found


@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_is_reported(errors, slip):
    assert any(line == slip and SLIPS[slip] in error for line, error in errors["slips"])


def test_types_are_followed_through_the_verbs(errors):
    assert errors["inferred"] == []


def test_the_manuals_examples_are_accepted(errors):
    assert {name: found for name, found in errors.items() if name.startswith("page_")} == {}
