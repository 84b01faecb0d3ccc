"""The stores in `fixtures` were written once, by the `write_` functions. Never write them again."""

import datetime as dt
import json
import shutil
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath

import pyarrow as pa
import pytest

import nbmapreduce as mr
from nbmapreduce.storage.chunks import definitions as chunks
from tests.storage.helpers import manifest_files

FIXTURES = Path(__file__).parent / "fixtures"
ROWS = [{"word": "whale", "span": (1, 2.5), "pages": [3, None]}, None]
MIXED = [1, "\ud800", 2**70, {3}, Decimal("1.50"), dt.date(2020, 2, 29), KeyError("k"), {1: b""}]
KEYS = [
    *("whale", "\ud800", b"b", -1, 2**70, 0.5, Fraction(1, 3), None, float("nan"), ()),
    *((1, ("a", None)), frozenset({1, "a"}), uuid.UUID(int=5), PurePosixPath("/A"), range(3)),
    *(dt.date(2020, 2, 29), dt.timedelta(1, 2), dt.time(1, 2), dt.datetime(2020, 1, 2, 3)),
    dt.datetime(2020, 1, 2, 3, tzinfo=dt.UTC),
]
SHAPES = {
    "integers": [0, -1, 2**63 - 1, None],
    "floats": [0.5, -0.0, float("inf"), float("nan")],
    "booleans": [True, False, None],
    "text": ["", "whale", "é\U0001f40b"],
    "bytes": [b"", b"\0\xff"],
    "pairs": [("a", 1), ("b", 2), ("a", 3)],
    "groups": [("a", [1, 2]), ("b", [])],
    "nested": [(1, ("a", {"x": [0.5]})), (2, ("b", {"x": []}))],
    "times": [dt.datetime(2020, 1, 2, 3, 4, 5, 6), dt.datetime(1900, 1, 1)],
    "empty": [],
}
CELL = """
import nbmapreduce as mr

class Point:
    def __init__(self, x):
        self.x = x

    def doubled(self):
        return 2 * self.x

mr.from_items([Point(21)]).save("instances")
mr.from_items([Point(1)]).map(lambda point: {point.x}).save("plain-from-instances")
"""


def write_fixture(folder):
    with mr.inline(folder):
        store = mr.store()
        for tag in ("books:rows", "books:rows", "deleted"):
            mr.from_items(ROWS, partitions=1).save(tag)
        store.delete("deleted")
        store.prune()
        mr.from_items(MIXED, partitions=1).save("books:rows", append=True)
        store.link("books", "books:rows")
        store.attrs("books")["source"] = "Gutenberg"
        mr.from_items([(key, n) for n, key in enumerate(KEYS)], partitions=1).save_index("keys")
        mr.from_items([("a", 1), ("b", 2), ("a", 3)], partitions=1).save_index("words")
        exec(compile(CELL, "<cell>", "exec"), vars(__import__("__main__")))


def write_shapes(folder):
    with mr.inline(folder):
        for tag, records in SHAPES.items():
            mr.from_items(records, partitions=1).save(tag)
        mr.from_items(range(6), partitions=3).save("parts")


def write_appends(folder):
    with mr.inline(folder):
        mr.from_items(range(16), partitions=16).save("log")
        for number in range(16, 20):
            mr.from_items([number]).save("log", append=True)
        mr.store().prune(keep=3)
        mr.store().attrs("log")["source"] = "meter"


def unpacked(name, folder):
    shutil.unpack_archive(FIXTURES / f"{name}.zip", folder)
    return folder / name


def layout(folder):
    """What a store's files say, without what is random or depends on the time."""
    volume = Path(folder, "volumes", "0")
    found = {}
    for path in volume.glob("tags/*/*.json"):
        manifest = json.loads(path.read_bytes())["manifest"]
        found[path.relative_to(volume)] = [sorted(manifest)] + [
            (sorted(chunk), pa.ipc.open_file(volume / f"chunks/{chunk['handle']}.arrow").schema)
            for chunk in manifest["chunks"]
        ]
    return found


def test_each_shape_opens_and_is_still_written_the_same_way(tmp_path):
    stored = unpacked("format-1-shapes", tmp_path)
    with mr.inline(stored):
        assert mr.store().fsck(repair=False).healthy
        for tag, records in {**SHAPES, "parts": list(range(6))}.items():
            assert repr(mr.load(tag).collect()) == repr(records)
    write_shapes(tmp_path / "new")
    assert len(layout(stored)) == len(SHAPES) + 1 and layout(tmp_path / "new") == layout(stored)


def test_format_2_opens_and_is_still_written_the_same_way(tmp_path):
    stored = unpacked("format-2", tmp_path)
    with mr.inline(stored):
        assert mr.store().fsck(repair=False).healthy and mr.store().versions("log") == [3, 4, 5, 6]
        for version, count in [(3, 18), (4, 19), (6, 20)]:
            assert mr.load("log", version).collect() == list(range(count))
    write_appends(tmp_path / "new")
    assert layout(tmp_path / "new") == layout(stored)


def test_a_tag_of_format_1_goes_on_in_format_2_with_its_files_unchanged(tmp_path):
    stored = unpacked("format-1-shapes", tmp_path)
    before = {path: path.read_bytes() for path in manifest_files(stored)}
    with mr.inline(stored):
        mr.from_items(range(6, 20), partitions=14).save("parts", append=True)
        mr.from_items([20]).save("parts", append=True)
        assert mr.load("parts").collect() == list(range(21)) and mr.load("parts", 1).count() == 6
    after = {path: path.read_bytes() for path in manifest_files(stored)}
    assert before.items() <= after.items()
    assert {json.loads(data)["format"] for data in after.values()} == {1, 2}


@pytest.fixture
def store(tmp_path):
    with mr.inline(unpacked("format-1", tmp_path)):
        yield mr.store()


def test_the_stored_fixture_opens(store):
    assert store.fsck(repair=False).healthy
    assert store.ls("books") == ["books", "books:rows"] and not store.ls("deleted")
    assert store.versions("books:rows") == [2, 3] and store.attrs("books") == {
        "source": "Gutenberg"
    }
    assert mr.load("books:rows", version=2).collect() == ROWS
    assert repr(mr.load("books").collect()) == repr(ROWS + MIXED)
    keys, words = mr.load_index("keys"), mr.load_index("words")
    assert [keys[key] for key in KEYS] == [[n] for n in range(len(KEYS))]
    assert dict(words) == {"a": [1, 3], "b": [2]}


def test_another_python_opens_plain_data_and_says_why_not_instances(store, monkeypatch, capsys):
    monkeypatch.setattr(chunks, "PYTHON", "cpython-399")
    assert mr.load("plain-from-instances").collect() == [{1}]
    with pytest.raises(mr.MapReduceError, match="Point"):
        mr.load("instances").collect()
    shown = " ".join("".join(capsys.readouterr()).split())
    assert "saved by cpython-311" in shown and "this is cpython-399" in shown


@pytest.mark.skipif(chunks.PYTHON != "cpython-311", reason="the class is stored as 3.11 bytecode")
def test_the_stored_class_opens(store):
    assert mr.load("instances").map(lambda point: point.doubled()).collect() == [42]
