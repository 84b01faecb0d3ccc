"""Instances of a notebook's classes, saved in one kernel and loaded in another."""

import os
import subprocess
import sys

import pytest

# Another interpreter that can import nbmapreduce. Without one, this one plays both parts.
OTHER_PYTHON = os.environ.get("NBMAPREDUCE_TEST_OTHER_PYTHON")
AS_ANOTHER_VERSION = """
from nbmapreduce.closures import classes
from nbmapreduce.storage import sink
sink.PYTHON = "cpython-310"
outline = classes._outline
classes._outline = lambda cls: (outline(cls), "other bytecode")
"""
CLASSES = """
import collections, dataclasses, enum, typing

class Colour(enum.Enum):
    RED = 1

@dataclasses.dataclass(frozen=True)
class Point:
    x: int
    colour: Colour

    def doubled(self):
        return 2 * self.x

class Span(typing.NamedTuple):
    start: int
    end: int

Row = collections.namedtuple("row", "a b")
points = [Point(n, Colour.RED) for n in (1, 2)]
"""
SAVE = """
import units
with mr.inline():
    mr.from_items([(point, Span(0, point.x)) for point in points]).save("pairs")
    mr.from_items([(point, Row(point.x, 0)) for point in points]).save_index("index")
    mr.from_items([units.Metre(3)]).save("lengths")
"""
LOAD = """
with mr.start(workers=1, slots=1):
    pairs = mr.load("pairs")
    assert pairs.collect() == [(point, Span(0, point.x)) for point in points]
    assert pairs.map(lambda pair: (pair[0].doubled(), type(pair[1]) is Span)).first() == (2, True)
    assert pairs.join(mr.from_items([(point, 0) for point in points])).count() == 2
    assert mr.load_index("index")[points[1]][0].a == 2
    assert mr.load("lengths").map(lambda metre: metre.n).collect() == [3]
    pairs.save("copied")
"""
LOAD_COPY = """
with mr.inline():
    print(mr.load("copied").map(lambda pair: pair[0].doubled() + pair[1].end).collect())
"""


@pytest.fixture
def run(tmp_path):
    def run(*cells, python=sys.executable, fails=False):
        source = "\n".join(["import nbmapreduce as mr", *cells])
        done = subprocess.run([python, "-c", source], cwd=tmp_path, capture_output=True, text=True)
        assert bool(done.returncode) == fails, done.stderr
        return " ".join((done.stdout + done.stderr).split())

    (tmp_path / "units.py").write_text("class Metre:\n def __init__(self, n): self.n = n")
    return run


def test_instances_take_the_notebooks_classes_after_an_upgrade(run, tmp_path):
    run(
        "" if OTHER_PYTHON else AS_ANOTHER_VERSION,
        CLASSES,
        SAVE,
        python=OTHER_PYTHON or sys.executable,
    )
    (tmp_path / "units.py").unlink()
    assert "was saved by" not in run(CLASSES, LOAD)
    assert "[3, 6]" in run(LOAD_COPY)
    swapped = CLASSES.replace("start: int\n    end: int", "end: int\n    start: int")
    refusal = run(swapped, "with mr.inline(): mr.load('pairs').collect()", fails=True)
    assert "Span had the fields ('start', 'end'), and here has ('end', 'start')" in refusal


def test_a_class_that_a_new_kernel_defines_again_joins_with_its_saved_instances(run):
    run(CLASSES, SAVE)
    run(CLASSES, LOAD)
