"""The stopwatch's clock is replaced, so that only `spend` takes time."""

import threading
from operator import add

import pytest

import nbmapreduce as mr
from nbmapreduce.runtime.reporting import stopwatch
from nbmapreduce.runtime.steps import loop_timer

clock = threading.local()


def spend(seconds):
    import tests.api.job.test_profile as module

    module.clock.now = now() + seconds


def now():
    import tests.api.job.test_profile as module

    return getattr(module.clock, "now", 0.0)


@pytest.fixture
def profile(inline, monkeypatch):
    for module in (stopwatch, loop_timer):
        monkeypatch.setattr(module, "perf_counter", now)
    return lambda: {row.name: row for row in mr.last_job().profile()}


def test_each_step_of_one_loop_gets_its_own_time_and_records(profile):
    def twice(n):
        for _ in range(2):
            spend(1)
            yield n

    def small(n):
        spend(2)
        return n < 100

    def pair(n):
        spend(30)
        return n % 3, n

    numbers = mr.from_items(range(300), 2).flat_map(twice).filter(small).map(pair)
    assert numbers.group_by_key().count() == 3
    rows = profile()
    assert [(name, row.seconds, row.records, row.tier) for name, row in rows.items()][:3] == [
        ("map(pair)", 6000, 200, "fused"),
        ("filter(small)", 1200, 600, "fused"),
        ("flat_map(twice)", 600, 300, "fused"),
    ]
    assert sum(row.seconds for row in rows.values()) == 7800
    moved = ("read", "shuffle: write", "shuffle: read and group")
    assert [rows[name].records for name in moved] == [300, 200, 200]


def test_quick_calls_are_sampled_and_a_first_call_that_imports_does_not_mislead(
    profile, monkeypatch
):
    timers = []
    monkeypatch.setattr(loop_timer.LoopTimer, "_spend", noting(loop_timer.LoopTimer._spend, timers))

    def loads(n):
        spend(0.01 if n == 0 else 1e-6)
        return n

    def works(n):
        spend(3e-6)

    mr.from_items(range(20_000), 1).map(loads).map(works).count()
    assert profile()["map(loads)"].seconds == pytest.approx(0.03, rel=0.01)
    assert profile()["map(works)"].seconds == pytest.approx(0.06, rel=0.01)
    assert 0 < len(timers) < 4000


def noting(function, calls):
    return lambda *arguments, **options: (calls.append(1), function(*arguments, **options))[1]


def test_a_partition_function_a_class_and_a_combiner_are_not_charged_for_each_other(profile):
    class Model:
        def __init__(self):
            spend(100)

        def __call__(self, n):
            spend(1)
            return 0, n

    def whole(records):
        spend(7)
        yield from records

    def merge(a, b):
        spend(0.25)
        return a + b

    with mr.options(check_merges=False):
        mr.from_items(range(5), 1).map(Model).map_partitions(whole).reduce_by_key(merge).collect()
    spent = {name: row.seconds for name, row in profile().items() if row.seconds}
    assert spent == {
        "map(Model)": 105,
        "map_partitions(whole)": 7,
        "combine: reduce_by_key(merge)": 1,
    }


def test_a_slow_step_is_shown_with_the_line_that_kept_it_from_compiling(profile):
    def parse(line):
        words = line.split()
        if words:
            with open(__file__):
                spend(1)
        return len(words)

    mr.from_items(["a <b>"] * 3).map(parse).sum()
    row = profile()["map(parse)"]
    assert row.line == f"Line {parse.__code__.co_firstlineno + 3}: with open(__file__):"
    job = mr.last_job()
    for shown in (job.profile().text(), job.profile().html(), job._repr_mimebundle_()["text/html"]):
        assert row.line in shown and "runs as written" in shown


@pytest.mark.parametrize("lines, tier", [(20_000, "kernels"), (5, "fused")])
def test_the_tier_is_the_one_that_ran_on_the_workers(cluster, lines, tier):
    words = mr.from_items(["a b c"] * lines, 2).flat_map(lambda line: line.split())
    words.map(lambda w: w.upper()).map(lambda w: (w, 1)).reduce_by_key(add).collect()
    job = mr.last_job()
    rows = {row.name: row for row in job.profile()}
    assert (rows["map(<lambda>) #2"].tier, rows["map(<lambda>) #2"].records) == (tier, 3 * lines)
    assert bool(rows["map(<lambda>)"].reason) == (tier == "fused")
    assert (rows["read"].tier, rows["combine: reduce_by_key(add)"].records) == (None, 3 * lines)
    assert all(each.seconds > 0 for each in (*job.stages, *job.attempts))
