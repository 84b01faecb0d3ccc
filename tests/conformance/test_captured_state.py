"""Captured state may be a memo, and nothing more."""

import importlib
import re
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


MEMO = "memo = {}\ndef g(x): return memo.setdefault(x % 50, x % 50)\n"
SILENT = {
    "with random numbers": MEMO + "f = lambda x: (g(x), random.random() < 0.5)",
    "with the clock": MEMO + "f = lambda x: (g(x), time.time_ns())",
    "that edits its answer": MEMO + "def f(x):\n row = [g(x)]\n row.append(1)\n return row",
    "that is emptied when full": "memo = {}\ndef f(x):\n if len(memo) > 4: memo.clear()\n"
    " return [memo.setdefault(x % 50, x % 50)]",
    "that drops its oldest": "memo = collections.OrderedDict()\ndef f(x):\n"
    " memo[x] = memo.pop(x, x % 50)\n if len(memo) > 2: memo.popitem(last=False)\n"
    " return [memo[x]]",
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
