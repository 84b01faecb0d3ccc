"""Mounts without hard links, disks that refuse writes, and few open files."""

import errno
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import nbmapreduce as mr
from nbmapreduce.core.errors import StoreError
from nbmapreduce.storage.volumes.location import resolve_location
from nbmapreduce.storage.volumes.volume import FolderVolume

FEW_FILES = """
import resource
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
import pyarrow as pa
import nbmapreduce as mr

with mr.start(workers=1, slots=1):
    wide = mr.from_items(range(80), partitions=80).map(lambda n: {"n": n, "b": bytes(300_000)})
    print(wide.to_arrow().num_rows)
    wide.save("wide")
    print(mr.load("wide").repartition(1).count(), mr.load("wide").to_arrow().num_rows)
"""


def failing(code):
    def fail(*args):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOTSUP, errno.ENOSYS])
def test_racing_writers_lose_nothing_without_hard_links(folder, monkeypatch, code):
    monkeypatch.setattr(os, "link", failing(code))
    mr.from_items([1, 2]).save("t")
    attrs = mr.store().attrs("t")
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda n: attrs.update({str(n): n}), range(16)))
    assert len(attrs) == 16 and mr.load("t").collect() == [1, 2] and mr.store().fsck().healthy


@pytest.mark.parametrize("code", [errno.EROFS, errno.ENOSPC, errno.EACCES])
def test_a_store_that_refuses_writes_says_why_and_is_still_read(cluster, monkeypatch, code):
    mr.from_items([1, 2]).save("refusing")
    monkeypatch.setattr(FolderVolume, "_synced_draft", failing(code))
    for change in (mr.from_items([3]).save, mr.store().delete):
        with pytest.raises(
            StoreError, match=f"{os.strerror(code)}.*writable and has room"
        ) as error:
            change("refusing")
        assert "add_worker" not in str(error.value)
    assert mr.load("refusing").collect() == [1, 2]


@pytest.mark.skipif(os.name != "posix", reason="needs setrlimit")
def test_more_pieces_can_be_held_than_files_can_be_open(tmp_path):
    done = subprocess.run([sys.executable, "-c", FEW_FILES], cwd=tmp_path, capture_output=True)
    assert done.stdout.split() == [b"80"] * 3, done.stderr.decode()


def test_a_file_url_names_the_folder_that_it_was_made_from(tmp_path):
    assert resolve_location((tmp_path / "my store").as_uri()) == str(tmp_path / "my store")
