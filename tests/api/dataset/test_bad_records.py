import ctypes
import os

import pytest

import nbmapreduce as mr


def test_a_failure_shows_the_line_and_the_record_but_no_framework(executor):
    def parse(text):
        return int(text) * 2

    with pytest.raises(mr.JobError) as failure:
        mr.from_items(["1", "x7"]).map(parse).collect()
    message = str(failure.value)
    assert "ValueError" in message and "return int(text) * 2" in message and "'x7'" in message
    assert "runtime" not in message
    assert isinstance(failure.value.__cause__, ValueError)


def test_a_later_step_still_knows_the_inputs_line(executor, tmp_path):
    (tmp_path / "n.txt").write_text("1 2\n\n3 4\n" * 500 + "5 x\n")
    numbers = mr.read_text(tmp_path / "n.txt").filter(bool).flat_map(str.split).map(int)
    with pytest.raises(mr.JobError, match=r"n\.txt, line 1,?501"):
        numbers.sum()


def test_skipped_records_are_kept_and_the_limit_is_for_the_whole_job(executor):
    numbers = mr.from_items(["1", "x", "3", "y"], 4).map(int)
    assert numbers.skip_bad_records(2).collect() == [1, 3]
    assert [skipped.record for skipped in mr.last_job().skipped] == ["x", "y"]
    with pytest.raises(mr.JobError, match="more than the 1 bad record"):
        numbers.skip_bad_records(1).collect()
    with pytest.raises(mr.JobError):
        numbers.collect()


def test_only_earlier_steps_are_covered(inline):
    with pytest.raises(mr.JobError, match="ZeroDivisionError"):
        mr.from_items([0]).map(abs).skip_bad_records(5).map(lambda x: 1 / x).collect()


def test_a_skipped_record_leaves_none_of_its_output(executor):
    def mapper(n):
        yield from [(n, 1)] * 300
        yield n, 1 // n

    def reducer(key, values):
        yield key, len(values) // (key - 2)

    job = mr.from_items(range(4), 1).map_reduce(mapper, reducer).skip_bad_records(2)
    assert dict(job.collect()) == {1: -301, 3: 301}


@pytest.mark.parametrize("crash", [lambda: os._exit(3), lambda: ctypes.string_at(0)])
def test_a_record_that_crashes_the_process_is_skipped(cluster, crash):
    numbers = mr.from_items(range(20), 2).map(lambda x: crash() if x == 13 else x)
    assert numbers.skip_bad_records(1).sum() == sum(range(20)) - 13
    assert [skipped.record for skipped in mr.last_job().skipped] == [13]


def test_a_cache_does_not_get_a_job_past_the_limit(executor):
    numbers = mr.from_items(["x", "1", "y", "2"], 2).map(int).skip_bad_records(1).cache()
    for _ in range(2):
        with pytest.raises(mr.JobError, match="more than the 1 bad record"):
            numbers.collect()
    assert numbers.first() == 1
    with pytest.raises(mr.JobError, match="more than the 1 bad record"):
        numbers.count()


@pytest.mark.parametrize("copies", [1, 300])
@pytest.mark.parametrize(
    ("step", "result"),
    [
        (lambda pairs: pairs.reduce_by_key(max), (1, "a")),
        (lambda pairs: pairs.group_by_key().map_values(min), (1, "a")),
        (lambda pairs: pairs.join(mr.from_items([(1, "b")])), (1, ("a", "b"))),
        (lambda pairs: mr.from_items([(1, "b")] * 2000).join(pairs), (1, ("b", "a"))),
        (lambda pairs: pairs.join(mr.from_items([(1, "b")]), partitions=2), (1, ("a", "b"))),
    ],
)
def test_a_step_by_key_skips_what_it_cannot_take(inline, step, result, copies):
    pairs = mr.from_items([7, ([2], "c"), *[(1, "a")] * copies], 1)
    assert step(pairs).skip_bad_records(2).distinct().collect() == [result]
    assert [skipped.record for skipped in mr.last_job().skipped] == [7, ([2], "c")]


def test_an_earlier_cache_still_saves_the_work_but_stays_strict(inline):
    strict = mr.from_items(["1", "x"]).map(int).cache()
    lenient = strict.map(abs).skip_bad_records(1)
    assert lenient.sum() == 1 and len(mr.last_job().skipped) == 1
    assert lenient.sum() == 1 and not mr.last_job().skipped
    with pytest.raises(mr.JobError):
        strict.sum()


@pytest.mark.parametrize("odd", [lambda x: 1 // 0, lambda x: (x, x, x), lambda x: [1, 0]])
def test_an_odd_record_on_the_way_to_a_shuffle_costs_only_itself(inline, odd):
    def pair(x):
        mr.increment("calls")
        return odd(x) if x == 77 else (1, x)

    with mr.options(compile=False):
        groups = mr.from_items(range(300), 1).map(pair).group_by_key().skip_bad_records(1)
        assert groups.map_values(sum).collect() == [(1, sum(range(300)) - 77)]
    assert mr.last_job().counters == {"calls": 300}
