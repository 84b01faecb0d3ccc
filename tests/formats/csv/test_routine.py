"""A scan that passes over routine blocks finds what one that parses every block finds."""

import random

import pytest

import nbmapreduce as mr
from nbmapreduce.formats.csv import routine, scan, survey
from nbmapreduce.formats.read import blocks

pytestmark = pytest.mark.usefixtures("inline")
COLUMNS = [
    lambda chance: str(chance.randrange(-50, 5000)),
    lambda chance: chance.choice(["a b", '"x, ""y"""', "", "\xe9"]),
    lambda chance: chance.choice(["3.1", "3.2", "NA"]),
    lambda chance: chance.choice(["true", "false", ""]),
    lambda chance: f"{chance.gauss(0, 99):.2f}",
]
ODD_CELLS = [
    *["007", "+1", "-0", "1.5", "3.10", "1e3", '"1,5"', "1,5", " 7", "x", "null", "nan", '"12"'],
    *["9" * 16, "9" * 20, "0.12345678901234567891", "9007199254.740993123", "1e999"],
    *['"a\nb"', '"a"b', '"', '5" pipe', '"a\\"b"', "a\rb", "\udcff"],
]
ODD_LINES = ["", ",,,,", "a,b,c,d,e", "# a remark", "1,2", "1,a,3.1,true,1.5,"]


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK", 600)
    monkeypatch.setattr(routine, "SMALLEST_BLOCK", 0)
    monkeypatch.setattr("nbmapreduce.formats.csv.findings.MOST_FRACTIONS", 10)
    monkeypatch.setattr("nbmapreduce.formats.csv.survey.read_if_small", lambda piece: None)
    monkeypatch.setattr(blocks, "read_if_small", lambda piece: None)


def table():
    chance = random.Random(0)
    return [list("abcde"), *([cell(chance) for cell in COLUMNS] for _ in range(100))]


def assert_alike(rows, write, monkeypatch, ending="\n"):
    text = "".join(",".join(row) + ending for row in rows)
    path = write("a.csv", text.encode(errors="surrogateescape"))
    scans = []
    monkeypatch.setattr(
        scan,
        "scan_pieces",
        lambda *given: scans.extend(found := survey.scan_pieces(*given)) or found,
    )

    def findings():
        scans.clear()
        try:
            answer = repr(mr.read_csv(path, split_size=10**6).collect())
        except mr.MapReduceError as error:
            answer = str(error)
        twins = [{name: each.twins for name, each in s.fractions.items()} for s in scans]
        return answer, twins, [(s.revised, s.starts, list(s.asides)) for s in scans]

    quick = findings()
    monkeypatch.setattr(routine.Routine, "fits", lambda self, data: False)
    assert quick == findings()


@pytest.mark.parametrize("cell", ODD_CELLS, ids=ascii)
def test_an_odd_cell_far_down(write, monkeypatch, cell):
    for column in range(len(COLUMNS)):
        rows = table()
        rows[80][column] = cell
        with monkeypatch.context() as patch:
            assert_alike(rows, write, patch)


@pytest.mark.parametrize("line", ODD_LINES)
def test_an_odd_line_far_down(write, monkeypatch, line):
    rows = table()
    rows[80] = [line]
    assert_alike(rows, write, monkeypatch, "\r\n")


def test_only_the_first_block_is_parsed(write, monkeypatch):
    parsed, parse = [], survey.parse_block
    monkeypatch.setattr(survey, "parse_block", lambda *given: parsed.append(1) or parse(*given))
    path = write("a.csv", "".join(",".join(row) + "\n" for row in table()))
    assert mr.read_csv(path).count() == 100
    assert len(parsed) == 1
