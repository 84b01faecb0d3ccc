"""What other programs write, data that only looks like it, and the advice in each message."""

import csv
import io
from datetime import date

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nbmapreduce as mr
from nbmapreduce.formats.csv import dialect, parsing, scan, survey
from nbmapreduce.formats.csv.dialect import Dialect
from nbmapreduce.formats.csv.standard import standard
from nbmapreduce.formats.read import blocks

pytestmark = pytest.mark.usefixtures("inline")
XY = [("x", "y"), (1, 2), (3, 4)]
SALES = "firm,n\nBP,100\nEni,300\n"
FIRMS = [("firm", "n"), ("BP", 100), ("Eni", 300)]
STRAYS = 'id\ts\n1\t"a\n2\tb\n3\tc"\n'


def table(path, **options):
    rows = mr.read_csv(path, **options).collect()
    return [tuple(rows[0]), *(tuple(row.values()) for row in rows)]


def pairs(*cells):
    return [("id", "s"), *enumerate(cells, 1)]


# The text, its table, and what the job says. With "", it says nothing.
FILES = [
    ('id,s\n1,"say \\"hi\\", go"\n2,C:\\new\n', pairs('say "hi", go', "C:\\new"), ""),
    ('id,s\n1,"5\\""\n2,"a,\\\\"\n3,"p\n\\"q"\n', pairs('5"', "a,\\", 'p\n"q'), ""),
    ('id,s\n1,"a\\",b"\n2,c\n', pairs('a",b', "c"), ""),
    ('id,s\n1,"C:\\new\\"\n2,"\\\\host\\"\n', pairs("C:\\new\\", "\\\\host\\"), ""),
    ('id,s\n1,"{""k"": ""\\""""}"\n', pairs('{"k": "\\""}'), ""),
    ("# note, here\nx,y\n1,2\n3,4\n", XY, "skipped 1 comment line above"),
    ('# a "b\n#c\n\n# d,"e\nx,y\n1,2\n3,4\n', XY, "skipped 3 comment lines"),
    ("## a;b\n" * 200 + "x\ty\n1\t2\n3\t4\n", XY, "skipped 200 comment lines"),
    ("x,y\n1,2\n# note, here\n3,4\n", XY, "line 3: left out 1 comment line"),
    ("x,y\n1,2\n# note,here\n#a b\n3,4\n# a, b, c", XY, "line 3: left out 3 comment lines"),
    ("a,b\n# note, here\np,q\n", [("a", "b"), ("p", "q")], "line 2: left out 1 comment"),
    ("# x,y\n1,2\n3,4\n", XY, ""),
    ("# made today\n# x, y\n1, 2\n3, 4\n", XY, "skipped 1 comment line"),
    ("# x\n1\n2\n", [("x",), (1,), (2,)], ""),
    ("##v4\n#id\ts\n1\ta\n", [("#id", "s"), (1, "a")], "skipped 1 comment line"),
    ("#,s\n1,a\n", [("#", "s"), (1, "a")], ""),
    ("# of items,s\n1,a\n", [("# of items", "s"), (1, "a")], ""),
    ("tag,n\n#rain,1\n# 1 fan,2\n", [("tag", "n"), ("#rain", 1), ("# 1 fan", 2)], ""),
    ("#tag,n\n#rain,1\nsun,2\n", [("#tag", "n"), ("#rain", 1), ("sun", 2)], ""),
    ("tag\n#rain\n# sun\n", [("tag",), ("#rain",), ("# sun",)], ""),
    ('id,s\n1,"a\n# b\nid,s\nc"\n', pairs("a\n# b\nid,s\nc"), ""),
    ("x::y\n1::2\n3::4\n", XY, ""),
    ('id::s\n1::Up, 2: A|B\n2::"a::b"\n', pairs("Up, 2: A|B", "a::b"), ""),
    ('id::s\n1::"Hi" Cats\n2::b\n', pairs('"Hi" Cats', "b"), "line 2: a quote"),
    ("id,s\n1,std::map\n2,fe80::1\n", pairs("std::map", "fe80::1"), ""),
    ('"x","y"\n"a",1,2\n"b",3,4\n', [("column_1", "x", "y"), ("a", 1, 2), ("b", 3, 4)], "as R"),
    ("x\ty\ng1\t1\t2\ng2\t3\t4\n", [("column_1", "x", "y"), ("g1", 1, 2), ("g2", 3, 4)], "as R"),
    ("x,y\n1,5,6\n2,7,8\n", [("column_1", "x", "y"), (1, 5, 6), (2, 7, 8)], "as R"),
    ("x,y,\n1,2\n3,4\n", XY, ""),
    ("x,y,\n1,2\n3,4,\n", XY, ""),
    ("x;y;;\n1;2\n3;4\n", XY, ""),
    ("id,s\n1,12E3\n2,120E2\n3,41E0120\n", pairs("12E3", "120E2", "41E0120"), "'s' is text"),
    ("id,s\n1,1e3\n2,1e-3\n", pairs(1000.0, 0.001), ""),
    ("id\ts\n1\t2,3\n2\t3\n3\t1,10\n", pairs(2.3, 3.0, 1.1), "lists, pass types={'s': str}"),
    ("id,s\n1,3.1\n2,3.10\n", pairs(3.1, 3.1), "3.1 and 3.10 in the column 's'"),
    ("id,s\n1,3.2\n2,3.10\n3,31\n4,310\n", pairs(3.2, 3.1, 31.0, 310.0), ""),
    (SALES + "Total,400\n", FIRMS, "line 4: left out 1 total line, from 'Total,400'"),
    (SALES + '\n"Grand total:",400\n,\n\n\n', FIRMS, "line 5: left out 1 total"),
    ("x;y;\n1;2;\n3;4;\nSumme;6,00;\n", XY, "line 4: left out 1 total"),
    (SALES + "Total,250\n", [*FIRMS, ("Total", 250)], "line 4: 'Total,250' is read as data"),
    (SALES + "Total,400\nOMV,1\n", [*FIRMS, ("Total", 400), ("OMV", 1)], ""),
    (SALES + "Shell,400\n", [*FIRMS, ("Shell", 400)], ""),
    ("x,y\n1,2\nx,y\n3,4\n\ufeffx,y\n", XY, "line 3: left out 2 repeated header lines"),
    ("x,y\r\n1,2\r\nx,y\r\n3,4\r\n", XY, "line 3: left out 1 repeated header"),
    ("word\nword\n", [("word",), ("word",)], ""),
    (STRAYS, pairs('"a', "b", 'c"'), "line 2: a quote"),
    ('id\ts\n1\t"a\n2\t"b"\n3\t"c\n', pairs('"a', "b", '"c'), "line 2: a quote"),
    ('id\ts\n1\t"a\nb"\n2\t"c\td"\n', pairs("a\nb", "c\td"), ""),
    (STRAYS.replace("\t", ","), pairs("a\n2,b\n3,c"), "line 2: a quote"),
    ('id,s\n1,"1 High St\nUlm, Donau"\n', pairs("1 High St\nUlm, Donau"), ""),
]


@pytest.mark.parametrize(("text", "rows", "notice"), FILES, ids=[repr(f[0][:30]) for f in FILES])
def test_exports_and_what_only_looks_like_them(write, shown, monkeypatch, text, rows, notice):
    path = write("a.csv", text)
    assert repr(table(path, split_size="1MB")) == repr(rows)
    said = shown()
    assert notice in said if notice else not said
    monkeypatch.setattr(parsing, "SMALL_BLOCK", 0)
    assert repr(table(path, split_size=max(5, len(text) // 9))) == repr(rows)


@pytest.mark.parametrize("types", [None, str])
@pytest.mark.parametrize(
    ("mark", "ending", "cells"),
    [
        (",", '7,"say \\"hi\\", go"\n', ['say "hi", go']),
        (",", '7,"C:\\new\\"\n', ["C:\\new\\"]),
        (",", "# note\nn,s\n7,b\n", ["b"]),
        ("\t", '7\t"a\n7\tb"\n', ['"a', 'b"']),
    ],
)
def test_what_shows_only_far_into_a_file(write, monkeypatch, types, mark, ending, cells):
    monkeypatch.setattr(blocks, "BLOCK", 300)
    monkeypatch.setattr(scan, "SMALLEST_PIECE", 500)
    filler = f"1{mark}a\n" * 400
    rows = mr.read_csv(write("a.csv", f"n{mark}s\n{filler}{ending}{filler}"), types=types)
    assert [row["s"] for row in rows.collect()] == ["a"] * 400 + cells + ["a"] * 400


def test_a_total_and_twins_across_pieces(write, monkeypatch, shown):
    monkeypatch.setattr(scan, "SMALLEST_PIECE", 500)
    path = write("a.csv", "id,v\n1,3.1\n" + "2,1.25\n" * 400 + "3,3.10\nTotal,506.2\n")
    assert mr.read_csv(path).map(lambda row: row["id"]).sum() == 804
    said = shown()
    assert "3.1 and 3.10" in said
    assert "line 404: left out 1 total" in said


def test_one_part_shows_the_escapes_of_another(write, tmp_path):
    write("in/0.csv", 'id,s\n1,"a,\\\\b"\n'), write("in/1.csv", 'id,s\n2,"\\"c"\n')
    write("in/2.csv", 'id,s\n3,"C:\\"\n')
    assert table(tmp_path / "in") == pairs("a,\\b", '"c', "C:\\")


@pytest.mark.parametrize(
    ("text", "options", "rows"),
    [
        ('// a,"b\nid,s\n1,"p\n//q"\n//2,"c\n2,r\n', {"comment": "//"}, pairs("p\n//q", "r")),
        ("#x,y\n1,2\n#5,6\n3,4\n", {"comment": "#"}, XY),
        ("# x,y\n1,2\n3,4\n", {"header": ["x", "y"]}, XY),
        ('id,s\n1,a\\,b\n2,"\\""\n3,\\N\n', {"escapechar": "\\"}, pairs("a,b", '"', "\\N")),
        ('id,s\n1,"a\\",b"\n', {"escapechar": "\\"}, pairs('a",b')),
        ("id~|~s\n1~|~a|b~\n", {"delimiter": "~|~"}, pairs("a|b~")),
        ("a::b\nc::d\n", {"header": ["s"]}, [("s",), ("a::b",), ("c::d",)]),
        ("a::b\n", {"header": ["s", "t"]}, [("s", "t"), ("a", "b")]),
        ("1::b\n", {"header": False}, [("column_1", "column_2"), (1, "b")]),
        ("s::n\na::1\n", {}, [("s", "n"), ("a", 1)]),
        ("1::20::5\n", {"header": ["u", "m", "r"]}, [("u", "m", "r"), (1, 20, 5)]),
        (
            "1::A, B::C|D\n2::E::F\n",
            {"header": list("abc")},
            [tuple("abc"), (1, "A, B", "C|D"), (2, "E", "F")],
        ),
    ],
)
def test_options(write, text, options, rows):
    for size in (None, 4):
        assert table(write("a.csv", text), split_size=size, **options) == rows


@settings(max_examples=200)
@given(
    st.lists(st.lists(st.text('a:,"\\\n#', max_size=4), min_size=2, max_size=2), max_size=4),
    st.sampled_from([",", "::"]),
)
def test_escaped_fields_come_back(rows, delimiter):
    def spark(cell):
        if set(cell).isdisjoint(':,"\n'):
            return cell
        return '"' + cell.replace("\\", "\\\\").replace('"', '\\"') + '"'

    escaped = Dialect(delimiter, '"', escape="\\")
    text = "".join(delimiter.join(map(spark, row)) + "\n" for row in rows)
    lines = io.StringIO(standard(text.encode(), escaped).decode())
    assert list(csv.reader(lines, delimiter=escaped.separator)) == rows


# The text, the options that draw the message, words of it, the advice followed, and the result.
ADVICE = [
    (
        "x,y\n# a, b\np,q\n",
        {},
        "comment=None",
        {"comment": None},
        [("x", "y"), ("# a", " b"), ("p", "q")],
    ),
    (
        "std::vector\nstd::map<int,int>\n",
        {"header": False},
        'delimiter="\\t"',
        {"header": False, "delimiter": "\t"},
        [("column_1",), ("std::vector",), ("std::map<int,int>",)],
    ),
    (
        "fe80::1\nfe80::2\n",
        {"header": False},
        'delimiter="\\t"',
        {"header": False, "delimiter": "\t"},
        [("column_1",), ("fe80::1",), ("fe80::2",)],
    ),
    ("s::t\na::b\n", {}, 'delimiter="::"', {"delimiter": "::"}, [("s", "t"), ("a", "b")]),
    ("# a,b\nx,y\n", {}, "skip_rows=", {"skip_rows": 0}, [("# a", "b"), ("x", "y")]),
    (SALES + "Total,400\n", {}, "keep_rows=True", {"keep_rows": True}, [*FIRMS, ("Total", 400)]),
    ("x,y\nx,y\n", {}, "keep_rows=True", {"keep_rows": True}, [("x", "y"), ("x", "y")]),
    (STRAYS, {}, "quotechar='\"'", {"quotechar": '"'}, pairs("a\n2\tb\n3\tc")),
    (STRAYS.replace("\t", ","), {}, "quotechar=None", {"quotechar": None}, pairs('"a', "b", 'c"')),
    ('id,s\n1,"a" b\n', {}, "quotechar=None", {"quotechar": None}, pairs('"a" b')),
    ('id,"s\n1,a\n', {}, "quotechar=None", {"quotechar": None}, [("id", '"s'), (1, "a")]),
    ('id,s\n1,"a\\"b"\n', {"escapechar": None}, "escapechar=", {"escapechar": "\\"}, pairs('a"b')),
    ("id,s\n1,12E3\n", {}, "types={'s': float}", {"types": {"s": float}}, pairs(12000.0)),
    ("id\ts\n1\t2,3\n", {}, "types={'s': str}", {"types": {"s": str}}, pairs("2,3")),
    ("id,s\n1,3.1\n2,3.10\n", {}, "types={'s': str}", {"types": {"s": str}}, pairs("3.1", "3.10")),
    (
        "s\n1\ta\n2\tb\n",
        {"delimiter": "\t"},
        "header=",
        {"header": ["id", "s"], "skip_rows": 1},
        pairs("a", "b"),
    ),
    ('"s"\n"1",5\n"2",6\n', {}, "header=", {"header": ["id", "s"], "skip_rows": 1}, pairs(5, 6)),
    ("s\n1,5\n2,5\n", {}, 'decimal=","', {"decimal": ","}, [("s",), (1.5,), (2.5,)]),
    ("s\nDoe, Jo\n", {}, "delimiter=", {"delimiter": "\t"}, [("s",), ("Doe, Jo",)]),
    ("1,a\n2,b\n", {}, "a list of names", {"header": ["id", "s"]}, pairs("a", "b")),
    ("id,s\n1,5\n2,6\n3,?\n", {}, "missing=", {"missing": ["?"]}, pairs(5, 6, None)),
    ("id;s\n1;1.000\n", {}, 'decimal=","', {"decimal": ","}, pairs(1000)),
    ("id;s\n1;1,234\n", {}, 'decimal="."', {"decimal": "."}, pairs(1234)),
    (
        "id,s\n1,01/02/2024\n",
        {"types": {"s": date}},
        "dayfirst=True",
        {"dayfirst": True},
        pairs(date(2024, 2, 1)),
    ),
    (
        "id,s\n1,24/01/02\n2,25/01/31\n",
        {"types": {"s": date}, "date_format": "%Y"},
        "date_format=",
        {"date_format": "%y/%m/%d"},
        pairs(date(2024, 1, 2), date(2025, 1, 31)),
    ),
    (
        "id,s\n1,24-01-02\n",
        {"types": {"s": date}},
        '"%y-%m-%d"',
        {"date_format": "%y-%m-%d"},
        pairs(date(2024, 1, 2)),
    ),
    (b"id,s\n1,K\xf6ln\n", {}, 'encoding="cp1252"', {"encoding": "cp1252"}, pairs("K\xf6ln")),
]


@pytest.mark.parametrize(("text", "options", "words", "advice", "rows"), ADVICE)
def test_following_the_advice(write, shown, text, options, words, advice, rows):
    path = write("a.csv", text)
    try:
        mr.read_csv(path, **options).collect()
        message = shown()
    except mr.MapReduceError as error:
        message = str(error)
    assert words in message
    assert repr(table(path, **options | advice)) == repr(rows)


def test_a_word_amid_numbers_can_be_skipped_as_advised(write, shown):
    path = write("a.csv", "id,s\n1,5\n2,6\n3,oops\n")
    mr.read_csv(path).count()
    assert "types={'s': float} and skip bad records" in shown()
    rows = mr.read_csv(path, types={"s": float}).skip_bad_records(1)
    assert [row["s"] for row in rows.collect()] == [5.0, 6.0]


@pytest.mark.parametrize(
    "text", ["name,price\npear,1,5\nfig,2,25\n", "a,b\nDoe, Jo,1\nRoe, Al,2\n"]
)
def test_a_split_cell_is_not_taken_for_a_row_name(write, text):
    with pytest.raises(mr.MapReduceError, match="line 2: the row has 3 fields"):
        mr.read_csv(write("a.csv", text)).collect()


def test_an_open_quote_cannot_swallow_a_file_as_one_bad_record(write, monkeypatch):
    monkeypatch.setattr(dialect, "SWALLOWED_LIMIT", 1000)
    path = write("a.csv", 'a,b\n1,"x\n' + '2,""\n' * 1000)
    with pytest.raises(mr.MapReduceError, match="line 2: a quoted field is not closed"):
        mr.read_csv(path).skip_bad_records(5).count()


def test_thousands_of_repeated_names(write):
    row = mr.read_csv(write("a.csv", "a," * 4999 + "a\n" + "1," * 4999 + "2\n")).first()
    assert list(row) == ["a", *(f"a_{number}" for number in range(2, 5001))]
    assert row["a_5000"] == 2


def test_small_files_are_scanned_together_yet_each_keeps_its_own_types(write, monkeypatch):
    monkeypatch.setattr(scan, "SCAN_HERE", 0)
    paths = [write(f"{n:02}.csv", f"id,s\n{n},{'x' if n == 41 else n}") for n in range(80)]
    with monkeypatch.context() as patch:
        patch.delattr(survey, "_scan_piece")
        assert table(paths)[1] == (0, "0")
    assert table(paths[40]) == [("id", "s"), (40, 40)]
    assert table(paths)[41] == (40, "40")


def test_an_odd_file_among_small_ones(write, tmp_path, shown):
    odd = {21: '1,"a\\"b"\n', 31: "# note\n1,a\n", 41: "1,a\nid,s\n"}
    odd[11] = "1,2\n1,3\nTotal,5\n"
    for number in range(80):
        write(f"in/{number:02}.csv", "id,s\n" + odd.get(number, "1,a\n"))
    rows = table(tmp_path / "in")[1:]
    assert [row for row in rows if row != (1, "a")] == [(1, "2"), (1, "3"), (1, 'a"b')]
    assert len(rows) == 81
    assert "41.csv, line 3: left out 1 repeated header" in shown()
