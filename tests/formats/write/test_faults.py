"""Values that print in short, damaged bits, a full disk and an interrupt."""

import ast
import dataclasses
import errno
import json
import os
import re
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nbmapreduce as mr
from nbmapreduce.formats.write.local import LocalPlace

pytestmark = pytest.mark.usefixtures("inline")
VECTOR = np.arange(1536) / 7
FULL = Path("/dev/full")


@dataclasses.dataclass
class Holder:
    held: object


@pytest.mark.parametrize("array", [VECTOR, VECTOR.reshape(3, -1)])
def test_an_array_is_written_whole(tmp_path, array):
    mr.from_items([0, array, ("k", array)], 1).write_text(tmp_path / "a.txt")
    lines = (tmp_path / "a.txt").read_text().splitlines()[1:]
    assert [ast.literal_eval(line.removeprefix("k\t")) for line in lines] == [array.tolist()] * 2
    mr.from_items([{"v": array}]).write_csv(tmp_path / "a.csv")
    assert json.loads(pd.read_csv(tmp_path / "a.csv")["v"][0]) == array.tolist()


@pytest.mark.parametrize("kind", ["text", "csv"])
def test_an_array_deep_in_a_record_is_written_whole(tmp_path, kind):
    (part,) = getattr(mr.from_items([{"v": Holder([VECTOR])}], 1), f"write_{kind}")(tmp_path / "o")
    with open(part) as file:
        numbers = re.findall(r"\d+\.\d*(?:e[+-]\d+)?", file.read())
    assert list(map(float, numbers)) == VECTOR.tolist()


@pytest.mark.parametrize("kind", ["text", "csv"])
@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, lambda c: Holder(pd.Series(c["n"]))])
def test_a_table_as_a_record_is_refused(tmp_path, kind, make):
    with pytest.raises(mr.MapReduceError, match="only a preview"):
        getattr(mr.from_items([make({"n": range(100)})]), f"write_{kind}")(tmp_path / "out")


def test_the_advice_for_a_table_as_a_record(tmp_path):
    frames = mr.from_items([pd.DataFrame({"n": range(100)})])
    frames.flat_map(lambda frame: frame.to_dict("records")).write_csv(tmp_path / "a.csv")
    assert pd.read_csv(tmp_path / "a.csv")["n"].tolist() == list(range(100))


@pytest.mark.parametrize(("kind", "name"), [("parquet", "a.parquet"), ("jsonl", "a.jsonl.zst")])
def test_a_flipped_bit_is_refused(tmp_path, kind, name):
    numbers = np.random.default_rng(1).random(2000).tolist()
    getattr(mr.from_items(numbers, 1), f"write_{kind}")(path := tmp_path / name)
    data = path.read_bytes()
    for place in range(100, 15_000, 1500):
        path.write_bytes(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])
        with pytest.raises(mr.MapReduceError, match=name):
            getattr(mr, f"read_{kind}")(path).collect()


@pytest.mark.skipif(not FULL.exists(), reason="needs a device that is always full")
@pytest.mark.parametrize(
    ("kind", "name"),
    [("text", "out"), ("csv", "a.csv.gz"), ("parquet", "out"), ("excel", "a.xlsx")],
)
def test_a_full_disk_is_named(tmp_path, monkeypatch, kind, name):
    monkeypatch.setattr(LocalPlace, "open", lambda _, name, mode: FULL.open(mode))
    with pytest.raises(mr.MapReduceError, match=f"disk that holds .*{name} is full") as error:
        getattr(mr.from_items(range(20_000), 1), f"write_{kind}")(tmp_path / name)
    assert "scratch" not in str(error.value).replace(str(tmp_path), "")
    assert os.listdir(tmp_path) == []


def test_another_full_disk_is_not_blamed_on_the_output(tmp_path):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(mr.MapReduceError, match="No space left"):
        mr.from_items([1]).map(fail).write_text(tmp_path / "out")


@pytest.mark.parametrize("name", ["out", "a.txt"])
def test_an_interrupted_write_leaves_nothing(tmp_path, cluster, name):
    notebook = os.getpid()

    def endless(partition):
        for number in range(10**9):
            if number == 200_000 and partition == 0:
                os.kill(notebook, signal.SIGINT)
            yield number

    with pytest.raises(KeyboardInterrupt):
        mr.from_items(range(4), 4).flat_map(endless).write_text(tmp_path / name)
    assert os.listdir(tmp_path) == []
