import contextlib
import gc
import itertools
import math
import os
import random
import sys
import time
import tracemalloc

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import nbmapreduce as mr
from nbmapreduce.api.dataset import actions
from nbmapreduce.core.gc_pause import collector_paused


@pytest.mark.parametrize("size", [10, 4000])
def test_extremes_and_totals_are_pythons(executor, size):
    rng = random.Random(size)
    rows = [(rng.randrange(5), n) for n in range(size)]
    data = mr.from_items(rows, 3).cache()

    def first(row):
        return row[0]

    assert (data.min(first), data.max(first)) == (min(rows, key=first), max(rows, key=first))
    assert data.top(4, first) == sorted(rows, key=first, reverse=True)[:4]
    assert data.top(2) == sorted(rows, reverse=True)[:2]
    assert (data.values().sum(), data.values().mean()) == (sum(range(size)), (size - 1) / 2)


@pytest.mark.parametrize("partitions", [1, 2, 3])
def test_nan_wins_only_where_it_would_in_python(inline, partitions):
    assert mr.from_items([1.0, math.nan, 2.0], partitions).max() == 2.0
    assert math.isnan(mr.from_items([math.nan, 1.0, 2.0], partitions).max())


def test_take_stops_early_even_in_an_endless_partition(executor):
    endless = mr.from_items(range(100), 50).flat_map(lambda start: itertools.count(start))
    assert endless.take(3) == [0, 1, 2]
    assert len(mr.last_job().attempts) == 1
    assert mr.from_items(range(1000), 1).map(lambda x: 1 / (x - 500)).first() == -0.002


def test_iteration_computes_only_a_little_ahead(executor):
    stream = iter(mr.from_items(range(100), 100).map(lambda x: -x))
    assert [next(stream), next(stream)] == [0, -1]
    assert len(mr.last_job().attempts) < 10
    assert sum(stream) == -4949


def test_sort_spreads_a_skewed_key_and_stays_stable(executor):
    rows = [(0 if n % 10 else n, n) for n in range(4000)]
    ordered = mr.from_items(rows, 4).sort(lambda row: row[0], reverse=True, partitions=4)
    assert ordered.collect() == sorted(rows, key=lambda row: row[0], reverse=True)
    assert max(mr.last_job().stages[-2].part_records) < 1200


def test_sort_refuses_what_python_cannot_compare(inline):
    with pytest.raises(mr.JobError, match="'<' not supported"):
        mr.from_items([1, None, 2]).sort().collect()


def test_a_small_side_is_broadcast(executor):
    joined = mr.from_items(range(1000)).key_by(lambda x: x % 3).join(mr.from_items([(1, "one")]))
    assert "broadcast" in joined.explain()
    assert joined.collect() == [(1, (x, "one")) for x in range(1, 1000, 3)]
    assert not any(stage.part_records for stage in mr.last_job().stages)


def test_map_batches_takes_and_gives_arrow(executor):
    rows = mr.from_items([{"x": n} for n in range(5)], 2)
    doubled = rows.map_batches(lambda batch: pa.table({"y": pc.add(batch["x"], batch["x"])}))
    assert doubled.collect() == [{"y": 2 * n} for n in range(5)]


def test_map_partitions_cannot_hide_an_earlier_failure(inline):
    def forgiving(records):
        try:
            yield from records
        except Exception:
            return

    with pytest.raises(mr.JobError, match="ZeroDivisionError"):
        mr.from_items(range(3)).map(lambda x: 1 / x).map_partitions(forgiving).collect()


def test_random_streams_differ_and_a_sample_repeats(cluster):
    def draw(_):
        import numpy as np

        values = random.random(), np.random.random()
        random.seed(0)
        np.random.seed(0)
        return values

    draws = mr.from_items(range(8), 8).map(draw).collect()
    assert len({value for pair in draws for value in pair}) == 16
    sample = mr.from_items(range(10_000)).sample(0.1, seed=3)
    chosen = sample.collect()
    with mr.inline():
        assert sample.collect() == chosen
    assert 900 < len(chosen) < 1100


def test_items_are_fixed_when_declared_and_repr_computes_nothing(inline):
    items = [[1]]
    data = mr.from_items(items)
    items[0].append(2)
    assert data.collect() == [[1]]
    job = mr.last_job()
    assert "map(len)" in repr(mr.read_text("no such file").map(len))
    assert mr.last_job() is job


def test_submit_fills_the_cache_in_the_background(executor, tmp_path):
    gate = str(tmp_path / "open")

    def waits(x):
        while not os.path.exists(gate):
            time.sleep(0.01)
        mr.increment("calls")
        return x

    job = mr.from_items(range(4), 2).map(waits).submit()
    assert not job.done()
    open(gate, "w").close()
    assert job.result().collect() == [0, 1, 2, 3]
    assert (job.counters, mr.last_job().counters) == ({"calls": 4}, {})


def test_cancel_and_timeout(executor):
    slow = mr.from_items(range(10_000), 1000).map(lambda x: time.sleep(0.01))
    job = slow.submit()
    job.cancel()
    with pytest.raises(mr.JobCancelled):
        job.result()
    with mr.options(timeout=0.2), pytest.raises(mr.JobError, match="timeout of 0.2"):
        slow.count()
    assert mr.from_items(range(10)).sum() == 45


def test_a_collect_that_would_not_fit_is_refused_early(executor, monkeypatch):
    monkeypatch.setattr(actions, "result_room", lambda: 5 << 20)
    large = mr.from_items(range(400), 400).map(lambda n: os.urandom(1 << 20))
    with pytest.raises(mr.JobError, match="would take over.*write_parquet"):
        large.collect()
    assert len(mr.last_job().attempts) < 200


def test_take_leaves_alone_the_partitions_that_it_is_unlikely_to_need(executor):
    assert mr.from_items([1, 2, 0, 0]).map(lambda x: 1 / x).take(2) == [1, 0.5]
    assert len(mr.last_job().attempts) == 2


def test_map_batches_takes_no_row_for_a_dict_of_columns(inline):
    with pytest.raises(mr.JobError, match="a list of records"):
        mr.from_items([{"a": "xy"}]).map_batches(lambda batch: batch.to_pylist()[0]).collect()


def test_map_batches_adds_no_column_for_a_filtered_frames_index(inline):
    rows = mr.from_items([{"a": a} for a in (1, 5, 6, 2, 9)], 1)
    large = rows.map_batches(lambda batch: batch.to_pandas().query("a > 3"))
    assert large.collect() == [{"a": 5}, {"a": 6}, {"a": 9}]


@pytest.mark.parametrize(
    ("items", "message"), [(range(10**20), "too many"), (pa.table({"a": [1]}), "from_arrow")]
)
def test_from_items_explains_what_it_cannot_take(items, message):
    with pytest.raises(mr.MapReduceError, match=message):
        mr.from_items(items)


def test_indexing_and_dict_say_what_to_write(inline):
    pairs = mr.from_items([("a", 1)])
    for slip in (lambda: pairs[0], lambda: dict(pairs)):
        with pytest.raises(mr.MapReduceError, match="to_dict"):
            slip()
    assert pairs.to_pandas().shape == (1, 2)
    assert mr.last_job().name == "to_pandas"


def test_a_source_gives_each_notice_once(inline, tmp_path, capsys):
    (tmp_path / "rain.csv").write_text("Rain by day\nday,mm\n1,2\n2,5\n3,0\n")
    rain = mr.read_csv(tmp_path / "rain.csv")
    assert rain.count() == rain.map(len).count() == 3
    rain.explain()
    assert "".join(capsys.readouterr()).count("title line") == 1


def test_the_master_hears_of_a_job_that_failed_in_the_notebook(cluster):
    with pytest.raises(mr.MapReduceError, match="empty"):
        mr.from_items([]).max()
    mr.from_items([1]).count()
    assert [job["state"] for job in cluster.relation("job") if job["name"] == "max"][-1] == "failed"


def test_a_counting_stage_reports_the_records_that_it_counted(inline):
    assert mr.from_items(range(100)).filter(lambda x: x < 7).count() == 7
    assert [(s.records_in, s.records_out) for s in mr.last_job().stages] == [(100, 7)]


def test_a_deleted_working_folder_is_named(inline, tmp_path, monkeypatch):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    for action in (mr.from_items([1]).count, lambda: mr.read_text("a.txt")):
        with pytest.raises(mr.UsageError, match="working folder has been deleted"):
            action()


@pytest.mark.parametrize("partitions", [None, 5])
def test_a_join_of_keys_that_cannot_match_says_so(executor, partitions, capsys):
    def notice(left, right):
        sides = (mr.from_items([(key, 0) for key in keys]) for keys in (left, right))
        next(sides).join(next(sides), partitions=partitions).count()
        return "".join(capsys.readouterr())

    told = notice([7], ["7"])
    assert told.count("No key matched") == 1
    assert "number, such as 7; the right ones str, such as '7'" in told
    assert "(number, str)" in notice([(1, "a")], [("1", "a"), None])
    assert not notice([7], [8.0]) + notice([7, "a"], ["7", "a"]) + notice([], ["7"])


@pytest.mark.parametrize("fails", [False, True])
def test_a_finished_job_lets_go_of_what_it_captured(inline, fails):
    def run(table):
        job = mr.from_items(range(4)).map(lambda n: (n, len(table) // (n + 1 - 3 * fails)))
        with contextlib.suppress(mr.JobError):
            job.reduce_by_key(max).collect()
        assert mr.last_job().state == ("failed" if fails else "succeeded")

    run(b"")
    tracemalloc.start()
    try:
        with collector_paused():  # it counts objects, not bytes, so it may not come for long
            run(bytes(8_000_000))
            if fails:  # the last job keeps its traceback, for the debugger
                mr.from_items([1]).count()
                gc.collect()
            else:  # a large value waits for a next step, which finds that nothing else holds it
                mr.from_items([1]).map(lambda n: n)
            assert tracemalloc.get_traced_memory()[0] < 4_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("collecting", [False, True])
def test_collect_leaves_the_garbage_collector_as_it_was(executor, collecting):
    lists = mr.from_items(range(20_000), 40).map(lambda n: [n])
    with contextlib.nullcontext() if collecting else collector_paused():
        assert lists.collect() == [[n] for n in range(20_000)]
        assert gc.isenabled() == collecting


def test_reduce_shows_its_result_without_a_key(inline):
    assert mr.from_items(range(7), 2).reduce(max) == 6
    assert mr.last_job().stages[-1].samples["result"] == ["6"]


def test_to_pandas_without_pandas_runs_nothing(inline, monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(mr.UsageError, match="pip install pandas"):
        mr.from_items([0]).map(lambda n: 1 / n).to_pandas()
