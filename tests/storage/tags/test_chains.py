"""Versions that list only the chunks that they add."""

from collections import deque

import pytest

import nbmapreduce as mr
from nbmapreduce.core.errors import StoreError
from nbmapreduce.storage.tags import chains
from nbmapreduce.storage.volumes.volume import FolderVolume
from tests.storage.helpers import chunk_files, flip_bit, manifest_files
from tests.storage.upkeep.test_damage import away

FIRST = list(range(16))


@pytest.fixture
def forgetful(monkeypatch):
    """Each read is that of a fresh process."""
    monkeypatch.setattr(chains, "_recent", deque(maxlen=0))


def begin():
    mr.from_items(FIRST, partitions=16).save("t")


def append(*numbers):
    return [mr.from_items([number]).save("t", append=True) for number in numbers]


def test_a_late_append_reads_and_writes_no_more_than_an_early_one(folder, monkeypatch):
    begin()
    handled = []
    for method in ("read", "_entry"):
        original = getattr(FolderVolume, method)
        counted = lambda *args, original=original: handled.append(args) or original(*args)  # noqa: E731
        monkeypatch.setattr(FolderVolume, method, counted)
    costs = []
    for number in range(40):
        handled.clear()
        append(number)
        costs.append(len(handled))
    assert 0 < costs[-1] == costs[1]
    sizes = sorted(path.stat().st_size for path in manifest_files(folder))[:-2]
    assert sizes[-1] <= sizes[0] + 4


def test_every_version_is_whole_before_and_after_a_pruning(folder, forgetful):
    begin()
    append(16, 17)
    store = mr.store()
    store.attrs("t")["a"] = 1
    info = append(18)[0]
    assert (info.records, len(info.chunks)) == (19, 19) and store.infos() == [info]
    assert {row.version for row in store.status().chunks} == {5}
    assert [mr.load("t", version).count() for version in store.versions("t")] == [
        16,
        17,
        18,
        18,
        19,
    ]
    assert store.prune(keep=3) == 2 and len(manifest_files(folder)) == 6
    assert mr.load("t", 3).collect() == list(range(18)) and store.fsck().healthy
    assert mr.load("t").collect() == list(range(19))


def test_a_volume_that_missed_a_pruning_catches_up(folder, forgetful):
    begin()
    append(16, 17)
    back = away(folder, "1")
    mr.store().prune()
    back()
    mr.store().fsck()
    away(folder, "0")
    assert mr.load("t").collect() == list(range(18))


@pytest.mark.parametrize("harm", [flip_bit, lambda path: path.unlink()])
def test_a_broken_chain_is_an_error_and_nothing_is_collected(folder, forgetful, harm):
    begin()
    append(16, 17, 18)
    before = chunk_files(folder)
    first, second = folder.glob("volumes/*/tags/*/1.2.json")
    harm(first)
    assert mr.load("t").count() == 19
    harm(second)
    with pytest.raises(StoreError, match="version 2 of the tag 't' is damaged or missing"):
        mr.load("t").count()
    assert not mr.store().fsck().healthy and chunk_files(folder) == before
    assert mr.store().ls() == ["t"] and mr.load("t", 1).collect() == FIRST
    mr.store().delete("t")
    assert chunk_files(folder) == []


def test_chains_written_with_no_volume_in_common_both_survive(folder, forgetful):
    begin()
    for volume, numbers in [("1", (100, 101)), ("0", (200,))]:
        back = away(folder, volume)
        append(*numbers)
        back()
    store = mr.store()
    store.fsck()
    assert mr.load("t").collect() == [*FIRST, 100, 101]
    assert mr.load("t", 2).collect() == [*FIRST, 200]
    assert mr.load(store.ls()[-1]).collect() == [*FIRST, 100] and store.fsck().healthy


def test_a_masters_relations_follow_appends(cluster):
    mr.from_items(FIRST, partitions=16).save("chained")
    for number in (16, 17):
        info = mr.from_items([number]).save("chained", append=True)
    assert cluster.storage().remembered("chained").chunks == info.chunks
    assert mr.load("chained").collect() == list(range(18))
