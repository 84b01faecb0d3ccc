"""Captured state may be a memo, and nothing more."""

import contextlib
import importlib
import re
import sqlite3
import sys
import textwrap
import uuid
import warnings

import pytest

import nbmapreduce as mr

N = 6_000
PRELUDE = """
import collections, functools, itertools, operator, random, sqlite3, time
def note(what):
    with open(CALLS, "a") as file:
        print(what, file=file)
    return what
"""


@pytest.fixture
def define(tmp_path, monkeypatch):
    """Runs source as a cell, or imports it as a local module, and returns its variables."""
    monkeypatch.syspath_prepend(tmp_path)
    name = f"beside_{uuid.uuid4().hex}"

    def run(source, place="cell"):
        source = f"CALLS = {str(tmp_path / 'calls')!r}{PRELUDE}{textwrap.dedent(source)}"
        if place == "cell":
            exec(compile(source, f"<{name}>", "exec"), variables := {"__name__": "__main__"})
            return variables
        (tmp_path / f"{name}.py").write_text(source)
        importlib.invalidate_caches()
        return vars(importlib.import_module(name))

    yield run
    sys.modules.pop(name, None)


@pytest.fixture
def calls(tmp_path):
    return lambda: (tmp_path / "calls").read_text().split()


def numbers(partitions=4):
    return mr.from_items(range(N), partitions=partitions)


MEMO = "memo = {}\ndef g(x): return memo.setdefault(x % 50, x % 50)\n"
DROPS_REPEATS = "seen = set()\ndef f(x):\n new = x % 9 not in seen\n seen.add(x % 9)\n return new"
COUNTS = "n = 0\ndef f(x):\n global n\n n += 1\n return "
STOCK = (
    "import pandas\nstock = pandas.Series([{}])\ndef f(x):\n stock[0] -= 1\n return stock[0] >= 0"
)
REFUSED = {
    "a seen set": (DROPS_REPEATS, "seen"),
    "a counter": (COUNTS + "n", "n"),
    "a Series that counts down": (STOCK.format(100), "stock"),
    "a Series that runs out in no one task": (STOCK.format(2000), "stock"),
    "a limit that no one task reaches": (COUNTS + "n <= 2000", "n"),
    "every 2,000th record": (COUNTS + "n % 2000 == 0", "n"),
    "a list that fills up": ("got = []\nf = lambda x: got.append(x) or len(got) < 2000", "got"),
    "a seen set for some records only": (
        "seen = set()\nf = lambda x: x % 300 == 299 and x % 7 not in seen and not seen.add(x % 7)",
        "seen",
    ),
    "a seen set beside random numbers": (
        DROPS_REPEATS + " and random.random() < 2",
        "seen",
    ),
    "a flag for the first record": (
        "first = True\ndef f(x):\n global first\n was, first = first, False\n return was",
        "first",
    ),
    "the record before": ("last = [0]\nf = lambda x: (last.pop(), last.append(x))", "last"),
    "ids in order of arrival": ("ids = {}\nf = lambda x: ids.setdefault(x % 50, len(ids))", "ids"),
    "ids from a defaultdict": (
        "ids = collections.defaultdict(lambda: len(ids))\nf = lambda x: ids[x % 50]",
        "ids",
    ),
    "a generator of rare events": (
        "rng = random.Random(1)\nf = lambda x: rng.random() < 1e-3",
        "rng",
    ),
}


@pytest.mark.parametrize("name", REFUSED)
def test_state_that_answers_depend_on_is_refused(executor, define, name):
    source, variable = REFUSED[name]
    with pytest.raises(mr.MapReduceError, match=f"changed `{variable}`, and its answers depend"):
        numbers().map(define(source)["f"]).collect()


FIRST = "first = {}\nf = lambda x: first.setdefault(x % 100, x % 7)"
IDS = "n = 0\n@functools.lru_cache(SIZE)\ndef f(x):\n global n\n n += 1\n return n"
CONNECTS = "\ndb = None\ndef f(x, g=f):\n global db\n db = db or sqlite3.connect('')\n return g(x)"
ORDERED = {
    "a difference": "p = None\ndef f(x):\n global p\n d = x - (p or x)\n p = x\n return d",
    "a first value per key": FIRST,
    "a first value, beside a loader": FIRST + "\nf = lambda x, g=f: once() and g(x)\n"
    "once = functools.cache(lambda: note('load'))",
    "a first value, beside a connection": FIRST + CONNECTS,
    "a seen set, beside a connection": DROPS_REPEATS + CONNECTS,
    "a seen set, beside a write": DROPS_REPEATS + " and note(1)",
    "a position in a list": "v = []\ndef f(x):\n if x % 60 not in v: v.append(x % 60)\n"
    " return v.index(x % 60)",
    "ids from a cache": IDS.replace("SIZE", "None"),
    "ids from a bounded cache": IDS.replace("SIZE", "9000"),
    "a running minimum": "low = 9999\ndef f(x):\n global low\n low = min(low, x)\n return low",
    "a capped set": "s = set()\ndef f(x):\n if len(s) < 1000: s.add(x)\n return x in s",
    "a random choice per key": "c = {}\nf = lambda x: c.setdefault(x % 99, random.random())",
    "a cached random choice": "arm = functools.cache(lambda u: random.random())\n"
    "f = lambda x: arm(x % 50)",
    "a new id per key": "import uuid\nc = {}\nf = lambda x: c.setdefault(x % 99, uuid.uuid4())",
    "a set that a cache returns": "seen = functools.cache(lambda: set())\n"
    "f = lambda x: x % 9 not in seen() and not seen().add(x % 9)",
    "a large budget": "n = 0\ndef f(x):\n global n\n n += 10 * x\n return n < 10**8",
    "a heading on rare records": "h = 0\ndef f(x):\n global h\n"
    " if x % 1500 == 1400: h = x\n return h",
    "a dict of rare records": "d = {}\ndef f(x):\n if x % 1500 != 1400: return 0\n"
    " new = x not in d\n d[x] = 1\n return new",
    "a large array": "import numpy\na = numpy.zeros(500_000)\ndef f(x):\n"
    " if 1500 <= x < 3000: a[0] += 1\n return a[0]",
}


@pytest.mark.parametrize("place", ["cell", "module"])
@pytest.mark.parametrize("name", ORDERED)
@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_state_that_remembers_the_order_of_records_is_refused(inline, define, name, place):
    with pytest.raises(mr.MapReduceError, match="and its answers depend on that"):
        numbers().map(define(ORDERED[name], place)["f"]).collect()


OUTPUTS = {
    "a dict": "out = {}\ndef f(x): out[x] = x * x",
    "a set": "out = set()\ndef f(x): out.add(x)",
    "the latest": "out = None\ndef f(x):\n global out\n out = [x]",
    "a flag for a rare record": "out = False\ndef f(x):\n global out\n if x == 2900: out = True",
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_results_left_in_a_variable_are_warned_of(inline, define, name):
    with pytest.warns(mr.MapReduceWarning, match="changed `out`"):
        assert numbers().map(define(OUTPUTS[name])["f"]).count() == N


@pytest.mark.parametrize("reader", ["x - 1 in out", "x - 1 in out and not time.sleep(0)"])
def test_a_variable_cannot_carry_values_from_one_step_to_the_next(inline, define, reader):
    cell = define(f"out = set()\nf = lambda x: out.add(x) or x\ng = lambda x: {reader}")
    with pytest.raises(mr.MapReduceError, match="One step changes `out` and another reads it"):
        numbers().map(cell["f"]).filter(cell["g"]).count()


def test_two_steps_may_write_to_one_log(inline, define):
    cell = define(
        "out = []\nf = lambda x: out.append(x) or x\ng = lambda x: x < 0 and out.append(x)"
    )
    with pytest.warns(mr.MapReduceWarning, match="changed `out`"):
        assert numbers().map(cell["f"]).map(cell["g"]).count() == N


def test_a_workers_main_module_does_not_pass_for_the_notebook(processes, define):
    cell = define("import sys\nf = lambda x: getattr(sys.modules['__main__'], 'rule', 0)")
    with pytest.raises(mr.MapReduceError, match="looks up `__main__.rule`"):
        numbers().map(cell["f"]).sum()


WRITERS = {
    "a lazy connection": """
        db = None
        def f(x):
            global db
            if db is None:
                db = sqlite3.connect(CALLS + ".db", timeout=20, check_same_thread=False)
            with db: db.execute("create table if not exists t(x)")
            with db: db.execute("insert into t values(?)", [x])
        """,
    "a lazy file": "out = functools.cache(lambda: open(CALLS, 'a'))\n"
    "f = lambda x: print(x, file=out(), flush=True)",
    "a memo": MEMO + "f = lambda x: note(x) and g(x)",
}


@pytest.mark.filterwarnings("error::nbmapreduce.MapReduceWarning", "ignore::ResourceWarning")
@pytest.mark.parametrize("name", WRITERS)
def test_a_replay_repeats_no_write(executor, define, calls, name):
    cell = define(WRITERS[name])
    mr.from_items(range(20), partitions=2).map(cell["f"]).count()
    if "db" in cell:
        with contextlib.closing(sqlite3.connect(cell["CALLS"] + ".db")) as db:
            written = [x for (x,) in db.execute("select x from t")]
    else:
        written = list(map(int, calls()))
    assert sorted(written) == list(range(20))


def test_a_modules_state_is_refused_as_a_cells_is(executor, define):
    module = define(DROPS_REPEATS, "module")
    with pytest.raises(mr.MapReduceError, match=r"\.seen`.*use distinct\(\)"):
        numbers().filter(module["f"]).count()
    assert module["seen"] == set()


USES = {
    "flat_map": "d.flat_map(lambda x: (y for y in [x] if f(x)))",
    "map_partitions": "d.map_partitions(lambda xs: (x for x in xs if f(x)))",
    "a partition's total": "d.map_partitions(lambda xs: [sum(map(f, xs))])",
    "map_batches": "d.map_batches(lambda b: {'new': [f(b.num_rows)]})",
    "a sort key": "d.sort(key=lambda x: f(x))",
    "a merge": "d.map(lambda x: (x % 9, x)).reduce_by_key(lambda a, b: a + b + f(b))",
    "a reducer": "d.map_reduce(lambda x: [(x % 90, x)], lambda k, vs: [(k, f(k))])",
    "a partitioner": "d.map_reduce(lambda x: [(x % 90, 1)], lambda k, vs: [(k, 1)], "
    "partitioner=lambda k, n: int(f(k)), partitions=2)",
    "a task class": "d.map(type('Task', (), {'__call__': lambda self, x: f(x)}))",
}


@pytest.mark.parametrize("use", USES)
def test_every_kind_of_function_is_covered(inline, define, use):
    cell = define(DROPS_REPEATS)
    cell["d"] = numbers().map(lambda x: {"x": x}) if use == "map_batches" else numbers()
    with mr.options(check_merges=False), pytest.raises(mr.MapReduceError, match="changed `seen`"):
        eval(USES[use], cell).collect()


LOADERS = """
    class Model:
        def __init__(self): self.connection = note("load") and sqlite3.connect("")
    _model, _memo = None, {}
    def model():
        global _model
        if _model is None:
            _model = Model()
        return _model
    @functools.cache
    def cached():
        return Model()
    def f(x):
        if x % 50 not in _memo:
            _memo[x % 50] = (x % 50) ** 2
        return model() and cached() and _memo[x % 50]
"""


@pytest.mark.filterwarnings("error::nbmapreduce.MapReduceWarning", "ignore::ResourceWarning")
@pytest.mark.parametrize("place", ["cell", "module"])
def test_memos_and_loaders_are_silent_and_kept(executor, define, calls, place):
    squares = numbers(24).map(define(LOADERS, place)["f"])
    assert squares.collect() == [(x % 50) ** 2 for x in range(N)]
    workers = {attempt.worker for attempt in mr.last_job().attempts}
    assert 2 <= len(calls()) <= 2 * 2 * len(workers)  # two loaders, and up to two slots each


SILENT = {
    "with random numbers": MEMO + "f = lambda x: (g(x), random.random() < 0.5)",
    "with the clock": MEMO + "f = lambda x: (g(x), time.time_ns())",
    "that edits its answer": MEMO + "def f(x):\n row = [g(x)]\n row.append(1)\n return row",
    "that is emptied when full": "memo = {}\ndef f(x):\n if len(memo) > 4: memo.clear()\n"
    " return [memo.setdefault(x % 50, x % 50)]",
    "that drops its oldest": "memo = collections.OrderedDict()\ndef f(x):\n"
    " memo[x] = memo.pop(x, x % 50)\n if len(memo) > 2: memo.popitem(last=False)\n"
    " return [memo[x]]",
    "with a coarse clock": MEMO + "f = lambda x: (g(x), time.time_ns() // 10**6)",
    "with the system's coin": MEMO + "f = lambda x: (g(x), random.SystemRandom().random() < 0.5)",
    "of sums that round": "h = {0: 0.0}\ndef f(x):\n n = x % 3000\n if n not in h:\n"
    "  h[n] = h[n - 1] + 1 / n if n - 1 in h else sum(1 / i for i in range(n, 0, -1))\n"
    " return x % 50, h[n]",
    "in a cache": "f = functools.cache(lambda x: [x % 50])",
    "in a small cache": "g = functools.lru_cache(8)(lambda x: [x])\nf = lambda x: g(x % 50)",
    "of what has been checked": "ok = set()\ndef f(x):\n if x % 50 not in ok: ok.add(x % 50)\n"
    " return [x % 50]",
    "of the latest record": "k = v = None\ndef f(x):\n global k, v\n"
    " if k != x: k, v = x, [x % 50]\n return v",
    "behind a flag": "t, ready = [], False\ndef f(x):\n global ready\n"
    " if not ready: t.extend(range(50)); ready = True\n return [t[x % 50], len(t)]",
    "that is a defaultdict": "t = collections.defaultdict(int)\nf = lambda x: [x % 50 + t[x]]",
    "that is filled in bulk": "table = {}\ndef f(x):\n if x % 2 not in table:\n"
    "  table.update({n: n for n in range(x % 2, 50, 2)})\n return [table[x % 50]]",
}


@pytest.mark.filterwarnings("error::nbmapreduce.MapReduceWarning")
@pytest.mark.parametrize("memo", SILENT)
def test_a_memo_is_not_taken_for_state(inline, define, memo):
    answers = numbers().map(define(SILENT[memo])["f"]).collect()
    assert [answer[0] for answer in answers] == [x % 50 for x in range(N)]


def test_a_log_is_warned_of_and_second_calls_are_unobserved(executor, define):
    cell = define(
        "import nbmapreduce as mr\nlog = []\nf = lambda x: log.append(mr.increment('calls')) or x"
    )
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert numbers().map(cell["f"]).sum() == sum(range(N))
    assert [bool(re.search("`log`.*mr.increment", str(w.message))) for w in caught] == [True]
    assert mr.last_job().counters["calls"] == N and cell["log"] == []


def test_a_log_beside_the_clock_is_not_refused(inline, define):
    cell = define("log = []\nf = lambda x: (log.append(x), time.perf_counter_ns())")
    with pytest.warns(mr.MapReduceWarning, match="changed `log`"):
        assert numbers().map(cell["f"]).count() == N


def test_a_log_of_rare_records_is_warned_of(inline, define):
    cell = define("bad = []\nf = lambda x: x == 5900 and bad.append(x) or 1")
    with pytest.warns(mr.MapReduceWarning, match="changed `bad`"):
        assert numbers().map(cell["f"]).sum() == N


def test_without_a_change_each_record_has_one_call(inline, define, calls):
    cell = define(
        "import pandas\nT, S = {1: [2]}, pandas.Series([3])\nf = lambda x: note(T[1][0] + S[0])"
    )
    assert mr.from_items(range(200), partitions=4).map(cell["f"]).sum() == 5 * len(calls()) == 1000


@pytest.mark.parametrize(
    "lookup", ["globals().get('rule', 0)", "eval('rule + x - x')", "'rule' in globals() and 7"]
)
def test_a_name_in_text_is_captured(executor, define, lookup):
    assert numbers().map(define(f"rule = 7\nf = lambda x: {lookup}")["f"]).sum() == 7 * N


@pytest.mark.parametrize("lookup", ["globals().get(name, 0)", "eval(name)", "dict(globals())"])
def test_another_name_of_the_notebooks_is_refused(inline, define, lookup):
    source = (
        f"rule, name = 7, 'rule'\ndef f(x):\n try: return {lookup}\n except Exception: return 0"
    )
    with pytest.raises(mr.MapReduceError, match="looks up (`rule`|all of globals)"):
        numbers().map(define(source)["f"]).collect()


def test_a_name_that_the_notebook_lacks_gives_the_default(inline, define):
    assert numbers().map(define("f = lambda x: globals().get('rule', 2)")["f"]).sum() == 2 * N


@pytest.mark.parametrize("named", [True, False])
def test_a_module_imported_by_name_has_the_notebooks_values(executor, define, named):
    module = define("LIMIT = 1", "module")
    module["LIMIT"], name = 5, repr(module["__name__"])
    call = f"importlib.import_module({name if named else 'name'})"
    source = f"import importlib\nname = {name}\nf = lambda x: {call}.LIMIT"
    assert numbers().map(define(source)["f"]).sum() == 5 * N


LOADS_LATE = """
import time
scale = None
def f(x):
    global scale
    if x >= {first} and scale is None:
        scale = 7
    return x
g = lambda x: x * (scale or 1) if x >= {first} else x
uncompiled = lambda x: time.sleep(0) or g(x)
"""


@pytest.mark.parametrize("reader", ["g", "uncompiled"])
def test_a_step_may_not_rely_on_another_to_load_a_cells_variable(inline, define, reader):
    cell = define(LOADS_LATE.format(first=0))
    with pytest.raises(mr.MapReduceError, match="One step changes `scale` and another reads it"):
        numbers().map(cell["f"]).map(cell[reader]).sum()


@pytest.mark.filterwarnings("ignore:A function changed")
def test_a_compiled_step_sees_what_a_module_loads_in_the_middle_of_a_task(inline, define):
    module = define(LOADS_LATE.format(first=500_000), "module")
    found = mr.from_items(range(600_000), 1).map(module["f"]).map(module["g"]).sum()
    assert found == sum(range(500_000)) + 7 * sum(range(500_000, 600_000))


def test_two_steps_may_use_one_memo_that_only_the_first_adds_to(inline, define):
    cell = define("""
        squares = {0: 0, 1: 1}
        def square(x):
            if x not in squares:
                squares[x] = x * x
            return squares[x]
        of_parity = lambda x: square(x % 2)
    """)
    assert numbers().map(cell["square"]).map(cell["of_parity"]).sum() == N // 2
