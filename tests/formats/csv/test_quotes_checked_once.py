"""Where the scan finds a record on each line, tasks cut at any line and trust the quotes."""

import csv
import io

import pytest

import nbmapreduce as mr
from nbmapreduce.formats.csv.dialect import Dialect

ROWS = [f'{n},"row ""{n}"", quoted"\n' for n in range(4000)]


def file_with(tmp_path, middle):
    text = "".join(["n,note\n", *ROWS, middle, *ROWS]).removesuffix("\n")
    (tmp_path / "a.csv").write_bytes(text.encode())
    return tmp_path / "a.csv", text


@pytest.mark.parametrize(
    "middle",
    [
        "",
        '1,"a"\r\n' * 3000,
        '1,"' + "2,b\n" * 20_000 + '"\n',
        '1,"a\n2,b"\r3,"c"\n' * 3000,  # as many LFs as records
    ],
    ids=["plain", "CRLF", "long field", "lone CR"],
)
def test_records_are_those_of_the_csv_module(tmp_path, middle):
    path, text = file_with(tmp_path, middle)
    expected = [row | {"n": int(row["n"])} for row in csv.DictReader(io.StringIO(text, newline=""))]
    with mr.inline():
        assert mr.read_csv(path, split_size=10_007).collect() == expected


def test_a_bad_quote_is_still_refused(tmp_path):
    path, _ = file_with(tmp_path, '1,"a"b\n')
    with mr.inline(), pytest.raises(mr.MapReduceError, match="line 4002: a quoted field"):
        mr.read_csv(path).collect()


def test_a_second_read_does_not_check_the_quotes(tmp_path, monkeypatch):
    path, _ = file_with(tmp_path, "".join(ROWS * 2))
    with mr.inline():
        assert mr.read_csv(path).count() == 16_000
        monkeypatch.delattr(Dialect, "quoting")
        assert len(mr.read_csv(path).collect()) == 16_000


def test_rows_of_blocks_that_are_parsed_together_know_their_lines(tmp_path, monkeypatch):
    monkeypatch.setattr("nbmapreduce.formats.read.blocks.BLOCK", 5000)
    path, _ = file_with(tmp_path, '-1,"a"\n')
    rows = mr.read_csv(path, split_size=10**6)
    with mr.inline():
        assert [row["n"] for row in rows.collect()] == [*range(4000), -1, *range(4000)]
        with pytest.raises(mr.MapReduceError, match="line 4002"):
            rows.map(lambda row: 1 // (row["n"] + 1)).collect()
