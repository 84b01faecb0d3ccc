"""Values that come back from a file as they went in, however the records are partitioned."""

from datetime import UTC, datetime, time
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import nbmapreduce as mr

pytestmark = pytest.mark.usefixtures("inline")


def round_trip(path, values, partitions=1):
    kind = path.suffix[1:].replace("xlsx", "excel")
    rows = [{"v": value, "n": n} for n, value in enumerate(values)]
    getattr(mr.from_items(rows, partitions), f"write_{kind}")(path)
    return [row["v"] for row in getattr(mr, f"read_{kind}")(path).collect()]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet", "a.xlsx"])
def test_what_pandas_takes_as_missing_is_none(tmp_path, name):
    assert round_trip(tmp_path / name, [1, pd.NA, pd.NaT]) == [1, None, None]


def test_a_frame_with_a_missing_time_comes_back_from_its_records(tmp_path):
    frame = pd.DataFrame({"day": pd.to_datetime(["2024-01-02", None]), "n": [1, 2]})
    rows = mr.from_items(frame.to_dict("records"), 1)
    assert rows.to_pandas()["day"].isna().tolist() == [False, True]
    rows.write_jsonl(tmp_path / "out", partition_by="day")
    assert (tmp_path / "out" / "day=__HIVE_DEFAULT_PARTITION__").is_dir()


@pytest.mark.parametrize("partitions", [1, 2])
@pytest.mark.parametrize(
    "values",
    [
        [pd.Timestamp("2024-01-01 00:00:00.123456789"), datetime(2024, 1, 2)],
        [pd.Timestamp("2024-01-01 00:00:00.123456789", tz="Europe/Berlin"), None],
        [pd.Timedelta(1234, "ns"), pd.Timedelta(days=1).to_pytimedelta()],
        [Decimal("1.10"), 2**40],
        [2**70, -1],
        list(map(datetime.fromisoformat, ["2024-01-01T12:00+01:00", "2024-07-01T12:00+02:00"])),
    ],
)
def test_parquet_keeps_the_value(tmp_path, values, partitions):
    assert round_trip(tmp_path / "a.parquet", values, partitions) == values


def test_parquet_refuses_to_drop_the_zone_of_a_time(tmp_path):
    with pytest.raises(mr.JobError, match="time of day with a zone"):
        round_trip(tmp_path / "a.parquet", [time(1, tzinfo=UTC)])


def test_times_that_a_workbook_would_change_are_text(tmp_path):
    values = [time.max, np.timedelta64(5, "ns"), time(1)]
    assert round_trip(tmp_path / "a.xlsx", values) == ["23:59:59.999999", "5 nanoseconds", time(1)]


@pytest.mark.parametrize(
    "rows",
    [
        [{"# of": "x", "b": "y"}, {"# of": "z", "b": "w"}],
        [{"a": "x", "b": 1}, {"a": "# Title", "b": "none"}],
        [{"line": "# Title"}, {"line": "text"}, {"line": "# Part"}],
    ],
)
def test_no_line_of_csv_is_read_back_as_a_comment(tmp_path, rows):
    mr.from_items(rows, 1).write_csv(tmp_path / "a.csv")
    expected = [{name: str(cell) for name, cell in row.items()} for row in rows]
    assert mr.read_csv(tmp_path / "a.csv", types=str).collect() == expected


def test_keys_that_are_not_text_are_known_by_their_text(tmp_path):
    mr.from_items([{2024: "a", "n": 1}]).write_jsonl(tmp_path / "out", partition_by="2024")
    assert (tmp_path / "out" / "2024=a" / "part-00000.jsonl").read_text() == '{"n":1}\n'
    with pytest.raises(mr.JobError, match="Two keys give the column name 1"):
        mr.from_items([{1: "a", "1": "b"}]).write_csv(tmp_path / "a.csv", columns="1")
