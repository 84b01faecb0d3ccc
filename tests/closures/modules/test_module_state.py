"""A task gets a local module as the notebook had it, whatever its process ran before."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

from nbmapreduce.closures import capture, check_state, install, task_scope
from nbmapreduce.core.errors import UsageError

SETTABLE = """
    import functools
    class Model:
        bias = 0
        def __init__(self, k): self.k = k
        def predict(self): return self.k + self.bias
    MODEL, HOOK, DATA = Model(1), None, [0]
    def twice(f):
        @functools.wraps(f)
        def wrapper(): return 2 * f()
        return wrapper
    def base(): return 1
    @twice
    def wrapped(): return 0
    @functools.cache
    def cached(): return DATA[0]
    def f(): return (HOOK or MODEL.predict)() * base() + wrapped() + int(DATA[-1])
"""


@pytest.mark.parametrize(
    "change",
    [
        "beside.MODEL = beside.Model(5)",
        "beside.MODEL.k = 5",
        "beside.Model.bias = 4",
        "beside.Model.predict = lambda self: 5",
        "class Own:\n def predict(self): return K\nK = 5\nbeside.MODEL = Own()",
        "K = [5]\nbeside.HOOK = lambda: K[0]",
        "beside.base = lambda: 5",
        "beside.base = functools.wraps(beside.base)(lambda old=beside.base: old() + 4)",
        "beside.base = beside.twice(beside.base); beside.MODEL.k = 2.5",
        "beside.wrapped = beside.base; beside.MODEL.k = 4",
        "import numpy; beside.DATA = numpy.full(300_000, 4)",
        "import pandas; beside.DATA = pandas.Series([4], index=[-1])",
    ],
)
def test_what_a_cell_sets_reaches_the_task(run, cell, write, change):
    write("beside.py", SETTABLE)
    main = cell("import beside, functools\nf = lambda: beside.f()")
    assert run(main.f) == 1
    cell(change)
    closure = capture(main.f, "f")
    assert [run(closure), run(closure), main.f()] == [5, 5, 5] and run.warnings == []


def test_values_are_fixed_at_capture_in_cached_functions_too(run, cell, write):
    write("beside.py", SETTABLE)
    main = cell("import beside\nf = lambda: beside.cached()")
    before = capture(main.f, "f")
    cell("beside.DATA = [7]")
    assert [run(before), run(main.f), run(before), main.f()] == [0, 7, 0, 7]


def test_what_is_one_object_in_the_notebook_is_one_in_a_task(run, cell, write):
    write("beside_base.py", "class Unset: pass\nUNSET, NAMES = Unset(), []")
    write(
        "beside.py",
        """
        import beside_base
        from beside_base import NAMES, UNSET
        from os import environ
        MISSING = object()
        NAMES.append("beside")
        def get(a=MISSING, b=UNSET): return a is MISSING, b is beside_base.UNSET, NAMES, MISSING
        """,
    )
    main = cell("""
        import beside, beside_base, os
        from beside import MISSING
        def f():
            a, b, names, missing = beside.get()
            same = names is beside_base.NAMES, missing is MISSING, beside.environ is os.environ
            return a, b, *same, names
    """)
    assert run(main.f) == (True, True, True, True, True, ["beside"])


def test_an_object_that_two_modules_hold_stays_one(run, cell, write):
    write("beside_base.py", "ALL = list(range(2000))\nclass Colour: pass\nColour.NONE = Colour()")
    write(
        "beside.py",
        """
        from beside_base import ALL, Colour
        RED = Colour()
        ALL.append(RED)
        def f(red, none=Colour.NONE): return ALL[-1] is RED is red, none is Colour.NONE
        """,
    )
    assert run(cell("import beside\nred = beside.RED\nf = lambda: beside.f(red)").f) == (True, True)


CONNECTED = """
    import sqlite3
    class Client:
        def __init__(self): self.conn, self.limit = sqlite3.connect(":memory:"), 1
    class Settings:
        def __init__(self): self.values = {"k": 1}
        def __getattr__(self, name): return self.values[name]
    conn, spare, client, settings = sqlite3.connect(":memory:"), None, Client(), Settings()
    def reconnect():
        global conn
        conn = sqlite3.connect(":memory:")
    def f():
        try:
            return (spare or conn).execute("select 1").fetchone()[0] * client.limit * settings.k
        except Exception:
            return None
    def unrelated(): return 2
"""


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(
    "change, name",
    [
        ("beside.spare = sqlite3.connect(':memory:')", "spare"),
        ("beside.conn = sqlite3.connect(':memory:')", "conn"),
        ("beside.reconnect()", "conn"),
        ("vars(beside).update(client=sqlite3.connect(':memory:'))", "client"),
    ],
)
def test_what_cannot_travel_is_refused_once_replaced(remote, cell, write, change, name):
    write("beside.py", CONNECTED)
    main = cell("import beside, sqlite3")
    assert remote(main.beside.f) == 1
    cell(change)
    with pytest.raises(remote.Error, match=f"`beside.{name}` is not what.*sqlite3.Connection"):
        remote(main.beside.f)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_the_parts_that_can_travel_do(remote, cell, write):
    write("beside.py", CONNECTED)
    main = cell("import beside\nbeside.client.limit = 2\nbeside.settings.values['k'] = 3")
    assert remote(main.beside.f) == 6 and remote.warnings == []


@pytest.mark.parametrize(
    "source, name",
    [
        ("S = []\ndef f():\n S.append(1)\n return len(S)", "S"),
        ("n = 0\ndef f():\n global n\n n += 1\n return n", "n"),
        ("def f():\n global n\n n = globals().get('n', 0) + 1\n return n", "n"),
        ("def f(s=[]):\n s.append(1)\n return len(s)", "s"),
        ("def f():\n f.n += 1\n return f.n\nf.n = 0", "f"),
        ("class C:\n n = 0\ndef f():\n C.n += 1\n return C.n", "C.n"),
        ("class C:\n n = 0\n def __call__(s):\n  s.n += 1\n  return s.n\nf = C()", "f"),
        ("def m(n):\n def g():\n  nonlocal n\n  n += 1\n  return n\n return g\nf = m(0)", "n"),
        ("S = [0] * 900_000\ndef f():\n S[5] += 1\n return S[5]", "S"),
    ],
)
def test_a_modules_counter_is_refused(run, cell, write, source, name):
    write("beside.py", source)
    main = cell("import beside\nf = lambda: beside.f()")
    with pytest.raises(run.Error, match=f"changed .*`(beside.)?{name}`"):
        run(main.f)
    assert main.f() == 1


def test_each_task_starts_a_modules_log_afresh(run, cell, write):
    write("beside.py", "S = []\ndef f():\n S.append(1)\ndef size(): return len(S)")
    main = cell("import beside")
    for _ in range(2):
        run(main.beside.f, job="a")
        assert ["changed `beside.S`" in warning for warning in run.warnings] == [True]
        assert run(main.beside.size, job="a") == main.beside.size() == 0


@pytest.mark.parametrize(
    "source",
    [
        "S = (n for n in range(1, 9))\ndef f(): return next(S)",
        "S = (n for n in range(1, 10**9))\ndef f(): return next(S)",
        "S = {'ids': (n for n in range(10**9))}\ndef f(): return next(S['ids'])",
        "import itertools\nS = itertools.count(1)\ndef f(): return next(S)",
        "import itertools\nS = itertools.cycle('abc')\ndef f(): return next(S)",
        "import pandas\nS = pandas.Series([0])\ndef f():\n S[0] += 1\n return S[0]",
    ],
)
def test_state_inside_other_objects_is_refused(run, cell, write, source):
    write("beside.py", source)
    closure = capture(cell("import beside").beside.f, "f")
    with pytest.raises(run.Error, match="changed `beside.S`"):
        run(closure)


def test_neither_a_failed_task_nor_a_late_import_leaves_state(run, cell, write):
    source = "S = []\ndef f(x):\n S.append(1)\n return 1 / x\ndef size(): return len(S)"
    write("beside.py", source)
    write("beside_late.py", source)
    main = cell(
        "import beside\ndef f(x):\n import beside_late as late\n"
        " return (late.size(), beside.size()) if x else (late.f(1), beside.f(x))"
    )
    with pytest.raises(run.Error, match="ZeroDivisionError"):
        run(main.f, 0)
    assert run(main.f, 1) == (0, 0)


@pytest.mark.parametrize("imported", [True, False])
def test_a_module_that_registers_itself_does_so_once(run, cell, write, imported):
    write("beside.py", f"ALL = []\nIMPORTED = {imported}")
    write("beside_plugin.py", "import beside\nbeside.ALL.append(1)")
    main = cell("import beside\ndef f():\n import beside_plugin\n return beside.ALL")
    if imported:
        main.f()
    assert run(cell("g = lambda: len(beside.ALL)").g) == imported
    assert [run(main.f), run(main.f), main.f()] == [[1]] * 3


CACHES = """
    import functools, os, sqlite3
    _model, _memo, _conn, ready = None, {}, None, False
    def load():
        with open(os.devnull): return os.urandom(8)
    def model():
        global _model
        if _model is None:
            _model = load()
        return _model
    def connection():
        global _conn, ready
        if not ready:
            _conn, ready = (sqlite3.connect(":memory:"), load()), True
        return _conn[1]
    def memo(key="a"):
        if key not in _memo:
            _memo[key] = load()
        return _memo[key]
    @functools.cache
    def cached(key="a"): return load()
    class Pipeline:
        def __init__(self): self.weights = None
        def __call__(self):
            if self.weights is None:
                self.weights = load()
            return self.weights
    pipeline = Pipeline()
"""


@pytest.mark.parametrize("name", ["model", "connection", "memo", "cached", "pipeline"])
def test_a_cache_is_filled_once_per_process(run, cell, write, name):
    write("beside.py", f"{CACHES}    VERSION = {name!r}")
    closure = capture(cell(f"import beside\nf = lambda: beside.{name}()").f, "f")
    assert len({run(closure) for _ in range(3)}) == 1
    assert run.warnings == []


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_worker_makes_its_own_of_what_the_notebook_loaded_and_cannot_send(remote, cell, write):
    write("beside.py", CACHES)
    main = cell("import beside")
    assert main.beside.connection() != remote(main.beside.connection)


def test_a_cache_that_tasks_change_is_state_after_all(run, cell, write):
    write("beside.py", "S = None\ndef get():\n global S\n if S is None: S = [0] * 2\n return S")
    closure = capture(
        cell("import beside\nf = lambda: beside.get().append(1) or len(beside.S)").f, "f"
    )
    with pytest.raises(run.Error, match="changed `beside.S`"):
        run(closure)


def test_a_class_follows_its_base_in_a_module(run, cell, write):
    write("beside.py", "K = 1\nclass Base:\n def k(self): return K")
    main = cell("import beside\nclass Row(beside.Base):\n def f(self): return self.k(), beside.K")
    for main.beside.K in (2, 3):
        assert run(lambda row: row.f(), main.Row()) == (main.beside.K,) * 2


def test_the_notebook_cannot_run_code_that_it_has_replaced(cell, write):
    write("beside.py", "def f(): return 1")
    main = cell("import beside, importlib")
    closure = capture(main.beside.f, "f")
    write("beside.py", "def f(): return 2")
    cell("importlib.reload(beside)")
    blobs = {blob.id: blob.data for blob in closure.setup}
    with pytest.raises(UsageError, match="Declare it again"), task_scope("job", True):
        install(blobs, blobs.__getitem__)


def test_threads_do_not_share_a_modules_state(cell, write):
    write("beside.py", "K, S = 0, []\ndef f():\n S.append(K)\n return S")
    main, captured, together = cell("import beside"), [], threading.Barrier(4)
    for main.beside.K in range(4):
        captured.append(capture(main.beside.f, "f"))

    def task(k):
        blobs = {blob.id: blob.data for blob in (*captured[k].blobs, *captured[k].setup)}
        together.wait(60)
        with task_scope(f"job {k}", in_notebook=True):
            install([blob.id for blob in captured[k].setup], blobs.__getitem__)
            f = captured[k].load(blobs.__getitem__)
            return [f() for _ in range(50_000)][0] == [k] * 50_000

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(task, [0, 1, 2, 3] * 2))


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_what_the_module_changed_and_cannot_send_is_the_workers_own(remote, cell, write):
    write(
        "beside.py",
        """
        import os, sqlite3
        class Client:
            def __init__(self): self.conn, self.id = sqlite3.connect(":memory:"), os.urandom(8)
        client, pool = Client(), {}
        def connect(path, timeout=1):
            if path not in pool: pool[path] = sqlite3.connect(path, timeout)
            return pool[path]
        def f(): return [c.execute("select 1").fetchone() for c in (client.conn, connect(""))]
        def unrelated(): return 2
        """,
    )
    main = cell("import beside\nexpected = beside.f()")
    assert remote(main.beside.f) == main.expected
    assert remote.warnings == []


def test_a_reload_empties_the_caches_of_tasks(run, cell, write):
    write("beside.py", CACHES)
    main = cell("import beside, importlib\nf = lambda: beside.cached()")
    before = run(main.f)
    cell("importlib.reload(beside)")
    assert before != run(main.f) == run(main.f)


def test_a_cache_follows_the_variables_of_another_module(run, cell, write):
    write("beside_base.py", "K = 1")
    write("beside.py", "import beside_base as b, functools\n@functools.cache\ndef f(x): return b.K")
    main = cell("import beside, beside_base\nf = lambda: beside.f(0)")
    assert [run(main.f) for main.beside_base.K in (1, 2)] == [1, 2]


def test_a_memo_may_drop_entries(run, cell, write):
    write(
        "beside.py",
        """
        M = {}
        def f(x):
            if len(M) > 1: M.pop(next(iter(M)))
            if x not in M: M[x] = [x] * 2
            return M[x]
        """,
    )
    f = cell("import beside").beside.f
    assert [(run(f, x), run.warnings) for x in range(5)] == [([x, x], []) for x in range(5)]


def test_what_a_cell_registers_for_single_dispatch_reaches_the_task(run, cell, write):
    write("beside.py", "import functools\n@functools.singledispatch\ndef show(x): return 'other'")
    main = cell("""
        import beside
        from beside import show
        @show.register
        def _(x: int): return WORD
        WORD, f = "int", lambda: [beside.show(1), show(1), show("a")]
    """)
    assert run(main.f) == main.f() == ["int", "int", "other"]


@pytest.mark.filterwarnings("error")
def test_a_dict_with_attributes_travels(run, cell, write):
    write(
        "beside.py",
        """
        import sys
        class Config(dict):
            def __getattr__(self, name):
                if name not in self: raise AttributeError(name)
                return self[name]
        config, PYTHON = Config(k=1), sys.version_info
        def f(): return config.k, PYTHON.major
        """,
    )
    assert run(cell("import beside\nbeside.config['k'] = 2").beside.f) == (2, 3)


@pytest.mark.parametrize("reloads", [False, True])
def test_cells_keep_their_values_beside_a_background_task(remote, cell, write, reloads):
    write("beside.py", "K, S = 1, []\ndef f(): return K, S")
    main = cell("import beside, importlib")
    closure, together = capture(main.beside.f, "f"), threading.Barrier(2)
    blobs = {blob.id: blob.data for blob in (*closure.blobs, *closure.setup)}

    def task():
        with task_scope("job", in_notebook=True) as scope:
            install([blob.id for blob in closure.setup], blobs.__getitem__)
            together.wait(60)
            together.wait(60)
            check_state(scope, [], nullcontext)

    with ThreadPoolExecutor(1) as pool:
        seen = pool.submit(task)
        together.wait(60)
        if reloads:
            write("beside.py", "K, S, NEW = 5, [2], 3\ndef f(): return K, S")
            cell("importlib.reload(beside)")
        else:
            cell("beside.K += 4; beside.S = [2]; beside.NEW = 3")
        meanwhile = capture(main.beside.f, "f")
        together.wait(60)
        with pytest.raises(UsageError, match="Wait for the job"):
            seen.result()
    assert main.beside.f() == remote(meanwhile) == (5, [2]) and main.beside.NEW == 3
