import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from nbmapreduce.closures import capture, definitions, dump_exception, load_exception, task_scope
from nbmapreduce.core.errors import UsageError
from nbmapreduce.records import pickling

IMPORTS = "import abc, collections, dataclasses, enum, functools, typing\n"
# Each defines `make`, whose result must come back equal, and `probe`, which must agree everywhere.
KINDS = {
    "frozen dataclass": """
@dataclasses.dataclass(frozen=True, order=True)
class P:
    x: int
    tags: tuple = dataclasses.field(default_factory=tuple)
    y: int | None = None
    def moved(self): return dataclasses.replace(self, x=self.x + 1)
make = lambda: P(1).moved()
probe = lambda p: (repr(p), dataclasses.asdict(p), p in {P(2)}, p < P(3))""",
    "slots": """
@dataclasses.dataclass(slots=True)
class P:
    x: int = 3
make = P
probe = lambda p: (p.x, hasattr(p, "__dict__"), P.__hash__)""",
    "NamedTuple": """
class P(typing.NamedTuple):
    x: int
    y: int = 2
    def total(self): return self.x + self.y
make = lambda: P(1)
probe = lambda p: (p.total(), p._asdict(), p._replace(x=5).x, repr(p))""",
    "namedtuple": """
P = collections.namedtuple("Point", "x y")
make = lambda: P._make([1, 2])
probe = lambda p: (p.y, isinstance(p, P))""",
    "Enum": """
class P(enum.Enum):
    A = 1, "one"
    B = 2, "two"
    ALIAS = 1, "one"
    def __init__(self, number, word): self.word = word
    @property
    def loud(self): return self.word.upper()
    @classmethod
    def _missing_(cls, value): return cls.B
make = lambda: P.ALIAS
probe = lambda p: (p is P.A, p.loud, p.value, P(9).name, [m.name for m in P], repr(p))""",
    "Flag": """
class P(enum.IntFlag):
    R = enum.auto()
    W = enum.auto()
make = lambda: P.R | P.W
probe = lambda p: (int(p), P.R in p, repr(~P.R), str(p))""",
    "Enum with its own __new__": """
class P(str, enum.Enum):
    def __new__(cls, text, number):
        member = str.__new__(cls, text)
        member._value_ = number
        return member
    A = "a", 1
make = lambda: P(1)
probe = lambda p: (p + "!", p.value)""",
    "inheritance": """
T = typing.TypeVar("T")
class Base(abc.ABC, typing.Generic[T]):
    kinds = {}
    def __init_subclass__(cls, *, kind): Base.kinds[kind] = cls
    @abc.abstractmethod
    def area(self): return 1
    @staticmethod
    def default(): return P()
    def __eq__(self, other): return type(other) is type(self)
class P(Base[int], kind="p"):
    def area(self): return super().area() + 1
    @functools.cached_property
    def double(self): return self.area() * 2
Base.register(range)
make = lambda: P.default()
probe = lambda p: (
    p.double, list(Base.kinds), isinstance(range(1), Base), Base.__abstractmethods__
)""",
    "a method that uses a set of instances": """
@dataclasses.dataclass(frozen=True)
class P:
    x: int
    def known(self): return self in FEW, self in MANY
FEW, MANY = {P(1)}, {P(n) for n in range(2000)}
make = lambda: P(1)
probe = lambda p: p.known()""",
    "a metaclass and a TypedDict": """
class Meta(type):
    def __new__(meta, name, bases, body, tag):
        return super().__new__(meta, name, bases, {**body, "tag": tag})
    def hello(cls): return cls.tag
class Row(typing.TypedDict):
    a: int
class P(list, metaclass=Meta, tag="t"): pass
make = lambda: P([Row(a=1)])
probe = lambda p: type(p).hello()""",
}
if sys.version_info >= (3, 12):
    KINDS["type parameters"] = """
type Pair[T] = tuple[T, T]
@dataclasses.dataclass
class P[T]:
    x: Pair[T]
make = lambda: P[int]((1, 2))
probe = lambda p: p.x"""


@pytest.mark.parametrize("kind", KINDS)
def test_instances_come_back_as_the_notebooks_own_unchanged_class(run, cell, kind):
    main = cell(IMPORTS + KINDS[kind])
    before = dict(vars(main.P))
    made = run(main.make)
    assert type(made) is main.P and made == main.make()
    assert run(main.probe, main.make()) == main.probe(main.make())
    assert all(vars(main.P)[name] is value for name, value in before.items())
    assert run.warnings == []


STATEFUL = """
    K, seen = 2, []
    class P:
        calls = 0
        def f(self):
            seen.append(1)
            P.calls += 1
            return K, seen[-1], P.calls > 0
    f = lambda: (P().f(), seen[-1])
"""


def test_methods_see_the_globals_as_at_declaration_and_change_nothing(run, cell):
    main = cell(STATEFUL)
    before = capture(main.f, "f")
    main.K = 10
    assert [run(before), run(main.f), run(before)] == [((k, 1, 1), 1) for k in (2, 10, 2)]
    assert {"`seen`", "`P.calls`"} == {warning.split()[3].rstrip(",") for warning in run.warnings}
    assert (main.seen, main.P.calls) == ([], 0)
    assert run(lambda p: p.f(), main.P()) == (10, 1, 1)
    assert main.P().f() == (10, 1, 1) and main.seen == [1]


def test_threads_do_not_share_the_state_of_a_class(cell):
    main, captured = cell(STATEFUL), []
    for main.K in range(4):
        captured.append(capture(main.f, "f"))

    def task(k):
        with task_scope(f"job {k}", in_notebook=True):
            f = captured[k].load({blob.id: blob.data for blob in captured[k].blobs}.__getitem__)
            return {f()[0][0] for _ in range(5000)}

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(task, [0, 1, 2, 3] * 3)) == [{0}, {1}, {2}, {3}] * 3


def test_each_capture_of_a_task_class_keeps_its_own_globals(cell):
    main, loaded = cell("class Times:\n def __call__(self, x): return x * K"), []
    for main.K in (2, 3):
        closure = capture(main.Times, "f")
        assert closure.setup == ()
        loaded.append(closure.load({blob.id: blob.data for blob in closure.blobs}.__getitem__))
    assert [cls()(1) for cls in loaded] == [2, 3]


def test_classes_with_the_same_code_stay_apart(run, cell):
    main = cell("""
        def factory():
            class A: pass
            return A
        kinds = [factory(), factory(), *(type("B", (), {"k": k}) for k in (1, 2, [3], [4]))]
        f = lambda: (len(set(kinds)), [kind() for kind in kinds])
    """)
    count, instances = run(main.f)
    assert count == 6 and list(map(type, instances)) == main.kinds


def test_a_redefined_class_takes_effect(run, cell):
    for k in (1, 2):
        main = cell(f"class P:\n def f(self): return {k}\nf = lambda: (P().f(), P())")
        result, instance = run(main.f)
        assert result == k and type(instance) is main.P


def test_functions_and_classes_made_in_a_task_come_back(run, cell):
    main = cell("""
        import collections
        K = 10
        def f(x):
            Row = collections.namedtuple("Row", "a")
            return Row(x), lambda y: x + y + K
    """)
    row, function = run(main.f, 1)
    assert (row.a, function(2)) == (1, 13)
    assert run(lambda row, function: function(row.a), row, function) == 12


@pytest.mark.parametrize("defined_again", [False, True])
def test_a_new_process_loads_stored_instances(cell, defined_again):
    source = IMPORTS + KINDS["frozen dataclass"]
    tokens = set()
    data = pickling.dumps(cell(source).make(), tokens)
    blobs = {blob.id: blob.data for blob in definitions(tokens)}
    script = f"""{source if defined_again else ""}
import pickle, sys
from nbmapreduce.closures import install
blobs, data = pickle.load(sys.stdin.buffer)
install(blobs, blobs.__getitem__)
p = pickle.loads(data)
print(p.moved(), type(p) is globals().get("P"))"""
    output = subprocess.check_output(
        [sys.executable, "-c", script], input=pickle.dumps((blobs, data))
    )
    assert output.decode().strip() == f"P(x=3, tags=(), y=None) {defined_again}"


def test_exceptions_travel_whatever_their_init_takes(run, cell):
    main = cell("""
        class Bad(OSError):
            def __init__(self, row, why):
                super().__init__(2, f"{row}: {why}")
                self.row = row
        f = lambda: Bad(7, "no")
    """)
    for error in run(main.f), load_exception(dump_exception(main.f())):
        assert (type(error), str(error), error.row) == (main.Bad, "[Errno 2] 7: no", 7)
    assert dump_exception(ValueError(n for n in ())) is None
    assert load_exception(b"junk") is None


def test_dumps_each_gives_separate_pickles(cell):
    shared, main = ["x"], cell(IMPORTS + KINDS["frozen dataclass"])
    values = [
        shared,
        shared,
        main.P(1),
        bytes(200_000),
        main.P(2),
        {1, 2},
        list(map(str, range(9000))),
    ]
    assert list(map(pickling.loads, pickling.dumps_each(values))) == values


@pytest.mark.parametrize("dump", [pickling.dumps, pickling.dumps_each])
def test_a_record_that_cannot_be_pickled_is_named(dump):
    with pytest.raises(UsageError, match=r"record \('b', <generator.*cannot be pickled.*flat_map"):
        dump([("a", 1), ("b", (n for n in ()))])


def test_a_deleted_method_is_gone_on_workers(run, cell):
    main = cell("""
        class Base:
            def name(self): return "base"
        class Child(Base):
            def name(self): return "child"
        f = lambda: Child().name()
    """)
    assert run(main.f) == "child"
    del main.Child.name
    assert run(main.f) == "base"
