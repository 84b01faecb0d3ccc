import datetime as dt
import decimal
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import nbmapreduce as mr
from nbmapreduce.core.errors import StoreError, UsageError
from nbmapreduce.records.batch import BATCH_BYTES
from nbmapreduce.storage import sink
from nbmapreduce.storage.chunks.contents import batches_in
from tests.storage.helpers import chunk_files, copy_counts, manifest_files


def save(tag, items, **options):
    return mr.from_items(items).save(tag, **options)


def zone(hours):
    return dt.timezone(dt.timedelta(hours=hours))


AWKWARD = [
    [{"id": 1}, {"id": 2, "tag": "x"}, {"id": 3, "tag": None}],
    [1, 2.5, True, (1, "a"), {3}, np.array([1.5], np.float32), "\ud800", 2**63, float("nan")],
    [dt.datetime(2020, 1, 1, tzinfo=tz) for tz in (zone(2), zone(-5), None)],
    [decimal.Decimal("1.50"), None, b"", (), [], {}],
    [("a", [1, 2]), ("b", [])],
    [None, None],
    [],
]


def test_records_come_back_with_their_types_and_order(executor):
    for number, items in enumerate(AWKWARD):
        mr.from_items(items, partitions=2).save(f"awkward:{number}")
        assert repr(mr.load(f"awkward:{number}").collect()) == repr(items)


def test_a_partition_of_changing_types_spans_chunks_in_order(folder, monkeypatch):
    monkeypatch.setattr(sink, "CHUNK_BYTES", 600_000)
    numbers = mr.from_items(range(300_000), partitions=2)
    info = numbers.map(lambda n: str(n) if n > 200_000 else n).save("mixed")
    assert len(info.chunks) > 2 and info.records == 300_000
    assert mr.load("mixed").collect() == [str(n) if n > 200_000 else n for n in range(300_000)]


def test_batches_with_different_dictionaries_are_saved(folder):
    tables = [pa.table({"c": pa.array([word] * 70_000).dictionary_encode()}) for word in "ab"]
    mr.from_arrow(pa.concat_tables(tables)).save("coded")
    assert mr.load("coded").collect() == [{"c": "a"}] * 70_000 + [{"c": "b"}] * 70_000


def test_batches_are_stored_joined_and_read_in_order_at_the_usual_size(folder):
    words = [f"{n:0100}" for n in range(100_000)]
    mr.from_items(words, partitions=1).save("words")
    data = chunk_files(folder)[0].read_bytes()
    stored = [batch.memory() for batch in batches_in("records", data, whole=True)]
    assert 2 * BATCH_BYTES < max(stored) <= sink.STORED_BATCH
    assert max(batch.memory() for batch in batches_in("records", data)) <= BATCH_BYTES
    assert mr.load("words").collect() == words
    with pytest.raises(mr.JobError, match="tag:words, record 54322"):
        mr.load("words").map(lambda word: 1 / (int(word) - 54_321)).collect()


def test_any_arrow_reader_opens_a_chunk(folder):
    save("rows", [{"n": 1, "word": "a"}])
    table = pa.ipc.open_file(chunk_files(folder)[0]).read_all()
    assert table.to_pylist() == [{"record": {"n": 1, "word": "a"}}]


def test_nothing_is_created_before_the_first_save(folder):
    assert mr.store().ls() == [] and mr.store().fsck().healthy and mr.store().prune() == 0
    with pytest.raises(StoreError, match="no tag 'absent'"):
        mr.load("absent").count()
    assert not folder.exists()


def test_versions_append_and_prune(folder):
    latest = mr.load("t")
    save("t", [1, 2])
    save("t", [3], append=True)
    assert latest.collect() == [1, 2, 3]
    save("t", [9])
    store = mr.store()
    assert store.versions("t") == [1, 2, 3] and latest.collect() == [9]
    assert mr.load("t", version=2).collect() == [1, 2, 3]
    assert store.prune(keep=2) == 1
    assert mr.load("t", version=2).collect() == [1, 2, 3]
    store.prune()
    assert store.versions("t") == [3]
    assert {path.stem for path in chunk_files(folder)} == set(store.info("t").chunks)
    with pytest.raises(StoreError, match="no version 1. Its versions are 3"):
        mr.load("t", version=1).collect()


def test_a_tag_can_be_saved_from_itself(folder):
    save("t", [1, 2])
    mr.load("t").map(lambda n: n * 10).save("t", append=True)
    assert mr.load("t").collect() == [1, 2, 10, 20]


def test_links_give_each_tag_once_through_cycles_and_diamonds(folder):
    store = mr.store()
    for name in "abcd":
        save(name, [name])
    for parent, child in ["ab", "ac", "bd", "cd", "da", "aa", "ab"]:
        store.link(parent, child)
    assert mr.load("a").collect() == ["a", "b", "d", "c"]
    assert mr.load("c").collect() == ["c", "d", "a", "b"]
    store.delete("b")
    assert mr.load("a").collect() == ["a", "c", "d"]
    store.unlink("a", "c")
    store.link("new", "a")
    assert mr.load("new").collect() == ["a"]
    with pytest.raises(StoreError, match="no tag 'b'"):
        store.link("c", "b")


def test_attributes_persist_and_survive_a_save(folder):
    save("t", [1])
    attrs = mr.store().attrs("t")
    attrs["source"] = "census"
    attrs.update(rows=1, columns=["a"])
    attrs["rows"] = True
    del attrs["columns"]
    save("t", [2])
    assert repr(dict(mr.store().attrs("t"))) == "{'source': 'census', 'rows': True}"
    for key, value in [
        (1, "x"),
        ("k", (1,)),
        ("k", float("nan")),
        ("k", "\ud800"),
        ("k", object()),
    ]:
        with pytest.raises(UsageError, match="cannot be stored"):
            attrs[key] = value
    mr.store().delete("t")
    with pytest.raises(StoreError, match="no tag"):
        attrs["source"] = "again"


def test_listing_by_prefix_keeps_similar_names_apart(folder):
    names = ["Logs:a", "logs:a", "logs:b", "logs_a", "nul", "é" * 200]
    for name in names:
        save(name, [name])
    assert mr.store().ls() == names and mr.store().ls("logs:") == ["logs:a", "logs:b"]
    assert [mr.load(name).first() for name in names] == names
    with pytest.raises(StoreError, match="Did you mean 'logs:b'"):
        mr.store().info("log:b")


@pytest.mark.parametrize(
    "name", ["", "..", "../x", "a/b", "a\\b", "a b", "a:", ":a", "a::b", "a\n", "a\0", "x" * 201, 7]
)
def test_bad_tag_names_are_refused(folder, name):
    for call in (mr.load, mr.load_index, mr.store().delete, mr.from_items([1]).save):
        with pytest.raises(UsageError, match="cannot name a tag"):
            call(name)
    assert not folder.exists()


def test_a_failed_save_leaves_the_old_version_and_no_files(folder):
    save("t", [1])
    before = chunk_files(folder)
    with pytest.raises(mr.JobError):
        mr.from_items([1, 2, 3, 0], partitions=4).map(lambda n: 1 / n).save("t")
    assert mr.load("t").collect() == [1] and chunk_files(folder) == before
    assert not list(folder.glob("volumes/*/leases/*"))


def test_a_running_job_keeps_the_chunks_of_a_deleted_tag(folder):
    mr.from_items(range(8), partitions=8).save("t")
    records = iter(mr.load("t"))
    first = next(records)
    mr.store().delete("t")
    assert [first, *records] == list(range(8))
    mr.store().prune()
    assert chunk_files(folder) == []


def test_collection_spares_a_save_in_flight(folder):
    def collect_meanwhile(n, location=str(folder)):
        from nbmapreduce.storage.admin import Admin
        from nbmapreduce.storage.local import open_storage

        Admin(open_storage(location)).prune()
        return n

    mr.from_items(range(4), partitions=4).map(collect_meanwhile).save("t")
    assert mr.load("t").collect() == [0, 1, 2, 3] and copy_counts(folder) == {2}


def test_concurrent_changes_and_prunings_lose_nothing(folder):
    save("t", [0])
    store = mr.store()

    def write(writer):
        for step in range(8):
            store.attrs("t")[f"{writer}-{step}"] = step
            if writer == 0:
                store.prune()

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(write, range(4)))
    assert len(store.attrs("t")) == 32 and store.versions("t")[-1] >= 33
    assert mr.load("t").collect() == [0]


def test_views_show_the_store_relative_to_the_working_folder(folder, monkeypatch):
    mr.from_items([1]).save("t")
    assert f"Store at {folder}:" in repr(mr.store())
    monkeypatch.chdir(folder.parent)
    for view in (mr.store(), mr.store().fsck()):
        assert "Store at store:" in view.text() and str(folder.parent) not in view.html()


def test_a_moved_store_opens(folder):
    save("t", [1, 2])
    moved = shutil.move(folder, folder.with_name("elsewhere"))
    with mr.inline(moved):
        assert mr.load("t").collect() == [1, 2] and mr.store().fsck().healthy


def test_a_newer_format_is_refused_by_name(folder):
    save("t", [1])
    (folder / "volumes/1/format/7").touch()
    for action in (mr.load("t").count, mr.store().ls, mr.store().fsck, lambda: save("u", [1])):
        with pytest.raises(StoreError, match="store format 7.*Upgrade"):
            action()
    os.remove(folder / "volumes/1/format/7")
    for path in manifest_files(folder):
        path.write_text(json.dumps({"format": 9, "anything": "else"}))
    with pytest.raises(StoreError, match="store format 9"):
        mr.load("t").count()


def test_a_store_that_is_a_file_is_a_clear_error(folder):
    folder.write_text("mine")
    with pytest.raises(StoreError, match="cannot be opened"):
        save("t", [1])
    assert folder.read_text() == "mine"


def test_saving_over_a_tag_with_links_gives_just_the_saved_records(folder, capsys):
    for name in "ab":
        save(name, [name])
        mr.store().link("all", name)
    save("all", ["c"], append=True)
    assert mr.load("all").collect() == ["c", "a", "b"]
    for _ in range(2):
        mr.load("all").map(str.upper).save("all")
        assert mr.load("all").collect() == ["C", "A", "B"]
    assert "no longer links to ['a', 'b']" in " ".join("".join(capsys.readouterr()).split())
    assert mr.load("a").collect() == ["a"]
