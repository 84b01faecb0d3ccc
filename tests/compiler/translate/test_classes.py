"""Named tuples and dataclasses compile, unless making or reading one runs the user's code."""

import dataclasses
import typing

import pytest

import nbmapreduce as mr
from nbmapreduce import compiler
from tests.compiler.harness import compare, define, run

MAKE = "\ndef f(n):\n    c = C(n)\n    return c.a, c.b, c"


def maker(source):
    return define(source + MAKE, dataclasses=dataclasses, typing=typing, __name__=__name__)


@pytest.mark.parametrize(
    "source",
    [
        "class C(typing.NamedTuple):\n    a: int\n    b: str = 'x'",
        "@dataclasses.dataclass\nclass C:\n    a: int\n    b: str = 'x'",
        "@dataclasses.dataclass(frozen=True, slots=True)\nclass C:\n    a: int\n    b: int = 0",
    ],
)
def test_a_class_of_plain_fields_compiles(source):
    assert compare([("map", maker(source))], [1, 2, 3])["kernels"] == 6


@pytest.mark.parametrize(
    "member",
    [
        "b: int = dataclasses.field(default=1, init=False)",
        "b: dataclasses.InitVar[int] = 1",
        "b: int = property(lambda self: 7, lambda self, value: None)",
        "b: int = 0\n    def __post_init__(self): self.a += 1",
        "b: int = 0\n    def __init__(self, a, b=0): self.a = -a",
        "b: int = 0\n    def __setattr__(self, name, value): vars(self)[name] = 7",
    ],
)
def test_a_class_that_does_more_runs_as_written(member):
    function = maker(f"@dataclasses.dataclass\nclass C:\n    a: int\n    {member}")
    assert compiler.analyse("map", function).tier != "kernels"


@pytest.mark.parametrize(
    ("options", "member"), [("eq=False", "pass"), ("", "def __hash__(self): return id(self)")]
)
def test_an_instance_that_is_told_apart_by_identity_stays_one_object(options, member):
    source = f"@dataclasses.dataclass({options})\nclass C:\n    a: int\n    {member}\n"
    source += "def f(n):\n    c = C(n)\n    return len(set([c, c]))"
    function = define(source, dataclasses=dataclasses, __name__=__name__)
    assert run("kernels", [("map", function)], [1, 2]).records == [1, 1]


def test_a_property_is_inlined():
    source = "class C(typing.NamedTuple):\n    a: int\n    b = property(lambda self: -self.a)"
    assert compare([("map", maker(source))], [1, 2])["kernels"] == 4


def test_a_shipped_class_still_compiles(inline):
    @dataclasses.dataclass
    class Box:
        a: int

    class Row(typing.NamedTuple):
        box: Box

    rows = mr.from_items(range(3)).map(lambda n: Row(Box(n))).filter(lambda row: row.box.a)
    with compiler.forcing("kernels"):
        assert rows.collect() == [Row(Box(1)), Row(Box(2))]
