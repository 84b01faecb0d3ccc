"""The user's classes compile, unless they have hooks or an instance has two names."""

import dataclasses
import typing

import pytest

import nbmapreduce as mr
from nbmapreduce import compiler
from nbmapreduce.runtime.steps import StepRun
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
    ("member", "compiles"),
    [
        ("b: list = dataclasses.field(default_factory=list)", True),
        ("b: int = dataclasses.field(default=1, kw_only=True)", True),
        ("b: int = 0\n    def __post_init__(self): self.a += 1", True),
        ("b: int = 0\n    def __init__(self, a, b=0): self.a = -a", True),
        ("b: int = dataclasses.field(default=1, init=False)", False),
        ("b: dataclasses.InitVar[int] = 1", False),
        ("b: int = property(lambda self: 7, lambda self, value: None)", False),
        ("b: int = 0\n    def __setattr__(self, name, value): vars(self)[name] = 7", False),
        ("b: int = 0\n    def __del__(self): pass", False),
        ("b: int = 0\n    def __post_init__(self): self.b = [self]", False),
    ],
)
def test_a_dataclass_that_does_more_compiles_unless_it_has_hooks(member, compiles):
    function = maker(f"@dataclasses.dataclass\nclass C:\n    a: int\n    {member}")
    assert (compiler.analyse("map", function).tier == "kernels") == compiles
    if compiles:
        assert compare([("map", function)], [1, 2])["kernels"] == 4


TALLY = """class C:
    def __init__(self, n):
        self.n = n
    def bump(self):
        self.n += 1
        return self
    def me(self):
        return self
def f(n):
    c = C(n)
"""


@pytest.mark.parametrize(
    "body",
    [
        "d = c; c.bump(); return d.n",
        "d = c.me(); c.n = 0; return d.n",
        "d = [c]; c.bump(); return d[0].n",
        "c.bump().bump(); return c.n",
        "d = c.bump(); return c.n, d.n",
        "c.me().n = 0; return c.n",
    ],
)
def test_a_change_shows_through_every_name_of_an_instance(body):
    compare([("map", define(f"{TALLY}    {body}"))], [1, 2])


@pytest.mark.parametrize("other", ["Scale()", "'text'"])
def test_an_operator_that_is_not_implemented_is_left_to_python(other):
    function = define(f"""class Length:
    def __init__(self, n): self.n = n
    def __mul__(self, by): return self.n * by if isinstance(by, int) else NotImplemented
class Scale:
    def __rmul__(self, length): return -1
def f(n): return Length(n) * 2 if n else Length(n) * {other}""")
    assert compare([("map", function)], [1, 0, 2])["kernels"] == 4


def test_a_later_step_calls_the_methods_of_what_an_earlier_one_made(inline):
    class Link:
        def __init__(self, line):
            self.source, self.target = map(int, line.split())

        def is_far(self):
            return self.target - self.source > 1

    far = mr.from_items(["1 2", "1 5"]).map(Link).filter(lambda link: link.is_far())
    assert "as written" not in str(far.explain())
    with compiler.forcing("kernels"):
        assert list(map(vars, far.collect())) == [{"source": 1, "target": 5}]


def test_a_task_class_compiles_with_what_its_instance_holds(inline, monkeypatch):
    class Long:
        def __init__(self):
            self.least = 2

        def fits(self, word):
            return len(word) >= self.least

        def __call__(self, line):
            return [word for word in line.split() if self.fits(word)]

        def close(self):
            yield "end"

    words = mr.from_items(["a bb", "ccc"], partitions=1).flat_map(Long)
    assert "as written" not in str(words.explain())
    monkeypatch.setattr(StepRun, "_as_written", None)
    with compiler.forcing("kernels"):
        assert words.collect() == ["bb", "ccc", "end"]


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
