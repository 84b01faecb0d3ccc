"""JSON documents, XML, workbooks, records of several lines, and lines that end with CR."""

import csv
import datetime
import gzip
import io
import json
import random
import re
import warnings
import zipfile
from xml.etree import ElementTree

import openpyxl
import pytest

import nbmapreduce as mr
from nbmapreduce.api.dataset.readers import reader_for
from nbmapreduce.core.sizes import MB
from nbmapreduce.formats.read import blocks, documents

pytestmark = pytest.mark.usefixtures("inline")


@pytest.mark.parametrize("size", [3, None])
@pytest.mark.parametrize("count", [3, 20_000])
def test_lines_that_end_with_cr(write, size, count):
    lines = list(map(str, range(count)))
    data = "".join(f"{line}\r" for line in lines).encode()
    size = size and len(data) // size
    for path in write("a", data), write("a.gz", gzip.compress(data)):
        assert mr.read_text(path, split_size=size).collect() == lines
        assert mr.read_jsonl(path, split_size=size).collect() == list(range(count))
    mixed = write("b", data + b"\n1\n")
    assert mr.read_text(mixed, split_size=size).collect() == ["\r".join(lines), "1"]
    assert mr.read_jsonl(mixed, split_size=size).collect() == [*range(count), 1]


@pytest.mark.parametrize("size", [1, 7, 20, None])
@pytest.mark.parametrize("block", [5, MB])
def test_records_of_several_lines(write, monkeypatch, size, block):
    monkeypatch.setattr(blocks, "BLOCK", block)
    records = ["before\nthe first", "1 a\n  at é\n\n  at y", "2 b", "3 c\n 4 d"]
    path = write("a.log", "\r\n".join("\n".join(records).split("\n")) + "\n")
    entries = mr.read_text(path, record_start=r"\d ", split_size=size)
    assert entries.collect() == records
    with pytest.raises(mr.JobError, match="a.log, line 7"):
        entries.map(lambda entry: 1 / (entry != "2 b")).collect()
    damaged = mr.read_text(write("b", b"1 a\n\xff\n2 b"), record_start=r"\d", split_size=size)
    assert damaged.skip_bad_records(1).collect() == ["2 b"]


def any_json(rng, depth=0):
    if depth < 3 and rng.random() < 0.5:
        values = [any_json(rng, depth + 1) for _ in range(rng.randrange(4))]
        return rng.choice([values, dict(zip("abc", values, strict=False))])
    return rng.choice([1, -1.5e-30, 10**30, None, True, "é😀", '"}, {"a"', "], [", float("inf")])


@pytest.mark.parametrize("chunk", [1, 50, 700])
@pytest.mark.parametrize("indent", [None, 1])
def test_json_gives_what_json_load_gives(write, tmp_path, monkeypatch, chunk, indent):
    monkeypatch.setattr(documents, "CHUNK", chunk)
    rng = random.Random(chunk)
    arrays = [[any_json(rng) for _ in range(n * 9)] for n in range(12)]
    for n, items in enumerate(arrays):
        write(f"flat/{n:02}.json", json.dumps(items, indent=indent, ensure_ascii=n % 2))
        document = {"rows": [0], "data": {"x": {"y": items}, "rows": items, "z": items}}
        write(f"inner/{n:02}.json", json.dumps(document, indent=indent))
    expected = repr([item for items in arrays for item in items])
    assert repr(reader_for(tmp_path / "flat").collect()) == expected
    assert repr(mr.read_json(tmp_path / "inner", items="data.rows").collect()) == expected


def test_several_json_documents(write):
    path = write("a.json", '{"r": [1]}\n{\n"r": [2, 3]}')
    assert mr.read_json(path).collect() == [{"r": [1]}, {"r": [2, 3]}]
    assert mr.read_json(path, "r").collect() == [1, 2, 3]
    wide = write("c.json", '["é"]'.encode("utf-16"))
    assert reader_for(wide, "utf-16").collect() == ["é"]


@pytest.mark.parametrize(
    ("text", "items", "message"),
    [
        ("[1,\n2,\n{]", None, "line 3, column 2: this is not JSON"),
        ("[1, 2", None, "not JSON"),
        ("null\n[1]\n", None, "line 2, column 1: this array follows another document"),
        ("[1, 2, 3,]", None, "not JSON"),
        ("[1, 2, , 3]", None, "not JSON"),
        ('{"a": [1]}', "b", r"the object has \['a'\]"),
        ('{"a": 1}', "a", "not an array"),
        ('{"a": [], "a": []}', "a", "twice"),
        (f"[0, {'[' * 300}{']' * 300}, 0, 0]", None, "limit of 200"),
        ("[" * 100_000, None, "limit of 200"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_json(write, text, items, message):
    with pytest.raises(mr.MapReduceError, match=message):
        mr.read_json(write("a.json", text), items).collect()


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize("indent", [None, 2])
def test_read_jsonl_points_to_read_json(write, name, indent):
    path = write(name, json.dumps([{"a": 1}, {"a": 2}], indent=indent))
    with pytest.raises(mr.MapReduceError, match="Use read_json"):
        mr.read_jsonl(path).skip_bad_records(99).collect()
    assert mr.read_json(path).collect() == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize(
    "files",
    [
        {"0.json": "[1, 2]\n", "1.json": "[3]\n[4]\n"},
        {"0.jsonl": "[1, 2]\n", "1.jsonl": "[3]\n", "2.jsonl": "[4]\n"},
        {"0.json": "[1, 2]\n[3]\n[4]\n"},
    ],
)
def test_an_array_on_each_line_is_never_flattened_unasked(write, tmp_path, files):
    for name, text in files.items():
        write(f"in/{name}", text)
    with pytest.raises(mr.MapReduceError, match=r"line \d, .*use read_jsonl.*items=\[\]"):
        mr.read_json(tmp_path / "in").collect()
    assert mr.read_json(tmp_path / "in", items=[]).collect() == [1, 2, 3, 4]
    for name in files:
        (path := tmp_path / "in" / name).rename(path.with_suffix(".jsonl"))
    assert mr.read_jsonl(tmp_path / "in").collect() == [[1, 2], [3], [4]]


def test_a_part_with_one_list_is_json_lines(write):
    assert mr.read_jsonl(write("a.jsonl", '[{"a": 1}]\n')).collect() == [[{"a": 1}]]


def test_a_huge_json_line_is_refused_and_can_be_streamed(write, monkeypatch):
    monkeypatch.setattr(blocks, "RECORD_LIMIT", MB)
    path = write("a.jsonl.gz", gzip.compress(json.dumps({"rows": ["x" * 99] * 30_000}).encode()))
    for read in (mr.read_jsonl, mr.read_json):
        with pytest.raises(mr.MapReduceError, match="limit of 1 MB.*items="):
            read(path).count()
    assert mr.read_json(path, items="rows").count() == 30_000


@pytest.mark.parametrize("chunk", [1, 30, MB])
def test_xml_gives_what_element_tree_gives(write, monkeypatch, chunk):
    monkeypatch.setattr(documents, "CHUNK", chunk)
    text = (
        '<!DOCTYPE r [<!ENTITY me "I &amp; é">]><r xmlns="u"><head/><p n="1">a<b>&me;</b>c</p>'
        '<g><p n="2"><p n="3">d</p></p><x:p xmlns:x="v"/></g><p n="4"/></r>'
    )
    path, root = write("a.xml", text), ElementTree.fromstring(text)
    for tag, expected in [("p", root.findall(".//{*}p")), (None, root), ("{u}r", [root])]:
        elements = mr.read_xml(path, tag).collect()
        assert list(map(ElementTree.tostring, elements)) == list(
            map(ElementTree.tostring, expected)
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<r><p/>\n<p>", "not well-formed.*line 2"),
        ("<r><page/></r>", "no <p> element. It has page, r"),
        ('<!DOCTYPE p [<!ENTITY a "x"><!ENTITY b "&a;&a;">]><p>&b;</p>', "entity 'b'"),
        (f'<!DOCTYPE p [<!ENTITY a "{"x" * 999}">]><p>&a;</p>', "entity 'a'"),
        ('<!DOCTYPE p [<!ENTITY a SYSTEM "MINE">]><p>&a;</p>', "undefined entity"),
    ],
    ids=range(5),
)
def test_bad_xml(write, text, message):
    path = write("a.xml", text.replace("MINE", write("mine.txt", "mine").as_uri()))
    with pytest.raises(mr.MapReduceError, match=message):
        mr.read_xml(path, "p").collect()


def test_xml_in_its_own_encoding_with_letters_from_a_dtd(write):
    text = '<?xml version="1.0" encoding="ISO-8859-1"?><!DOCTYPE r SYSTEM "r.dtd"><r>é&uuml;</r>'
    assert mr.read_xml(write("a.xml", text.encode("latin-1")), "r").first().text == "éü"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("declaration", ["", "<?xml version='1.0' standalone='no' ?>\n"])
def test_entities_in_attributes_are_never_dropped(write, encoding, declaration):
    def names(doctype, name):
        text = f'{declaration}<!DOCTYPE r {doctype}><r><a name="{name}">{name}</a></r>'
        elements = mr.read_xml(write("a.xml", text.encode(encoding)), "a").collect()
        return [(element.get("name"), element.text) for element in elements]

    outside = '<!ENTITY % letters SYSTEM "letters.ent"> %letters;'
    for doctype in 'SYSTEM "dblp.dtd"', f"[{outside}]\n":
        assert names(doctype, "M&uuml;ller é") == [("Müller é", "Müller é")]
    assert names('SYSTEM "a.dtd" [<!ENTITY uuml "ue">]', "&uuml;") == [("ue", "ue")]
    with pytest.raises(mr.MapReduceError, match="undefined entity"):
        mr.read_xml(write("b.xml", '<!DOCTYPE r SYSTEM "a.dtd"><r><a k="A&co;"/></r>')).collect()
    with pytest.raises(mr.MapReduceError, match="declares the entity 'b'"):
        names(f'[{outside}<!ENTITY a "x"><!ENTITY b "&a;&a;">]', "&b;")


def workbook(path, rows):
    book = openpyxl.Workbook()
    book.active.append(["other"]), book.active.append([1])
    sheet = book.create_sheet("Sales")
    for row in rows:
        sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_keeps_its_types(tmp_path, shown):
    day = datetime.datetime(2024, 2, 1)
    rows = [["zip", "n", "n", None], ["007", 1, 2.5, day], [], ["#DIV/0!", True]]
    expected = [
        {"zip": "007", "n": 1, "n_2": 2.5, "column_4": day},
        {"zip": "#DIV/0!", "n": True, "n_2": None, "column_4": None},
    ]
    path = workbook(tmp_path / "a.xlsx", rows)
    assert repr(mr.read_excel(path, "Sales").collect()) == repr(expected)
    with pytest.warns(mr.MapReduceWarning, match="only the first of the sheets.*Sales"):
        assert reader_for(path).collect() == [{"other": 1}]
    titled = workbook(tmp_path / "b.xlsx", [["Report"], [], *rows])
    assert mr.read_excel(titled, 1, skip_rows=2).collect() == expected
    with pytest.warns(mr.MapReduceWarning, match="row 3 is taken as the header"):
        assert mr.read_excel(titled, 1).collect() == expected
    with pytest.raises(mr.JobError, match="a.xlsx, row 4"):
        mr.read_excel(path, 1).map(lambda row: int(row["zip"])).collect()


@pytest.mark.parametrize(
    ("above", "below", "is_data", "notice"),
    [
        ([["Details", None, "Values"]], [], False, "row 2 is taken as the header"),
        ([], [["Total", None, 6]], False, "row 5: left out the total"),
        ([], [["Total", None, 7]], True, "row 5: .* is read as data"),
        ([], [["firm", "city", "n"]], False, r"left out the rows \[5\]"),
        ([], [["d", "x", "4"], ["e", "x", 5]], True, "row 5: the column 'n' is mostly numbers"),
    ],
)
def test_what_surrounds_a_sheets_table(tmp_path, above, below, is_data, notice):
    names, body = ["firm", "city", "n"], [["a", "x", 1], ["b", "x", 2], ["c", "y", 3]]
    path = workbook(tmp_path / "a.xlsx", [*above, names, *body, *below])
    records = [dict(zip(names, row, strict=True)) for row in body + below]
    with pytest.warns(mr.MapReduceWarning, match=notice):
        assert mr.read_excel(path, 1).collect() == (records if is_data else records[:3])
    if below and not is_data:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            assert mr.read_excel(path, 1, keep_rows=True).collect() == records


@pytest.mark.parametrize(
    ("stored", "asks", "value"),
    [("<v/>", True, None), ("<v>0</v>", True, None), ("<v>0</v>", False, 0), ("<v>2</v>", True, 2)],
)
def test_a_formula_gives_its_result_or_is_refused(tmp_path, stored, asks, value):
    plain, path = workbook(tmp_path / "a.xlsx", [["a", "b"], [1, "=A2*2"]]), tmp_path / "b.xlsx"
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(path, "w") as copy:
        for name in source.namelist():
            xml = re.sub("</f>.*?</c>", f"</f>{stored}</c>", source.read(name).decode())
            copy.writestr(name, xml if asks else xml.replace('fullCalcOnLoad="1"', ""))
    if value is None:
        with pytest.raises(mr.MapReduceError, match="cell B2: the formula was never calculated"):
            mr.read_excel(path, 1).collect()
    else:
        assert mr.read_excel(path, 1).collect() == [{"a": 1, "b": value}]


@pytest.mark.parametrize("count", [3, 10_004])
def test_a_total_above_footnotes(tmp_path, write, shown, count):
    notes = [["Source: us, 2024", None], ["Provisional", None]]
    rows = [["firm", "n"], *[["a", 2]] * count, ["Total", 2 * count], [], *notes]
    csv.writer(text := io.StringIO()).writerows(rows)
    expected = [2] * count + [None, None]
    assert [row["n"] for row in mr.read_csv(write("a.csv", text.getvalue()))] == expected
    assert "left out 1 total line" in shown()
    with pytest.warns(mr.MapReduceWarning, match="left out the total"):
        records = mr.read_excel(workbook(tmp_path / "a.xlsx", rows), 1).collect()
    assert [row["n"] for row in records] == expected


def test_each_job_on_workers_points_out_other_sheets(tmp_path, cluster):
    path = workbook(tmp_path / "a.xlsx", [["a"], [1]])
    for _ in range(2):
        with pytest.warns(mr.MapReduceWarning, match="only the first of the sheets"):
            assert mr.read_excel(path).first() == {"other": 1}


def test_a_name_in_a_sheets_header_keeps_its_column(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [[None, "column_1", "b"], [1, 2, 3]])
    assert mr.read_excel(path, 1).collect() == [{"column_1_2": 1, "column_1": 2, "b": 3}]


def test_bad_workbooks(write, tmp_path):
    path = workbook(tmp_path / "a.xlsx", [["a"], *[[1]] * 70, [1, 2]])
    for sheet, message in [("sales", "sheets are.*'Sales'"), (1, "row 72: column 2 has a value")]:
        with pytest.raises(mr.MapReduceError, match=message):
            mr.read_excel(path, sheet).collect()
    with pytest.raises(mr.MapReduceError, match="not an .xlsx workbook"):
        mr.read_excel(write("b.xlsx", "a,b\n")).collect()
    with pytest.raises(mr.MapReduceError, match="use read_excel"):
        mr.read_csv(path).collect()
