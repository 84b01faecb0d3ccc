"""Reading CSV leaves the settings of the user's process alone."""

import csv
import subprocess
import sys
import warnings
from datetime import UTC, datetime

import pytest

import nbmapreduce as mr

pytestmark = pytest.mark.usefixtures("inline")


def test_a_long_field_is_read_without_raising_the_limit_of_the_csv_module(tmp_path):
    long = "x" * (csv.field_size_limit() + 1)
    (tmp_path / "a.csv").write_text(f'n,text\n1,"{long}"\n')
    code = """
import csv, sys
csv.field_size_limit(50)
import nbmapreduce as mr
with mr.inline():
    print(len(mr.read_csv(sys.argv[1]).collect()[0]["text"]), csv.field_size_limit())
"""
    shown = subprocess.check_output([sys.executable, "-c", code, "a.csv"], cwd=tmp_path, text=True)
    assert shown.split()[-2:] == [str(len(long)), "50"]


def test_zones_are_judged_without_touching_the_filters_of_warnings(tmp_path, monkeypatch):
    def moment(zone):
        (tmp_path / "a.csv").write_text(f"n,at\n1,3 March 2021 10:00 {zone}\n")
        return mr.read_csv(tmp_path / "a.csv", types={"at": datetime}).collect()[0]["at"]

    changes = []
    monkeypatch.setattr(warnings, "simplefilter", lambda *filter, **_: changes.append(filter))
    assert moment("") == datetime(2021, 3, 3, 10)
    assert moment("UTC") == moment("GMT") == datetime(2021, 3, 3, 10, tzinfo=UTC)
    assert moment("+0200") == datetime(2021, 3, 3, 8, tzinfo=UTC)
    with pytest.raises(mr.MapReduceError, match="XYZ"):
        moment("XYZ")
    assert not [change for change in changes if change[0] == "error"]
