"""Real workers, killed and replaced. Healing is seen on the disk, so no test sets it off."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import nbmapreduce as mr
from nbmapreduce.api.current import using
from nbmapreduce.cluster.transport import addresses, volumes
from nbmapreduce.cluster.transport.http_client import Http, Refused
from nbmapreduce.core.errors import StoreError
from nbmapreduce.storage.admin import Admin
from nbmapreduce.storage.volumes.volume import checksum
from tests.storage.helpers import chunk_files, copy_counts, eventually, flip_bit, manifest_files

PROBE = "tmp/0123456789abcdef.draft"
TOTAL = sum(range(1000))


def save_numbers(tag="numbers"):
    return mr.from_items(range(1000), partitions=4).save(tag)


def holders(cluster):
    found = {}
    for row in cluster.relation("hb_chunk"):
        found.setdefault(row["chunk"], []).append(row["worker"])
    return found


def test_killing_one_holder_gives_the_right_sum_and_killing_both_names_the_chunk(tmp_path):
    with mr.start(workers=2, slots=1, store=tmp_path / "store") as cluster:
        assert mr.store().ls() == [] and not (tmp_path / "store").exists()
        info = save_numbers()
        save_numbers("doomed")
        assert all(len(set(holders(cluster)[handle])) == 2 for handle in info.chunks)
        assert [
            r["chunk"] for r in cluster.relation("fchunk") if r["tag"] == "numbers"
        ] == info.chunks
        first, second = cluster.workers
        first.kill()
        assert mr.load("numbers").sum() == TOTAL and not mr.store().fsck().healthy
        mr.store().delete("doomed")
        second.kill()
        with pytest.raises(mr.MapReduceError, match=f"chunk {info.chunks[0]}"):
            mr.load("numbers").sum()
        assert not mr.store().fsck().healthy
        cluster.add_worker()
        cluster.add_worker()
        assert mr.load("numbers").sum() == TOTAL and mr.store().ls() == ["numbers"]
        eventually(lambda: {p.stem for p in chunk_files(tmp_path / "store")} == set(info.chunks))


def test_a_dead_workers_chunks_are_copied_then_trimmed_and_a_worker_can_be_drained(tmp_path):
    with mr.start(workers=3, slots=1, store=tmp_path) as cluster:
        save_numbers()
        dead, drained, _ = cluster.workers
        dead.kill()
        eventually(lambda: {len(set(names)) for names in holders(cluster).values()} == {2})
        assert mr.store().fsck(repair=False).healthy and "offline" in repr(mr.store())
        with pytest.raises(StoreError, match="Add a worker first"):
            mr.store().drain(drained)
        cluster.add_worker()
        eventually(lambda: copy_counts(tmp_path) == {2})
        mr.store().drain(drained)
        save_numbers("later")
        assert not any(drained.name in names for names in holders(cluster).values())
        drained.kill()
        assert mr.store().fsck(repair=False).healthy and mr.load("numbers").sum() == TOTAL


def test_a_lone_worker_heals_silent_damage_and_a_deleted_volume_by_itself(tmp_path):
    with mr.start(workers=1, slots=1, store=tmp_path):
        save_numbers()
        assert copy_counts(tmp_path) == {2}
        files = {
            path: path.read_bytes() for path in chunk_files(tmp_path) + manifest_files(tmp_path)
        }

        def restored():
            return all(path.exists() and path.read_bytes() == data for path, data in files.items())

        for path in (chunk_files(tmp_path)[0], manifest_files(tmp_path)[-1]):
            before = path.stat()
            flip_bit(path)
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        eventually(restored)
        for volume in "01":
            (tmp_path / "volumes" / volume).rename(tmp_path / "gone")
            shutil.rmtree(tmp_path / "gone")
            assert mr.load("numbers").sum() == TOTAL
            eventually(restored)


def test_a_store_that_appears_beside_an_idle_cluster_is_healed_unasked(tmp_path):
    with mr.start(workers=2, slots=1, store=tmp_path / "store"):
        assert mr.from_items(range(1000)).sum() == TOTAL
        with mr.inline(tmp_path / "elsewhere"):
            save_numbers()
        chunk_files(tmp_path / "elsewhere")[0].unlink()
        (tmp_path / "elsewhere").rename(tmp_path / "store")
        eventually(lambda: copy_counts(tmp_path / "store") == {2})


def test_two_clusters_of_different_sizes_share_a_folder(tmp_path):
    with mr.start(workers=1, slots=1, store=tmp_path) as small:
        with mr.start(workers=3, slots=1, store=tmp_path) as large:

            def append(cluster, numbers):
                with using(cluster):
                    for number in numbers:
                        mr.from_items([number]).save("shared", append=True)

            save_numbers()
            with ThreadPoolExecutor(2) as threads:
                list(threads.map(append, [small, large], [range(5), range(5, 10)]))
        with using(small):
            assert mr.load("numbers").sum() == TOTAL
            assert sorted(mr.load("shared").collect()) == list(range(10))


def test_a_new_cluster_knows_where_saved_data_lies_from_its_first_job(tmp_path):
    with mr.inline(tmp_path):
        save_numbers()
    with mr.start(workers=2, slots=1, store=tmp_path) as cluster:
        assert mr.load("numbers").sum() == TOTAL
        assert {attempt.locality for attempt in mr.last_job().attempts} == {"node"}
        with mr.inline(tmp_path):
            save_numbers("by-another")
        assert sorted(row["tag"] for row in cluster.relation("file")) == ["by-another", "numbers"]


def test_a_save_survives_the_death_of_a_worker_and_of_the_master(tmp_path):
    def wait_for_go(n, folder=str(tmp_path)):
        import time

        if n == 900:
            open(f"{folder}/waiting", "w").close()
            while not os.path.exists(f"{folder}/go"):
                time.sleep(0.01)
        return n

    with mr.start(workers=3, slots=1, store=tmp_path / "store") as cluster:

        def disturb():
            try:
                eventually(
                    lambda: (tmp_path / "waiting").exists() and chunk_files(tmp_path / "store")
                )
                cluster.workers[0].kill()
                cluster.master.kill()
            finally:
                (tmp_path / "go").touch()

        with ThreadPoolExecutor(1) as thread:
            disturbed = thread.submit(disturb)
            mr.from_items(range(1000), partitions=8).map(wait_for_go).save("numbers")
        disturbed.result()
        assert mr.load("numbers").collect() == list(range(1000))
        eventually(lambda: mr.store().fsck(repair=False).healthy)


def test_volumes_on_another_host_are_used_over_http(cluster, monkeypatch):
    save_numbers("remote")
    monkeypatch.setattr(addresses.WorkerProcess, "is_here", lambda self: False)
    monkeypatch.setattr(volumes, "RANGE_BYTES", 1000)
    volume = cluster.storage().volumes()[0]
    for data in (b"", os.urandom(3000), os.urandom(3001)):
        volume.replace(PROBE, data)
        assert volume.read(PROBE) == data and volume.checksum(PROBE) == checksum(data)
    with pytest.raises(FileExistsError):
        volume.create(PROBE, b"other")
    volume.delete(PROBE)
    with pytest.raises(FileNotFoundError):
        volume.read(PROBE)
    mr.from_items([("a", 1)]).save_index("remote:index")
    assert mr.load_index("remote:index")["a"] == [1]
    Admin(cluster.storage()).link("remote:all", "remote")
    assert mr.load("remote:all").sum() == TOTAL
    assert [r["parent"] for r in cluster.relation("fqpath") if r["tag"] == "remote:all"] == [
        "remote"
    ]


def test_chunk_routes_need_the_token_and_stay_inside_the_volume(cluster):
    from msgspec.structs import replace

    handle = save_numbers("guarded").chunks[0]
    volume = cluster.storage().volumes()[0]
    http, base = volume._http, volume._url
    assert http.fetch("GET", f"{base}/files/chunks/{handle}.arrow").startswith(b"ARROW1")
    stranger = Http(replace(http.access, token="wrong"))
    attempts = [
        (stranger, f"{base}/files/chunks/{handle}.arrow", 401),
        (stranger, "/storage/layout", 401),
    ]
    for name in ("chunks/../../1/format/1", "chunks/%2e%2e/x", "..", "/absolute", "chunks\\..\\x"):
        attempts.append((http, f"{base}/files/{name}", 403))
    attempts.append((http, f"{base.rpartition('/')[0]}/%2e%2e/files/format/1", 403))
    for client, url, status in attempts:
        with pytest.raises(Refused) as refusal:
            client.fetch("GET", url)
        assert refusal.value.status == status
    stranger.close()
