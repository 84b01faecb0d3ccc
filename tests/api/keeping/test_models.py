"""Cached loaders that outlast a job, and batches of the size and form that a model wants."""

import datetime
import functools
import os
import random
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nbmapreduce as mr


def through(loader):
    return mr.from_items(range(4), 2).map(lambda n: loader()[0]).collect()


@pytest.mark.parametrize("changed", ["value", "helper", "file", "unheard file", "variable"])
def test_a_loader_runs_again_when_its_result_may_differ(
    inline, calls, tmp_path, monkeypatch, changed
):
    side, unheard, count = tmp_path / "side", str(tmp_path / "unheard"), calls.counted(abs)

    def run(**now):
        side.write_text(now["file"]) if "file" in now else None
        (tmp_path / "unheard").write_text(now["unheard file"]) if "unheard file" in now else None
        monkeypatch.setenv("PART", now.get("variable", "0"))
        value, helper = now.get("value", "0"), eval(f"lambda: {now.get('helper', '0')!r}")

        @functools.cache
        def model():
            import pyarrow

            count(0)
            read = side.read_text() + pyarrow.OSFile(unheard).read().decode()
            return [int(value + helper() + read + os.environ["PART"]) > 0]

        return through(model)

    assert run(**{"file": "0", "unheard file": "0"}) == run() == [False] * 4
    assert calls.take() == 1
    assert run(**{changed: "11"}) == [True] * 4 and calls.take() == 1


def test_a_checkpoint_depends_on_what_an_earlier_job_loaded(inline, tmp_path):
    def run():
        @functools.cache
        def model():
            return [(tmp_path / "side").read_text()]

        through(model)
        return mr.from_items([0]).map(lambda n: model()[0]).checkpoint("loaded").collect()

    for text in "a", "bb":
        (tmp_path / "side").write_text(text)
        assert run() == [text]


def test_what_one_job_does_to_a_result_no_other_function_sees(inline, calls):
    count = calls.counted(abs)

    @functools.cache
    def model():
        return [count(0)]

    def edits(n):
        model()[0] = 5
        return n

    for _ in range(2):
        mr.from_items(range(4), 2).map(edits).count()
    assert calls.take() == 1
    assert through(model) == [0] * 4


def test_a_loader_that_sets_a_variable_does_so_in_each_job(inline):
    vocabulary = None

    @functools.cache
    def model():
        nonlocal vocabulary
        vocabulary = "loaded"

    for _ in range(2):
        assert mr.from_items([0]).map(lambda n: model() or vocabulary).collect() == ["loaded"]


@pytest.mark.parametrize("draw", [lambda: random.random(), lambda: uuid.uuid4()])
def test_a_cached_random_choice_is_still_refused(inline, draw):
    choice = functools.cache(lambda: [draw()])
    for _ in range(2):
        with pytest.raises(mr.JobError, match="answers depend"):
            through(choice)


def test_a_model_from_a_file_gets_each_batch_once(inline, tmp_path):
    (tmp_path / "weights").write_text("2")
    os.__dict__["_batches"] = batches = []

    @functools.cache
    def model():
        return [int((tmp_path / "weights").read_text())]

    def predict(numbers):
        os.__dict__["_batches"].append(len(numbers))
        return [model()[0] * n for n in numbers]

    try:
        assert mr.from_items(range(20), 2).map_batches(predict, 4, "list").sum() == 380
    finally:
        del os.__dict__["_batches"]
    assert batches == [4, 4, 2] * 2


def test_batches_have_the_size_that_was_asked_across_files(executor, tmp_path):
    for number in range(10):
        (tmp_path / f"{number}.txt").write_text("line\n" * 7)
    lines = mr.read_text(tmp_path / "*.txt").repartition(1)
    assert lines.map_batches(lambda b: [len(b)], batch_size=32).collect() == [32, 32, 6]


ROWS = [{"id": n, "text": "ab"[n], "x": [n + 0.5, 1.0]} for n in range(2)]


@pytest.mark.parametrize(
    "format, function, expected",
    [
        ("list", lambda rows: rows[::-1], ROWS[::-1]),
        ("list", lambda rows: [{"x": row["x"]} for row in rows], [{"x": r["x"]} for r in ROWS]),
        ("list", lambda rows: list(np.arange(2)), [0, 1]),
        ("arrow", lambda batch: batch.to_pylist(), ROWS),
        ("arrow", lambda batch: [batch, batch], ROWS * 2),
        ("numpy", lambda columns: columns, ROWS),
        ("numpy", lambda columns: columns["x"] @ np.ones(2), [1.5, 2.5]),
        ("numpy", lambda columns: columns["x"].astype("float32").T, [[0.5, 1.5], [1.0, 1.0]]),
        ("numpy", lambda columns: np.array(["a", "b"]), ["a", "b"]),
        ("pandas", lambda frame: frame.query("id > 0")[["text"]], [{"text": "b"}]),
        ("pandas", lambda frame: frame.text.str.upper(), ["A", "B"]),
    ],
)
def test_each_format_and_each_kind_of_result(inline, format, function, expected):
    found = mr.from_items(ROWS, 1).map_batches(function, format=format).collect()
    assert repr(found) == repr(expected)


def test_numpy_columns_lose_nothing(inline):
    rows = [{"big": 2**60 + 1, "ragged": [1], "v": np.ones(2)}, {"big": None, "ragged": [1, 2]}]
    rows[1]["v"] = np.zeros(2)
    seen = mr.from_items(rows, 1).map_batches(
        lambda c: [(list(c["big"]), list(c["ragged"]), c["v"].shape)], format="numpy"
    )
    assert seen.collect() == [([2**60 + 1, None], [[1], [1, 2]], (2, 2))]


@pytest.mark.parametrize(
    "values", [[2**63 + 1, 7], [2**60 + 1, 0.5], [[2**63 + 1], [-1]], [1e300, float("nan")]]
)
def test_numpy_columns_round_no_whole_number(inline, values):
    rows = mr.from_items([{"n": value} for value in values], 1)
    assert repr(rows.map_batches(lambda c: c["n"], format="numpy").collect()) == repr(values)


DAY = datetime.datetime(2020, 1, 2)


@pytest.mark.parametrize(
    "make, expected",
    [
        (lambda: pd.Series([DAY, None], dtype="M8[ns]"), [DAY, None]),
        (
            lambda: pd.Series([2**60 + 1, None], pd.Index([4, 5], name="i"), "Int64"),
            [2**60 + 1, None],
        ),
        (lambda: pd.Series(["a", None], dtype="category"), ["a", None]),
        (lambda: pd.Series([(1, 2), {3}]), [(1, 2), {3}]),
        (lambda: pd.Series([], dtype=object), []),
        (lambda: pl.Series([2**60 + 1, None]), [2**60 + 1, None]),
        (lambda: pl.Series(["a", None]), ["a", None]),
        (lambda: pl.Series([{3}], dtype=pl.Object), [{3}]),
        (lambda: np.array([DAY], "M8[ns]"), [DAY]),
        (lambda: np.array([10**9], "m8[ns]"), [datetime.timedelta(seconds=1)]),
        (lambda: np.ma.masked_equal([1, -9], -9), [1, None]),
        (lambda: {"v": np.ma.masked_equal([[1, -9]], -9)}, [{"v": [1, None]}]),
    ],
)
def test_an_array_or_series_keeps_its_times_and_gaps(inline, make, expected):
    assert mr.from_items([0]).map_batches(lambda _: make()).collect() == expected


@pytest.mark.parametrize("options", [{"batch_size": 0}, {"format": "torch"}])
def test_bad_options_are_refused(options):
    with pytest.raises(mr.UsageError, match=next(iter(options))):
        mr.from_items([1]).map_batches(abs, **options)
