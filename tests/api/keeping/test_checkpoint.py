import dataclasses
import os
import random
from operator import add
from pathlib import Path

import pytest

import nbmapreduce as mr


@pytest.fixture
def name(request):
    """One for each test, since they share the cluster's store."""
    return "test" + str(abs(hash(request.node.name)))


def test_it_resumes_after_a_failure(inline, calls, name, capsys):
    def declare(bad):
        square = calls.counted(lambda n: n * n + 0 // (n != bad))
        return mr.from_items(range(80), 8).map(square)

    with pytest.raises(mr.JobError):
        declare(79).checkpoint(name).count()
    assert calls.take() == 80
    assert declare(79).checkpoint(name).skip_bad_records(1).count() == 79
    assert calls.take() == 10
    assert "Reused 7 of 8 partitions" in capsys.readouterr().err
    assert declare(79).skip_bad_records(5).checkpoint(name).count() == 79
    assert calls.take() == 0 and [each.record for each in mr.last_job().skipped] == [79]
    with pytest.raises(mr.JobError, match="ZeroDivisionError"):
        declare(79).checkpoint(name).count()
    assert calls.take() == 10


def test_keep_survives_an_edit_and_redo_does_not(executor, calls, name, capsys):
    def run(factor, **how):
        scaled = mr.from_items(range(4), 2).map(calls.counted(lambda n: n * factor))
        return scaled.checkpoint(name, **how).collect()

    assert run(2) == run(3, on_change="keep") == [0, 2, 4, 6] and calls.take() == 4
    assert "2 of them came from earlier code" in capsys.readouterr().err
    assert run(3) == run(3) == [0, 3, 6, 9] and calls.take() == 4
    assert "the code of map(call), or a value that it uses, has changed" in capsys.readouterr().err


def test_only_the_partitions_of_a_changed_file_run_again(executor, calls, name, tmp_path):
    folder = tmp_path / "in"
    folder.mkdir()

    def write(number, text):
        (folder / f"{number:02}.txt").write_text(f"{text}\n" * 3)

    def check(expected_calls):
        lines = mr.read_text(folder).map(calls.counted(str.upper)).checkpoint(name)
        assert lines.collect() == mr.read_text(folder).map(str.upper).collect()
        assert calls.take() == expected_calls

    for number in range(1, 21):
        write(number, f"file {number}")
    check(60)
    write(0, "a new and much longer first file" * 20)
    check(3)
    write(7, "FILE 7")
    check(3)
    write(8, "file 8")
    check(0)
    (folder / "03.txt").unlink()
    check(0)


def test_counters_are_those_of_a_fresh_run(executor, name):
    def counting(what):
        return lambda record: __import__("nbmapreduce").increment(what) or record

    for _ in range(2):
        pairs = mr.from_items(range(12), 3).map(counting("before")).map(lambda n: (n % 4, n))
        totals = pairs.reduce_by_key(add).map(counting("after")).checkpoint(name)
        assert totals.count() == 4
        assert mr.last_job().counters == {"before": 12, "after": 4}
    assert f"Reused 3 of 3 partitions of checkpoint {name!r}" in repr(mr.last_job())


def test_a_file_that_a_function_reads_counts(executor, calls, name, tmp_path, capsys):
    side = tmp_path / "side.txt"

    def run():
        memo = {}

        def suffixed(word):
            if not memo:
                memo["text"] = side.read_text()
            return word + memo["text"]

        return mr.from_items("ab").map(suffixed).map(calls.counted(str)).checkpoint(name).collect()

    for text, expected_calls in [("1", 2), ("1", 0), ("2", 2)]:
        side.write_text(text)
        assert run() == ["a" + text, "b" + text] and calls.take() == expected_calls
    assert "side.txt has changed" in capsys.readouterr().err


def test_a_file_that_a_compiled_library_reads_counts(inline, name, tmp_path):
    path = str(tmp_path / "side.bin")

    def read(_):
        import pyarrow

        return pyarrow.OSFile(path).read()

    for data in b"1", b"2":
        Path(path).write_bytes(data)
        assert mr.from_items([0]).map(read).checkpoint(name).collect() == [data]


def test_only_variables_that_are_read_count_and_no_secret_is_stored(inline, calls, monkeypatch):
    def run(key="captured-secret"):
        measure = calls.counted(lambda n: len(key + __import__("os").environ["API_KEY"]))
        return mr.from_items([0]).map(measure).checkpoint("secrets").collect()

    monkeypatch.setenv("API_KEY", "environment-secret")
    assert run() == [33] and calls.take() == 1
    monkeypatch.setenv("UNRELATED", "1")
    assert run() == [33] and calls.take() == 0
    monkeypatch.setenv("API_KEY", "environment-secret-2")
    assert run() == [35] and calls.take() == 1
    files = [path for path in Path(inline.store_path).rglob("*") if path.is_file()]
    assert files and not any(b"-secret" in path.read_bytes() for path in files)


def test_settings_count(inline, name):
    import decimal

    for digits in 3, 5:
        with decimal.localcontext(prec=digits):
            thirds = mr.from_items([decimal.Decimal(1)]).map(lambda n: str(n / 3))
            assert thirds.checkpoint(name).collect() == ["0." + "3" * digits]


def test_seeds_count_only_where_something_is_drawn(executor, calls, name):
    def run(seed):
        random.seed(seed)
        drawn = mr.from_items(range(4)).map(calls.counted(lambda n: random.random()))
        return drawn.checkpoint(name).collect()

    first = run(1)
    assert run(1) == first and calls.take() == 4
    assert run(2) != first


def test_a_partition_that_asks_its_number_runs_again_when_that_changes(inline, name, tmp_path):
    for file in "b", "a":
        (tmp_path / f"{file}.txt").write_text(file)
        lines = mr.read_text(tmp_path / "*.txt")
        numbered = lines.map(lambda line: (line, __import__("nbmapreduce").task().partition))
        found = numbered.checkpoint(name).collect()
    assert found == [("a", 0), ("b", 1)]


def test_records_keep_their_class(executor, name):
    @dataclasses.dataclass(frozen=True)
    class Point:
        x: int

    origin = {Point(0), Point(1)}
    for _ in range(2):
        points = mr.from_items(range(3)).map(lambda x: (Point(x), Point(x) in origin))
        assert points.checkpoint(name).collect() == [(Point(x), x < 2) for x in range(3)]
    assert mr.last_job().summary.reused


def test_a_later_checkpoint_follows_the_records_of_an_earlier(inline, calls):
    def run(first):
        start = mr.from_items(range(4), 2).map(first).checkpoint("first")
        return start.map(calls.counted(abs)).checkpoint("second").collect()

    assert run(lambda n: n + n) == run(lambda n: n * 2) == [0, 2, 4, 6] and calls.take() == 4
    assert run(lambda n: n) == [0, 1, 2, 3]


def test_superseded_chunks_are_freed_and_lost_ones_made_again(inline, calls):
    def run(offset):
        shifted = mr.from_items(range(4), 2).map(calls.counted(lambda n: n + offset))
        return shifted.checkpoint("shifted").sum()

    def chunks():
        return sorted(Path(inline.store_path).rglob("*.arrow"))

    assert [run(0), run(1), run(2)] == [6, 10, 14]
    assert len(chunks()) == 4 and mr.store().ls() == ["checkpoint:shifted"]
    for path in [path for path in chunks() if path.name == chunks()[0].name]:
        os.remove(path)
    calls.take()
    assert run(2) == 14 and calls.take() == 2
    mr.store().delete("checkpoint:shifted")
    assert chunks() == []


def test_misuse_is_refused(inline):
    numbers = mr.from_items(range(3))
    with pytest.raises(mr.UsageError, match="redo"):
        numbers.checkpoint("a", on_change="ignore")
    with pytest.raises(mr.UsageError, match="cannot name"):
        numbers.checkpoint("a/b")
    with pytest.raises(mr.UsageError, match="two checkpoints"):
        numbers.checkpoint("a").map(abs).checkpoint("a").count()
    with pytest.raises(mr.UsageError, match="is a checkpoint"):
        mr.load("checkpoint:a").count()
    numbers.save("checkpoint:mine")
    with pytest.raises(mr.UsageError, match="saved data"):
        numbers.checkpoint("mine").count()
