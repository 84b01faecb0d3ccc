import doctest
import functools
import io
import operator
import pickle
import sqlite3
import subprocess
import sys
import threading
from collections import Counter, defaultdict

import numpy as np
import pytest

from nbmapreduce.closures import capture, task_scope
from nbmapreduce.core.errors import UsageError

PROGRAMS = {
    "helpers and modules": (
        "import math\nK = 3\ndef helper(x): return math.isqrt(x) * K\nf = lambda: helper(9)",
        9,
    ),
    "mutual recursion": (
        "def even(n): return n == 0 or odd(n - 1)\n"
        "def odd(n): return n != 0 and even(n - 1)\nf = lambda: even(10)",
        True,
    ),
    "a shared rebound global": (
        "n = 0\ndef bump():\n global n\n n += 1\n"
        "def f():\n global n\n n = 0\n bump(); bump()\n return n",
        2,
    ),
    "a shared cell": (
        "def make():\n n = 0\n def bump():\n  nonlocal n\n  n = 1\n return bump, lambda: n\n"
        "bump, read = make()\nf = lambda: (bump(), read())[1]",
        1,
    ),
    "a global in a nested class body": ("K = 4\ndef f():\n class A: k = K\n return A.k", 4),
    "a submodule": (
        "import xml.dom.minidom\n"
        "f = lambda: xml.dom.minidom.parseString('<a/>').firstChild.tagName",
        "a",
    ),
    "a cached recursive function": (
        "import functools\n@functools.cache\n"
        "def fib(n): return n if n < 2 else fib(n-1) + fib(n-2)\n"
        "f = lambda: fib(80)",
        23416728348467685,
    ),
    "a library's wrapper": (
        "import contextlib\n@contextlib.contextmanager\ndef c(): yield 5\n"
        "def f():\n with c() as v: return v",
        5,
    ),
    "singledispatch": (
        "import functools\n@functools.singledispatch\ndef g(x): return 'any'\n"
        "@g.register\ndef _(x: int): return 'int'\nf = lambda: (g(1), g(''))",
        ("int", "any"),
    ),
    "defaults and attributes": (
        "def g(a=[1], *, b: int | None = 2): return a[0] + b + g.c\ng.c = 3\nf = lambda: g()",
        6,
    ),
    "an import made by C code": (
        "import datetime\nf = lambda: datetime.datetime.strptime('2020', '%Y').year",
        2020,
    ),
    "a sentinel inside a large table": (
        "NONE = object()\ntable = [NONE, *range(400_000)]\nf = lambda: table[0] is NONE",
        True,
    ),
    "lambdas inside data": (
        "K = 2\nops = {'a': [lambda x: x * K], 'b': list(range(9000))}\nf = lambda: ops['a'][0](4)",
        8,
    ),
    "a lock, a regex and stderr": (
        "import re, threading\nfrom sys import stderr\n"
        "lock, word = threading.Lock(), re.compile('a+')\n"
        "def f():\n with lock: return word.findall('aa b a'), stderr.write('')",
        (["aa", "a"], 0),
    ),
    "a module that has no file": (
        "import types\nm = types.ModuleType('m')\nm.k = 7\nm.unused = (x for x in ())\n"
        "f = lambda: m.k",
        7,
    ),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_function_gives_plain_pythons_answer(run, cell, name):
    source, expected = PROGRAMS[name]
    assert run(cell(source).f) == expected


def triple(x):
    return x * 3


def test_functions_of_test_modules_exec_and_libraries(run):
    made = {}
    exec("K = 2\ndef f(x): return x * K", made)
    assert run(triple, 2) == 6
    assert run(made["f"], 2) == 4
    assert run(operator.add, 1, 2) == 3
    assert run(functools.partial(triple, 5)) == 15
    assert run(str.upper, "a") == "A"
    assert run({"a": 1}.get, "a") == 1
    assert run(operator.itemgetter(1), "ab") == "b"
    assert run(np.sqrt, 4) == 2


def test_functions_of_doctests(remote):
    text = ">>> K = 5\n>>> def f(x): return x * K\n>>> run(f, 2)\n10\n"
    test = doctest.DocTestParser().get_doctest(text, {"run": remote, "__name__": "os"}, "t", "", 0)
    assert doctest.DocTestRunner().run(test) == (0, 3)


def test_values_are_fixed_at_capture(run, cell):
    main = cell("K = [2]\nf = lambda x: x * K[0]")
    before = capture(main.f, "f")
    main.K[0] = 10
    assert (run(before, 1), run(main.f, 1)) == (2, 10)


def test_a_traceback_has_the_source_line(run, cell):
    main = cell("secret = 'hunter2'\n\ndef f(x):\n    return 1 / x  # the line\n")
    with pytest.raises(run.Error, match=r"line 4, in f\n\s+return 1 / x  # the line"):
        run(main.f, 0)
    assert b"hunter2" not in capture(main.f, "f").blobs[0].data


@pytest.mark.parametrize(
    "change", ["seen.append(1)", "globals()['seen'] = [seen]", "seen += [1]", "seen[:0] = [2]"]
)
def test_a_log_is_private_and_warned_of(run, cell, change):
    main = cell(f"seen = []\ndef f():\n global seen\n {change}\n return 1")
    closure = capture(main.f, "f")
    for _ in range(2):
        assert run(closure, job="same") == 1 and main.seen == []
        assert ["`seen`" in each and "counters" in each for each in run.warnings] == [True]


def test_reading_is_not_a_change(run, cell):
    main = cell("""
        import random, networkx, numpy, collections
        uniform, graph, array = random.uniform, networkx.path_graph(3), numpy.arange(9)[::2]
        words = collections.Counter("abc")
        f = lambda: (uniform(0, 1), list(graph.edges), array.sum(), words["z"])
    """)
    run(main.f)
    assert run.warnings == []


def test_a_large_value_is_one_blob_that_a_job_loads_once():
    table = {str(i): i for i in range(150_000)}
    first, second = capture(lambda: table, "f"), capture(lambda key: table[key], "g")
    assert [len(blob.data) > 1 << 20 for blob in first.blobs] == [False, True]
    assert first.blobs[1] == second.blobs[1]
    assert len(pickle.dumps(first)) < 200

    def task(job):
        with task_scope(job, in_notebook=True):
            return first.load({blob.id: blob.data for blob in first.blobs}.__getitem__)()

    assert task("a") == table and task("a") is not table
    assert task("a") is task("a") is not task("b")


@pytest.mark.parametrize(
    "value, change",
    [
        (lambda: dict.fromkeys(range(400_000), 0), lambda t: t.update({7: t[7] + 1}) or t[7]),
        (lambda: defaultdict(int, dict.fromkeys(range(400_000), 0)), lambda t: t[len(t)] + len(t)),
        (lambda: np.zeros(200_000), lambda t: t.put(7, t[7] + 1) or t[7]),
    ],
)
def test_counting_in_a_large_value_fails(run, value, change):
    table = value()
    with pytest.raises(run.Error, match="changed `table`"):
        run(lambda: change(table))


def test_each_load_of_a_value_is_a_copy():
    closure = capture(Counter(a=1), "zero")
    fetch = {blob.id: blob.data for blob in closure.blobs}.__getitem__
    closure.load(fetch).update("aa")
    assert closure.load(fetch) == Counter(a=1)


def test_a_file_handle_is_refused_and_keeps_its_bytes(tmp_path):
    with open(tmp_path / "log", "w") as log:
        log.write("kept")
    with pytest.raises(UsageError, match="the mapper.*`log`, which is a file handle"):
        capture(lambda x: log.write(x), "the mapper")
    assert (tmp_path / "log").read_text() == "kept"


def test_a_refusal_names_the_path_to_the_culprit(cell):
    main = cell("""
        class Config: pass
        class Frame: _refuse_capture = "Use join."
        cfg, other, numbers = Config(), Frame(), (n for n in ())
        def helper(): return cfg
    """)
    main.cfg.conn = connection = sqlite3.connect(":memory:")
    main.pool = {"main": [1, connection]}
    for source, message in [
        ("helper()", r"`cfg\.conn`, which is a sqlite3.Connection. Create it inside"),
        ("pool", r"`pool\['main'\]\[1\]`"),
        ("other", "`other`, which is a Frame. Use join."),
        ("numbers", "`numbers`, which is a generator. Make a list"),
    ]:
        with pytest.raises(UsageError, match=message):
            capture(cell(f"f = lambda: {source}").f, "f")
    connection.close()


def test_capture_leaves_other_threads_prints_alone(monkeypatch):
    monkeypatch.setattr(sys, "stdout", output := io.StringIO())
    printer = threading.Thread(target=lambda: [print("x") for _ in range(20_000)])
    printer.start()
    while printer.is_alive():
        capture(lambda: triple(1), "f")
    assert output.getvalue().count("x") == 20_000


def test_functions_imported_from_random_do_not_repeat_one_stream(run, cell):
    main = cell("""
        from random import random, uniform
        from numpy.random import rand
        draws = [random, rand]
        f = lambda: (random(), uniform(0, 1), rand(), draws[0](), draws[1]())
    """)
    closure = capture(main.f, "f")
    assert len({*run(closure), *run(closure)}) == 10


def test_a_large_defaultdict_with_a_lambda_is_one_blob(run, cell):
    main = cell("""
        from collections import defaultdict
        table = defaultdict(lambda: defaultdict(lambda: 7))
        for n in range(300_000): table[n % 100][n] = n
        f = lambda: (table[5][105], table.default_factory()["absent"])
    """)
    closure = capture(main.f, "f")
    assert [len(blob.data) > 1 << 20 for blob in closure.blobs] == [False, True]
    assert run(closure) == (105, 7)


@pytest.mark.parametrize(
    "made, message",
    [
        ("random.Random(1).random", "would draw the same numbers"),
        ("numpy.random.default_rng(1).random", "would draw the same numbers"),
        ("[1, 2].pop", "changed `step`"),
    ],
)
def test_state_behind_a_bound_method_is_refused(run, cell, made, message):
    with pytest.raises(run.Error, match=message):
        run(cell(f"import numpy, random\nstep = {made}\nf = lambda: step()").f)


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("def f(x, step=1, seen=[]): seen.append(x)", "seen"),
        ("def f(x, *, seen={}): seen[len(seen)] = x", "seen"),
        ("import functools; f = functools.partial(lambda to, x: to.append(x), [])", "its list"),
        ("class Last:\n    n = 0\n    def __call__(self, x): self.n += x\nf = Last()", "its Last"),
    ],
)
def test_changing_what_a_callable_holds_gives_a_warning(run, cell, source, name):
    run(cell(source).f, 1)
    assert len(run.warnings) == 1 and f"changed `{name}`" in run.warnings[0]


def test_reading_what_a_callable_holds_gives_no_warning(run, cell):
    main = cell("""
        class Scale:
            def __init__(self): self.by = [2]
            def __call__(self, x, plus=[1]): return x * self.by[0] + plus[0]
    """)
    assert run(main.Scale(), 3) == 7 and run.warnings == []


def test_a_plain_lambda_needs_no_dill_and_loading_needs_no_pickler():
    script = """
import sys
from nbmapreduce import closures
assert "nbmapreduce.closures.capturing.pickler" not in sys.modules
K = {"a": [1, (2.5, None)]}
closure = closures.capture(lambda x: (x % 10, K, sys.maxsize), "f")
assert closure.load(lambda _: closure.blobs[0].data)(13) == (3, K, sys.maxsize)
assert "dill" not in sys.modules
K = property(lambda self: 1), slice(2)
closure = closures.capture(lambda: K[1], "f")
assert closure.load(lambda _: closure.blobs[0].data)() == slice(2)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
