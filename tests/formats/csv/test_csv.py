import gzip
import json
import math
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import nbmapreduce as mr
from nbmapreduce.formats.csv import parsing, survey
from nbmapreduce.formats.read import blocks

pytestmark = pytest.mark.usefixtures("inline")
ROWS = [{"city": "K\xf6ln", "n": 1, "x": 1.5}, {"city": "Ulm, Donau", "n": 20, "x": None}]


@pytest.fixture(autouse=True, params=["csv module", "Arrow"])
def parser(request, monkeypatch):
    """Small files go to the csv module, so each test runs again as if its files were large."""
    if request.param == "Arrow":
        monkeypatch.setattr(parsing, "SMALL_BLOCK", 0)


def column(write, cells, **options):
    text = "i;v\n" + "".join(f"{i};{cell}\n" for i, cell in enumerate(cells))
    return [row["v"] for row in mr.read_csv(write("column.csv", text), **options).collect()]


def test_csv_spectrum(shared_data):
    paths = sorted((shared_data / "csv-spectrum" / "csvs").glob("*.csv"))
    assert paths
    for path in paths:
        answer = json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_bytes())
        for size in (None, 5):
            assert mr.read_csv(path, types=str, split_size=size).collect() == answer, path.name


@pytest.mark.parametrize(
    "text",
    [
        'city,n,x\nK\xf6ln,1,1.5\n"Ulm, Donau",20,\n',
        '\ufeff"city","n","x"\r\n"K\xf6ln","1","1.5"\r\n"Ulm, Donau","20",""',
        'city,n,x\rK\xf6ln,1,1.5\r"Ulm, Donau",20,\r',
        "city;n;x\nK\xf6ln;1;1,5\nUlm, Donau;20;\n",
        "city\tn\tx\nK\xf6ln\t1\t1.5\nUlm, Donau\t20\tNA\n",
        "city|n|x|\nK\xf6ln|1|1.5|\nUlm, Donau|20||\n",
        "city|n|x\nK\xf6ln|1|1.5|\nUlm, Donau|20||\n",
        'city, n, x\nK\xf6ln, 1, 1.5\n"Ulm, Donau", 20, \n',
        "\n\n city ;n;x\n\nK\xf6ln; 1 ;1,5\n;;\n  \nUlm, Donau;20;\n;;\n\n",
        "sep=;\ncity;n;x\nK\xf6ln;1;1,5\nUlm, Donau;20;\n",
        "Sales, by city, 2024\n\ncity;n;x\nK\xf6ln;1;1,5\nUlm, Donau;20;\n",
        "Sales;;\nAs of;May;\n;;\ncity;n;x\nK\xf6ln;1;1,5\nUlm, Donau;20;\n",
        'Sales, by city, 2024\n\ncity,n,x\nK\xf6ln,1,1.5\n"Ulm, Donau",20,\n',
        'One\nTwo\nThree\nFour\ncity,n,x\nK\xf6ln,1,1.5\n"Ulm, Donau",20,\n',
    ],
)
def test_as_people_save_it(write, text):
    path = write("A.CSV", text)
    for size in (None, 7):
        assert repr(mr.read_csv(path, split_size=size).collect()) == repr(ROWS)
    assert mr.read_csv(write("a.csv.gz", gzip.compress(text.encode()))).collect() == ROWS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_encodings(write, encoding):
    path = write("a.csv", "T\xeftle\ncity;n;x\nK\xf6ln;1;1,5\nUlm, Donau;20;\n".encode(encoding))
    assert mr.read_csv(path, encoding=encoding, split_size=5).collect() == ROWS


@pytest.mark.parametrize("title", ["", "Sales, by city, 2024\n\n"])
@pytest.mark.parametrize("mark", ";\t")
@pytest.mark.parametrize(
    "row", [{"Last, First": "Doe, Jo", "Score": 1}, {"title": "Up", "genres": "Drama|Comedy|War"}]
)
def test_other_delimiters_in_the_cells(write, title, mark, row):
    lines = [mark.join(map(str, cells)) + "\n" for cells in [row, *[row.values()] * 20]]
    assert mr.read_csv(write("a.csv", title + "".join(lines))).collect() == [row] * 20


@pytest.mark.parametrize("mark", ",;")
@pytest.mark.parametrize("partitions", [1, 5])
@pytest.mark.parametrize(
    "rows",
    [
        [{"A": n} for n in (None, 1, None, None, 2)],
        [{"A": n, "B": n} for n in (None, 1, None, 2, None)],
        [{"A": n and "x", "B": n and "y"} for n in ("", "text", "", "text")],
    ],
)
def test_rows_of_nothing_survive_a_round_trip(tmp_path, rows, partitions, mark):
    mr.from_items(rows, partitions).write_csv(tmp_path / "out", delimiter=mark)
    read = mr.read_csv(tmp_path / "out", split_size=3)
    assert read.collect() == rows
    assert read.count() == len(rows)


def test_padding_is_dropped_and_a_quoted_empty_row_is_not(write):
    text = '"",\n,\n\n1,2\n,\n,""\n,\n'
    rows = [{"a": a, "b": b} for a, b in [(None, None), (1, 2), (None, None)]]
    assert mr.read_csv(write("a.csv", '"",""\na,b\n' + text)).collect() == rows
    assert mr.read_csv(write("b.csv", text), header=["a", "b"]).collect() == rows


def test_titles_are_reported_and_can_be_overruled(write, shown):
    path = write("a.csv", "Quarterly report\n\na,b\n1,2\n")
    assert mr.read_csv(path).collect() == [{"a": 1, "b": 2}]
    assert "skipped 1 title line above the header, from 'Quarterly report'" in shown()
    assert mr.read_csv(path, skip_rows=3, header=["p", "q"]).collect() == [{"p": 1, "q": 2}]
    assert mr.read_csv(path, skip_rows=3, header=False).first() == {"column_1": 1, "column_2": 2}
    assert "title" not in shown()


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("", []),
        ("a,b\n", []),
        (",a\n0,x\n", [{"column_1": 0, "a": "x"}]),
        ("a,\n1,2\n", [{"a": 1, "column_2": 2}]),
        ("a,a,a_2\n1,2,3\n", [{"a": 1, "a_3": 2, "a_2": 3}]),
        (
            "Sales, 2024\nname;price, net\nx;1,5\ny;2,5\n",
            [{"name": n, "price, net": p} for n, p in [("x", 1.5), ("y", 2.5)]],
        ),
        (
            "name;price, net\nx;1,5\ny;2,5\n",
            [{"name": n, "price, net": p} for n, p in [("x", 1.5), ("y", 2.5)]],
        ),
        ("a,b\nx;y,1\nz;w,2\n", [{"a": "x;y", "b": 1}, {"a": "z;w", "b": 2}]),
        ("c,d\n" + "a;b;c,x;y;z\n" * 5, [{"c": "a;b;c", "d": "x;y;z"}] * 5),
        ("Id,Tags\n" + "x\t3,e|f\n" * 5, [{"Id": "x\t3", "Tags": "e|f"}] * 5),
        ('D\t"Price, net"\n' + "x\tDoe, Jo\n" * 5, [{"D": "x", "Price, net": "Doe, Jo"}] * 5),
        ("a,b\n\nx,1\ny,2\n", [{"a": "x", "b": 1}, {"a": "y", "b": 2}]),
        (
            "a,b,c\nx,,\ny,,\nz,1,2\n",
            [
                {"a": a, "b": b, "c": c}
                for a, b, c in [("x", None, None), ("y", None, None), ("z", 1, 2)]
            ],
        ),
        ("part\n5\" pipe\nit's\n", [{"part": '5" pipe'}, {"part": "it's"}]),
        ("name,\na,x\nb,y\n", [{"name": "a", "column_2": "x"}, {"name": "b", "column_2": "y"}]),
        ("tags\na;b\nc;d\n", [{"tags": "a;b"}, {"tags": "c;d"}]),
        (
            "name,score\n\na,absent\nb,3\n",
            [{"name": "a", "score": "absent"}, {"name": "b", "score": "3"}],
        ),
        ("Title\nplace,2020\nx,1\n", [{"place": "x", "2020": 1}]),
    ],
)
def test_headers(write, text, rows):
    assert mr.read_csv(write("a.csv", text)).collect() == rows


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'a,b\n1,"x\ny"\n2\n3,z\n', "line 4: the row has 1 field, but the table has 2"),
        (b'a,b\n1,"x\ny"\n2,3,4\n3,z\n', "line 4: the row has 3 fields.*skip_bad_records"),
        (b'a,b\n1,"x\ny"\n2,\xff\n3,z\n', "line 4: .*encoding="),
        (b'a,b\n1,"x\ny"\n2,"p" q\n3,z\n', "line 4: .*quotechar=None"),
        (b'a,b\n1,"x\ny"\n3,z\n2,"open\n', "line 5: a quoted field is not closed"),
    ],
)
def test_a_bad_row_is_an_error_or_is_skipped(write, data, message):
    rows = mr.read_csv(write("a.csv", data), split_size=4)
    with pytest.raises(mr.MapReduceError, match=f"a.csv, {message}"):
        rows.map(lambda row: row["a"]).sum()
    assert rows.skip_bad_records(1).collect() == [{"a": 1, "b": "x\ny"}, {"a": 3, "b": "z"}]


@pytest.mark.parametrize(
    "text",
    [
        "a,b\n1,2,3\n4,5,6\n",
        "id\n1,2\n3,4\n",
        "Name\nSmith, Jo\nDoe, Al\n",
        "name\nSmith,Jo\nDoe,Al\n",
        "a,b,c\nx,y\nz,w\n",
    ],
)
def test_a_header_that_does_not_fit_is_not_taken_for_a_title(write, text):
    with pytest.raises(mr.MapReduceError, match="line 2: the row has"):
        mr.read_csv(write("a.csv", text)).collect()


def test_small_files_that_share_a_batch_keep_their_faults_apart(write, tmp_path):
    bodies = ["1,x\n2,y", '3,"open\n', "4,z", '5,"p\nq"\n6\n', "7,w\r\n"]
    for number, body in enumerate(bodies):
        write(f"in/{number}", "a,b\n" + body)
    rows = mr.read_csv(tmp_path / "in", split_size="1MB").skip_bad_records(2).collect()
    assert [(row["a"], row["b"]) for row in rows] == [
        (1, "x"),
        (2, "y"),
        (4, "z"),
        (5, "p\nq"),
        (7, "w"),
    ]
    places = [skipped.where.removeprefix("the reader at ") for skipped in mr.last_job().skipped]
    assert places == [
        f"{tmp_path / 'in' / name}, line {line}" for name, line in [("1", 2), ("3", 4)]
    ]


def test_a_users_error_gives_the_line(write):
    path = write("a.csv", 'Title\n\na,b\n1,"x\ny"\n\n,\n0,z\n')
    with pytest.raises(mr.JobError, match="a.csv, line 8"):
        mr.read_csv(path).map(lambda row: 1 / row["a"]).sum()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "-2", "", "NA", "0"], [1, -2, None, None, 0]),
        (["1", "2.5", "1e3", ".5", "+1.5", "-inf"], [1.0, 2.5, 1000.0, 0.5, 1.5, -math.inf]),
        (["9223372036854775807", "1"], [2**63 - 1, 1]),
        (["0.30000000000000004", "0.10000000000000001"], [0.1 + 0.2, 0.1]),
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1,234", "0,500"], [1.234, 0.5]),
        (["1.234", "1.234,5"], [1234.0, 1234.5]),
        (["1,234", "1,234.5"], [1234.0, 1234.5]),
        (["1,234", "1,234,567"], [1234, 1234567]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["1\xa0234\u202f567,5", "\u22122,5"], [1234567.5, -2.5]),
        (["TRUE", "false", ""], [True, False, None]),
    ],
)
def test_inferred_types(write, cells, values):
    assert repr(column(write, cells)) == repr(values)


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "7"],
        ["NA", "DE", ""],
        ["NA", "NA"],
        ["nan", "inf"],
        ["", ""],
        ["+4912345", "5"],
        ["0x10", "1"],
        ["1_000", "1"],
        ["\u0663", "1"],
        ["9223372036854775808", "1"],
        ["9007199254740993", "0.5"],
        ["0.1234567890123456789012", "1"],
        ["12E345", "1"],
        ["1e-999", "1"],
        ["1.5", "2,5"],
        ["1,234", "word"],
        ["192.168.100.200", "192.168.100.201"],
        ["2020-05-06", "01/02/2024"],
        [" a ", "1"],
    ],
)
def test_what_would_lose_something_stays_text(write, cells):
    assert column(write, cells) == cells


def test_a_word_amid_numbers_is_reported(write, shown):
    assert column(write, ["#DIV/0!", "1", "2"]) == ["#DIV/0!", "1", "2"]
    assert "The column 'v' is text because of '#DIV/0!'" in shown()
    assert column(write, ["#DIV/0!", "1", "2"], missing=["#DIV/0!"]) == [None, 1, 2]
    assert shown() == ""


def test_an_ambiguous_comma_names_its_option(write, shown):
    with pytest.raises(mr.MapReduceError, match="line 3: 1,234 .*decimal="):
        column(write, ["5", "1,234"])
    assert column(write, ["1,234"], decimal=",") == [1.234]
    assert column(write, ["1,234"], decimal=".") == [1234]
    assert column(write, ["1,234"], types={"v": str}) == ["1,234"]
    path = write("a.csv", "a;b;c\n1,234;2,5;1.000\n")
    assert mr.read_csv(path).collect() == [{"a": 1.234, "b": 2.5, "c": 1000}]
    assert "1.000 in the column 'c' is read as thousands" in shown()


def test_a_point_that_may_mark_thousands_is_reported(write, shown):
    assert column(write, ["1.000", "12"]) == [1.0, 12.0]
    assert "1.000 in the column 'v' is read with a decimal point" in shown()
    assert column(write, ["1.000", "12"], decimal=",") == [1000, 12]
    assert column(write, ["1.000", "1.5"]) == [1.0, 1.5]
    assert mr.read_csv(write("a.csv", "a,b\n1.000,x\n")).first()["a"] == 1.0
    assert shown() == ""


def test_a_header_that_may_be_data_is_reported(write, shown):
    path = write("a.csv", "ann,1.5\nbob,2.5\n")
    assert mr.read_csv(path).count() == 1
    assert "header=False" in shown()
    assert mr.read_csv(path, header=False).count() == 2
    assert mr.read_csv(write("b.csv", "name,2020\nann,1\n")).count() == 1
    assert shown() == ""


def test_a_year_that_may_be_first_names_its_option(write):
    cells, types = ["24-01-02", "24-03-05"], {"v": date}
    with pytest.raises(mr.MapReduceError, match="line 2: 24-01-02 .*date_format="):
        column(write, cells, types=types)
    assert column(write, cells, types=types, date_format="%y-%m-%d")[0] == date(2024, 1, 2)
    assert column(write, cells, types=types, dayfirst=True)[0] == date(2002, 1, 24)


def test_types_hold_for_the_columns_of_folders(write, tmp_path):
    write("in/day=2024-02-01/month=02/a.csv", "a\n1\n")
    write("in/day=__HIVE_DEFAULT_PARTITION__/month=11/a.csv", "a\n2\n")
    assert mr.read_csv(tmp_path / "in", types={"day": date, "month": int}).collect() == [
        {"a": 1, "day": date(2024, 2, 1), "month": 2},
        {"a": 2, "day": None, "month": 11},
    ]
    with pytest.raises(mr.MapReduceError, match="day=2024-02-01 cannot be read as int"):
        mr.read_csv(tmp_path / "in", types={"day": int}).count()


@pytest.mark.parametrize("read", [mr.read_csv, mr.read_text])
@pytest.mark.parametrize(("saved", "named"), [("utf-8-sig", "utf-8"), ("utf-16", "utf-16")])
def test_a_bom_that_contradicts_the_encoding_is_an_error(write, read, saved, named):
    with pytest.raises(mr.MapReduceError, match=f'encoding="{named}"'):
        read(write("a.csv", "a\n\xe9\n".encode(saved)), encoding="cp1252").collect()


def test_a_decimal_comma_needs_another_delimiter(write):
    path = write("a.csv", 'a,b\n"1,5",x\n')
    assert mr.read_csv(path).first()["a"] == "1,5"
    assert mr.read_csv(path, decimal=",").first()["a"] == 1.5


@pytest.mark.parametrize(
    ("kind", "cells", "values", "options"),
    [
        (int, ["007", "+5", "2.0", "1" * 25, ""], [7, 5, 2, int("1" * 25), None], {}),
        (int, ["1", "-"], [1, None], {"missing": ["-"]}),
        (float, ["1", "2,5"], [1.0, 2.5], {}),
        (Decimal, ["1,10", "2,5"], [Decimal("1.10"), Decimal("2.5")], {}),
        (bool, ["yes", "0"], [True, False], {}),
        (date, ["2024-02-01", "1 Feb 2024", "2024/2/1", ""], [date(2024, 2, 1)] * 3 + [None], {}),
        (date, ["01/02/2024", "13/02/2024"], [date(2024, 2, 1), date(2024, 2, 13)], {}),
        (date, ["01/02/2024", "1/13/24"], [date(2024, 1, 2), date(2024, 1, 13)], {}),
        (date, ["01.02.2024"], [date(2024, 2, 1)], {"dayfirst": True}),
        (date, ["24|01|02"], [date(2024, 1, 2)], {"date_format": "%y|%m|%d"}),
        (
            datetime,
            ["13/2/2024 1:05 PM", "13/2/2024 12:05:09 AM", "13/2/24 12:05", "13/2/2024 1:05 pm"],
            [datetime(2024, 2, 13, *time) for time in [(13, 5), (0, 5, 9), (12, 5), (13, 5)]],
            {},
        ),
        (
            datetime,
            ["2024-02-01T10:00Z", "2024-02-01"],
            [datetime(2024, 2, 1, 10, tzinfo=UTC), datetime(2024, 2, 1)],
            {},
        ),
    ],
)
def test_declared_types(write, kind, cells, values, options):
    assert repr(column(write, cells, types={"v": kind}, **options)) == repr(values)


@pytest.mark.parametrize(
    ("kind", "cell"),
    [
        (int, "1.5"),
        (float, "x"),
        (bool, "2"),
        (date, "May 2024"),
        (date, "02/13/2024"),
        (date, "2024-02-01 10:00"),
    ],
)
def test_a_cell_that_does_not_fit_is_a_bad_record_even_if_unused(write, kind, cell):
    rows = mr.read_csv(write("a.csv", f"i;v\n1;\n2;{cell}\n3;\n"), types={"v": kind}, dayfirst=True)
    with pytest.raises(mr.MapReduceError, match=f"line 3: '{cell}' in the column 'v'"):
        rows.map(lambda row: row["i"]).sum()
    assert rows.skip_bad_records(1).map(lambda row: row["i"]).collect() == [1, 3]


def test_an_ambiguous_date_names_its_option(write):
    with pytest.raises(mr.MapReduceError, match="line 2: 01/02/2024 .*dayfirst=True"):
        column(write, ["01/02/2024"], types={"v": date})
    with pytest.raises(mr.MapReduceError, match="both orders"):
        column(write, ["13/02/2024", "02/13/2024"], types={"v": date})


@pytest.mark.parametrize(
    "options",
    [
        {"types": {"typo": str}},
        {"types": "str"},
        {"delimiter": r"\s+"},
        {"comment": "rem"},
        {"escapechar": "ab"},
        {"decimal": ";"},
        {"header": 2},
        {"skip_rows": -1},
    ],
)
def test_bad_options(write, options):
    with pytest.raises(mr.MapReduceError, match=next(iter(options))):
        column(write, ["1"], **options)


def test_files_with_other_columns_and_hive_folders(write, tmp_path, shown):
    write("in/year=2020/zip=007/a.csv", "a\n1\n"), write("in/year=2021/zip=8/a.csv", "b;a\nx;2,5\n")
    assert mr.read_csv(tmp_path / "in").collect() == [
        {"a": 1.0, "b": None, "year": 2020, "zip": "007"},
        {"a": 2.5, "b": "x", "year": 2021, "zip": "8"},
    ]
    assert "lacks the columns ['b']" in shown()


def test_the_scan_is_remembered_while_a_file_is_unchanged(write, monkeypatch):
    scanned = []
    original = survey._scan_piece
    monkeypatch.setattr(
        survey, "_scan_piece", lambda *a: scanned.append(a[0].file.path) or original(*a)
    )
    paths = [write(name, "v\n" + "1\n" * 200_000) for name in ("a.csv", "b.csv")]
    assert [mr.read_csv(paths).first() for _ in range(2)] == [{"v": 1}] * 2
    assert scanned == list(map(str, paths))
    write("b.csv", "v\n" + "x\n" * 200_001)
    assert mr.read_csv(paths).first() == {"v": "1"}
    assert scanned[2:] == [str(paths[1])]


def test_a_quoted_field_that_looks_like_megabytes_of_rows(write):
    field = ("x" * 50 + ",y\r\n") * 50_000
    path = write("a.csv", f'n,s\r\n1,"{field}"\r\n2,z\r\n')
    assert mr.read_csv(path).collect() == [{"n": 1, "s": field}, {"n": 2, "s": "z"}]


def test_a_quote_that_never_closes_meets_the_limit(write, monkeypatch):
    monkeypatch.setattr(blocks, "RECORD_LIMIT", 2 * blocks.BLOCK)
    with pytest.raises(mr.MapReduceError, match="line 3: .*limit of 2 MB"):
        mr.read_csv(write("a.csv", 'a,b\n1,2\n3,"\n' + "1234,5678\n" * 300_000)).count()


@pytest.mark.parametrize("mark", ";\t|")
def test_a_title_above_a_ragged_table_is_pointed_out(write, shown, mark):
    text = "Sales report\nid;name;qty\n1;ann\n2;bo\n3;cy;4\n5;di\n".replace(";", mark)
    path = write("a.csv", text)
    assert list(mr.read_csv(path).first()) == ["Sales report"]
    assert f"pass delimiter={mark!r} and skip_rows=1" in shown()
    rows = mr.read_csv(path, delimiter=mark, skip_rows=1).skip_bad_records(3).collect()
    assert rows == [{"id": 3, "name": "cy", "qty": 4}]
    assert mr.read_csv(write("b.csv", text.replace("Sales report", "tags"))).count() == 5
    assert "one column" not in shown()
