"""Crashes, flipped bits and lost volumes, with no master to help."""

import os
import shutil
import signal
import subprocess
import sys
from itertools import combinations, product

import pytest

import nbmapreduce as mr
from nbmapreduce.storage.manifest import Chunk, Manifest, seal, unseal
from nbmapreduce.storage.volumes.layout import VolumeInfo
from nbmapreduce.storage.volumes.placement import in_turn, spread, wanted
from nbmapreduce.storage.volumes.volume import FolderVolume
from tests.storage.helpers import chunk_files, copy_counts, flip_bit, manifest_files

OLD, NEW = list(range(10)), list(range(10, 20))

SAVE_UNTIL = """
import itertools, os, signal, sys
import nbmapreduce as mr

event, folder, nth = sys.argv[1:]
seen = itertools.count(1)

def die(name, arguments):
    if name == event and any(os.sep + folder + os.sep in str(a) for a in arguments):
        if next(seen) == int(nth):
            os.kill(os.getpid(), signal.SIGKILL)

sys.addaudithook(die)
with mr.inline():
    mr.from_items(range(10, 20), partitions=2).save("t")
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
@pytest.mark.parametrize(
    ("event", "subfolder", "nth", "survivor"),
    [
        pytest.param("os.rename", "leases", 2, OLD, id="lease half taken"),
        pytest.param("os.rename", "chunks", 1, OLD, id="first copy synced but unnamed"),
        pytest.param("os.rename", "chunks", 2, OLD, id="between the copies of a chunk"),
        pytest.param("os.rename", "chunks", 3, OLD, id="between chunks"),
        pytest.param("os.link", "tags", 1, OLD, id="before the manifest"),
        pytest.param("os.link", "tags", 2, NEW, id="between the copies of the manifest"),
        pytest.param("os.remove", "leases", 1, NEW, id="before the lease is released"),
    ],
)
def test_sigkill_at_each_step_of_a_save(folder, event, subfolder, nth, survivor):
    mr.from_items(OLD, partitions=2).save("t")
    command = [sys.executable, "-c", SAVE_UNTIL, event, subfolder, str(nth)]
    killed = subprocess.run(command, env=os.environ | {"NBMAPREDUCE_STORE": str(folder)})
    assert killed.returncode == -signal.SIGKILL
    assert mr.load("t").collect() == survivor and mr.load("t", 1).collect() == OLD
    store = mr.store()
    assert not store.fsck().lost and store.fsck().healthy
    needed = {c for version in store.versions("t") for c in store.info("t", version).chunks}
    assert {path.stem for path in chunk_files(folder)} == needed and copy_counts(folder) == {2}
    assert not list(folder.glob("volumes/*/leases/*"))
    mr.from_items([20]).save("t", append=True)
    assert mr.load("t").collect() == [*survivor, 20]


def test_a_bit_flipped_in_any_one_file_loses_nothing_and_is_repaired(folder):
    mr.from_items(OLD, partitions=2).save("t")
    for path in chunk_files(folder) + manifest_files(folder):
        original = path.read_bytes()
        flip_bit(path)
        assert not mr.store().fsck(repair=False).healthy and path.read_bytes() != original
        assert mr.load("t").collect() == OLD
        mr.store().fsck()
        assert path.read_bytes() == original and mr.store().fsck().healthy


def test_a_reader_replaces_the_copy_that_it_passed_over(folder):
    mr.from_items(OLD, partitions=1).save("t")
    first, second = chunk_files(folder)
    flip_bit(first)
    assert mr.load("t").collect() == OLD and first.read_bytes() == second.read_bytes()


def test_every_flipped_bit_of_a_manifest_is_noticed():
    manifest = Manifest("t", 1, 1, "id", 5, chunks=(Chunk("ab", 1, "cd", 2, 3),), attrs={"é": 1})
    sound = seal(manifest)
    for bit in range(8 * len(sound)):
        flipped = bytearray(sound)
        flipped[bit // 8] ^= 1 << bit % 8
        assert unseal([flipped, sound], manifest.file) == [None, manifest]


@pytest.mark.parametrize("volume", "01")
def test_a_deleted_volume_returns_at_the_next_load(folder, volume):
    mr.from_items(OLD, partitions=3).save("t")
    shutil.rmtree(folder / "volumes" / volume)
    assert mr.load("t").collect() == OLD
    assert copy_counts(folder) == {2} and mr.store().fsck(repair=False).healthy


def test_with_both_copies_damaged_the_error_names_the_chunk_and_the_files_stay(folder):
    handle = mr.from_items(OLD, partitions=2).save("t").chunks[1]
    for path in folder.glob(f"volumes/*/chunks/{handle}.arrow"):
        flip_bit(path)
    with pytest.raises(mr.MapReduceError, match=f"chunk {handle} of the tag 't' has no sound copy"):
        mr.load("t").sum()
    assert mr.store().fsck().lost == [handle] and len(chunk_files(folder)) == 4


def test_an_unreadable_manifest_stops_collection_and_never_serves_an_old_version(folder):
    mr.from_items(OLD).save("t")
    mr.from_items(NEW).save("t")
    before = chunk_files(folder)
    for path in folder.glob("volumes/*/tags/*/1.2.json"):
        flip_bit(path)
    with pytest.raises(mr.MapReduceError, match="version 2 of the tag 't' is damaged"):
        mr.load("t").collect()
    assert not mr.store().fsck().healthy and chunk_files(folder) == before
    assert mr.load("t", 1).collect() == OLD and mr.store().ls() == ["t"]
    mr.store().delete("t")
    assert mr.store().fsck().healthy and chunk_files(folder) == []


def away(folder, volume):
    """Takes a volume away, leaving something that cannot be used, and returns the way back."""
    place, aside = folder / "volumes" / volume, folder / f"aside-{volume}"
    place.rename(aside)
    place.touch()

    def back():
        place.unlink()
        aside.rename(place)

    return back


def test_a_returning_volume_revives_neither_a_deleted_tag_nor_a_pruned_version(folder):
    for tag in ("deleted", "remade", "pruned", "pruned", "remade"):
        mr.from_items(OLD).save(tag)
    store, before = mr.store(), chunk_files(folder)
    back = away(folder, "1")
    store.delete("deleted")
    store.delete("remade")
    store.prune()
    assert chunk_files(folder) == before[: len(before) // 2]  # collection gave up
    mr.from_items(NEW).save("remade")
    back()
    store.fsck()
    assert store.ls() == ["pruned", "remade"] and store.versions("pruned") == [2]
    assert mr.load("remade").collect() == NEW and store.fsck().healthy


@pytest.mark.parametrize("first_deletes", [False, True])
def test_writers_with_no_volume_in_common_lose_nothing(folder, first_deletes):
    mr.from_items([0]).save("t")
    store = mr.store()
    back = away(folder, "1")
    store.delete("t") if first_deletes else mr.from_items(OLD).save("t")
    back()
    back = away(folder, "0")
    mr.from_items(NEW).save("t")
    back()
    store.fsck()
    found = [mr.load(tag).collect() for tag in store.ls()]
    assert found == ([NEW] if first_deletes else [NEW, OLD])
    assert store.ls()[-1].startswith("t:conflict-") and store.fsck().healthy


def test_copies_go_to_distinct_racks_and_workers_and_fill_volumes_evenly():
    volumes = [
        FolderVolume(VolumeInfo(f"{rack}{worker}{disk}", f"{rack}{worker}", rack))
        for rack in "ab"
        for worker in "01"
        for disk in "xy"
    ]
    placements = [spread(in_turn(volumes, turn), 3) for turn in range(80)]
    for chosen in placements:
        assert len({v.info.worker for v in chosen}) == 3 and len({v.info.rack for v in chosen}) == 2
    loads = [sum(volume in chosen for chosen in placements) for volume in volumes]
    assert max(loads) == min(loads) == 30
    assert set(wanted("ab", 2, [volumes[0], volumes[4]], volumes)) == {volumes[0], volumes[4]}
    assert len({v.info.rack for v in wanted("ab", 2, volumes[:2], volumes)}) == 2


@pytest.mark.parametrize("count", [4, 6])
def test_clusters_of_different_sizes_do_not_move_a_chunk_back_and_forth(count):
    def settle(handle, held, workers):
        volumes = [FolderVolume(VolumeInfo(str(n), f"w{n % workers}")) for n in range(count)]
        return {int(v.name) for v in wanted(handle, 2, [volumes[n] for n in held], volumes)}

    for handle, held, sizes in product(
        "abcdefgh", combinations(range(count), 2), combinations(range(2, count), 2)
    ):
        for workers in sizes * 2:
            held = settle(handle, held, workers)
        assert all(settle(handle, held, workers) == held for workers in sizes)


def test_collection_removes_abandoned_drafts_and_nothing_that_is_not_the_stores(folder):
    mr.from_items(OLD).save("t")
    names = ["tmp/0123456789abcdef.draft", "tmp/notes.txt", "leases/flat.json", "chunks/a.arrow"]
    paths = [folder / "volumes/0" / name for name in names]
    for path in paths:
        path.write_text("old")
        os.utime(path, (0, 0))
    mr.store().delete("t")
    assert [path.exists() for path in paths] == [False, True, True, True]
