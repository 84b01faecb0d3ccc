"""Checkpoints of functions that use libraries as an analyst does: neither stale nor redone."""

import functools
import json
import multiprocessing
import os
import platform
import random
import sys
import textwrap
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.pool import ThreadPool
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import nbmapreduce as mr
from tests.api.keeping.test_staleness import by_duckdb, by_polars, first_value


@pytest.fixture
def tables(inline, tmp_path, monkeypatch):
    """A folder outside the working one, which a side file and a variable name."""
    for name in "working", "tables":
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "working")
    monkeypatch.setenv("TABLES", str(tmp_path / "tables"))
    Path("config.json").write_text(json.dumps({"tables": str(tmp_path / "tables")}))
    write(tmp_path / "tables/0.parquet", 1)
    return tmp_path / "tables"


def write(path, value):
    pq.write_table(pa.table({"x": [value]}), path)


def run(function):
    """The answer, and whether it was reused."""
    (answer,) = mr.from_items([0]).map(function).checkpoint("kept").collect()
    return answer, bool(mr.last_job().summary.reused)


def configured():
    return json.loads(Path("config.json").read_text())["tables"]


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize(
    "read",
    [
        lambda n: by_duckdb(f"{configured()}/0.parquet"),
        lambda n: by_duckdb(f"{configured()}/{n}.parquet"),
        lambda n: by_duckdb(os.environ["TABLES"] + "/*.parquet"),
        lambda n: by_polars(Path(os.environ["TABLES"], "*")),
    ],
)
def test_a_folder_from_a_side_file_or_a_variable_counts(tables, read, is_cached):
    read = functools.cache(read) if is_cached else read
    assert run(lambda n: read(n)) == (1, False)
    assert run(lambda n: read(n)) == (1, True)
    write(tables / "0.parquet", 22)
    assert run(lambda n: read(n)) == (22, False)


def test_a_pattern_counts_though_python_hears_of_one_of_its_files(tables):
    write(lookup := tables / "lookup.parquet", 100)
    pattern = f"{tables}/*.parquet"
    for value in 1, 22:
        write(tables / "0.parquet", value)
        assert run(lambda n: first_value(lookup) + by_duckdb(pattern)) == (100 + value, False)


@pytest.mark.parametrize(
    ("scan", "read"),
    [(pl.scan_parquet, pl.LazyFrame.collect), (ds.dataset, lambda lazy: lazy.to_table())],
)
@pytest.mark.parametrize("keep", [functools.partial, functools.cache])
def test_the_file_behind_a_captured_lazy_table_counts(tables, scan, read, keep):
    def reader():
        lazy = scan(str(tables / "0.parquet"))
        load = keep(lambda: pl.DataFrame(read(lazy)).item())
        return lambda n: load()

    assert [run(reader()), run(reader())] == [(1, False), (1, True)]
    write(tables / "0.parquet", 22)
    assert run(reader()) == (22, False)


@pytest.mark.parametrize(
    "read",
    [
        lambda n: first_value(f"{configured()}/{n}.parquet"),
        lambda n: by_polars(f"{configured()}/*.parquet"),
        lambda n: by_duckdb("../tables/*.parquet"),
    ],
)
def test_saving_the_result_in_the_working_folder_redoes_nothing(tables, read):
    for is_reused in False, True:
        assert run(read) == (1, is_reused)
        write("result.parquet", 5)


@pytest.mark.parametrize(
    "read",
    [
        lambda n: pd.read_csv("side.csv").size,
        lambda n: len(Path("side.csv").resolve().read_text().split()[1:]),
        lambda n: int(os.path.exists("side.csv") and Path("side.csv").is_file()),
    ],
)
def test_the_same_bytes_redo_nothing_where_no_time_was_seen(tables, read):
    for time, is_reused in (100, False), (200, True):
        Path("side.csv").write_text("x\n1\n")
        os.utime("side.csv", (time, time))
        assert run(read) == (1, is_reused)


def test_a_paths_status_shows_its_time(tables):
    for time in 100, 200:
        os.utime("config.json", (time, time))
        assert run(lambda n: Path("config.json").stat().st_mtime) == (time, False)


def test_a_process_pools_work_is_not_reused(tables, monkeypatch):
    """As joblib's does, it outlasts the job that starts it."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        monkeypatch.setattr(json, "pool", pool, raising=False)
        for text in "a", "bb", "ccc":
            Path("side").write_text(text)
            size = run(lambda n: json.pool.submit(os.path.getsize, "side").result())
            assert size == (len(text), False)


def in_threads(n):
    with ThreadPool(1) as pool:
        return pool.map(abs, [n])[0]


@pytest.mark.parametrize(
    "function",
    [
        in_threads,
        lambda n: platform._Processor.from_subprocess(),  # which runs uname
        lambda n: np.random.default_rng(n).random(),
        lambda n: np.random.seed(n) or np.random.random(),
        lambda n: random.seed(n) or random.random(),
    ],
)
def test_threads_a_librarys_own_command_and_a_functions_own_seed_redo_nothing(tables, function):
    assert [run(function), run(function)] == [(function(0), False), (function(0), True)]


def test_a_generator_without_a_seed_draws_from_the_steps(tables):
    assert len({run(lambda n: np.random.default_rng().random()) for _ in range(2)}) == 2


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_draw_in_a_librarys_import_redoes_nothing(tables, tmp_path, monkeypatch, is_cached):
    (installed := tmp_path / "site-packages").mkdir()
    (installed / "draws_at_import.py").write_text("import random\nEXAMPLE = random.random()")
    monkeypatch.syspath_prepend(installed)

    def load():
        with open("loads.log", "a") as log:
            return log.write("x") * bool(__import__("draws_at_import"))

    load = functools.cache(load) if is_cached else load
    try:
        assert [run(lambda n: load()) for _ in range(2)] == [(1, False), (1, True)]
        assert run(lambda n: -load()) == (-1, False)
        assert Path("loads.log").read_text() == ("x" if is_cached else "xx")
    finally:
        sys.modules.pop("draws_at_import", None)


def test_a_library_function_replaced_by_a_partial_is_refused(cluster, monkeypatch):
    monkeypatch.setattr(textwrap, "fill", functools.partial(textwrap.fill, width=1))
    with pytest.raises(mr.MapReduceError, match="fill was replaced"):
        mr.from_items(["ab"]).map(lambda text: textwrap.fill(text)).collect()


def test_a_replaced_library_function_counts(tables, monkeypatch):
    for value, is_reused in (1, False), (1, True), (22, False):
        monkeypatch.setattr(textwrap, "dedent", lambda text, value=value: value)
        assert run(lambda n: textwrap.dedent("")) == (value, is_reused)
