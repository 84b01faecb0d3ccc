"""A column's type and values do not depend on how the records are partitioned."""

import itertools
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal

import pyarrow.parquet as pq
import pytest

import nbmapreduce as mr

pytestmark = pytest.mark.usefixtures("inline")
NOON = datetime(2024, 2, 1, 12, tzinfo=UTC)
EAST = NOON.astimezone(timezone(timedelta(hours=2)))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([(1, 2), None, (3, 4), (5, 6, 7)], [[1, 2], None, [3, 4], [5, 6, 7]]),
        ([(1, 2.5), (), [3]], [[1.0, 2.5], [], [3.0]]),
        ([[(1,), None], [(2, 3)]], [[[1], None], [[2, 3]]]),
        ([((1,), (2, 3)), ((4,),)], [[[1], [2, 3]], [[4]]]),
        ([{"t": (1,)}, {"t": (2, 3), "u": 4}], [{"t": [1], "u": None}, {"t": [2, 3], "u": 4}]),
        ([{1: (1,)}, {2: (2, 3)}], [[(1, [1])], [(2, [2, 3])]]),
        (
            [(None, (1,)), ("a", (2, 3))],
            [{"column_1": None, "column_2": [1]}, {"column_1": "a", "column_2": [2, 3]}],
        ),
        ([[(1,)], [(2.5,)]], [[{"column_1": 1.0}], [{"column_1": 2.5}]]),
        (
            [{"column_1": 1}, {"column_2": 2}],
            [{"column_1": 1, "column_2": None}, {"column_1": None, "column_2": 2}],
        ),
        ([[NOON], [EAST]], [[NOON], [NOON]]),
        ([[10**18], [Decimal("0.5")]], [[Decimal(10**18)], [Decimal("0.5")]]),
    ],
)
def test_nested_values(tmp_path, cells, expected):
    for partitions, name in itertools.product({1, 2, len(cells)}, ["a.parquet", "parts", None]):
        rows = mr.from_items([{"c": cell} for cell in cells], partitions)
        if name:
            rows.write_parquet(tmp_path / name, overwrite=True)
        table = pq.read_table(tmp_path / name) if name else rows.to_arrow()
        assert table["c"].to_pylist() == expected


@pytest.mark.parametrize("cells", [[(1, "a"), (1, "a", "b")], [(1,), {"column_1": 1}]])
@pytest.mark.parametrize("partitions", [1, 2])
def test_what_one_partition_refuses_so_do_several(tmp_path, cells, partitions):
    with pytest.raises(mr.MapReduceError, match="one type"):
        mr.from_items([{"c": cell} for cell in cells], partitions).write_parquet(tmp_path / "out")
