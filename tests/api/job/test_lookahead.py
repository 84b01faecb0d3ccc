"""`take` and iteration give what plain Python would, whatever was computed ahead."""

import os
import time

import pytest

import nbmapreduce as mr


def failing_late(folder, fail):
    """It fails on 3, and on 2 it waits until that has happened."""

    def function(n):
        if n == 2:
            deadline = time.monotonic() + 30
            while not (folder / "reached").exists() and time.monotonic() < deadline:
                time.sleep(0.01)
            time.sleep(0.2)
        if n == 3:
            (folder / "reached").touch()
            fail()
        return n

    return function


@pytest.mark.parametrize("cached", [False, True])
def test_take_ignores_a_failure_further_on(cluster, tmp_path, cached):
    numbers = mr.from_items([0, 2, 3, 3], 4).map(failing_late(tmp_path, lambda: 1 / 0))
    numbers = numbers.cache() if cached else numbers
    assert numbers.filter(bool).first() == 2
    assert (tmp_path / "reached").exists()
    assert mr.last_job().state == "succeeded"


def test_iteration_fails_only_when_it_gets_there(cluster, tmp_path):
    stream = iter(mr.from_items([2, 3], 2).map(failing_late(tmp_path, lambda: 1 / 0)))
    assert next(stream) == 2
    with pytest.raises(mr.JobError, match="on the record 3"):
        next(stream)


def test_a_crash_further_on_is_no_failure(tmp_path):
    with mr.start(workers=2, slots=1):
        numbers = mr.from_items([2, 3], 2).map(failing_late(tmp_path, lambda: os._exit(1)))
        assert next(iter(numbers)) == 2


def test_records_skipped_further_on_count_only_when_reached(executor):
    inverses = mr.from_items([1, 0, 2, 0, 4], 5).map(lambda x: 1 / x).skip_bad_records(1)
    assert inverses.take(2) == [1, 0.5]
    stream = iter(inverses)
    assert [next(stream), next(stream)] == [1, 0.5]
    with pytest.raises(mr.JobError, match="more than the 1 bad record"):
        next(stream)


def test_a_failure_before_a_shuffle_is_raised_at_once(executor):
    pairs = mr.from_items([1, 0], 2).map(lambda x: (x, 1 / x))
    with pytest.raises(mr.JobError, match="ZeroDivisionError"):
        pairs.group_by_key().first()
    assert [attempt.outcome for attempt in mr.last_job().attempts].count("failed") == 1


def test_take_reads_no_further_into_its_last_partition_than_it_must(executor):
    inverses = mr.from_items([1, 2, 4, 0], 2).map(lambda x: 1 / x)
    assert inverses.take(3) == [1, 0.5, 0.25]
    with pytest.raises(mr.JobError, match="on the record 0"):
        inverses.take(4)


def test_the_limit_on_skips_holds_when_take_tries_a_partition_again(inline):
    lenient = mr.from_items(["x", "1", "2", "y", "4", "0"], 2).map(int).skip_bad_records(1)
    with pytest.raises(mr.JobError, match="more than the 1 bad record"):
        lenient.map(lambda x: 1 / x).take(3)


@pytest.mark.parametrize("compiled", [False, True])
def test_take_stops_just_short_of_a_bad_record(inline, compiled):
    def several(n):
        yield from range(n)
        raise ValueError("no more")

    late = mr.from_items(range(9000), 1).filter(lambda x: x > 5000).map(lambda x: 6 // (x - 5004))
    with mr.options(compile=compiled):
        assert late.take(3) == [-2, -3, -6]
        with pytest.raises(mr.JobError, match="on the record 5004"):
            late.take(4)
        for count in (2, 100):
            assert mr.from_items([count]).flat_map(several).take(count) == list(range(count))


@pytest.mark.parametrize("n", [0, 1, 10, 11, 30, 50])
def test_collecting_a_limit_gives_the_first_records(inline, n):
    first, expected = mr.from_items(range(40), 4).map(str).limit(n), [*map(str, range(40))][:n]
    assert first.collect() == expected == list(first)
    assert first.cache().collect() == expected
    assert first.limit(5).collect() == expected[:5]


def test_collecting_a_limit_leaves_later_partitions_alone(inline):
    inverses = mr.from_items([1, 2, 4, 0], 2).map(lambda n: 4 // n)
    assert inverses.limit(2).collect() == [4, 2]
    with pytest.raises(mr.JobError, match="ZeroDivisionError"):
        inverses.limit(4).collect()
    assert inverses.skip_bad_records(1).limit(3).collect() == [4, 2, 1]
    assert inverses.limit(3).skip_bad_records(1).collect() == [4, 2, 1]
