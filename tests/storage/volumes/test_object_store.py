import shutil

import fsspec
import pytest
from moto.server import ThreadedMotoServer

import nbmapreduce as mr
from nbmapreduce.core.errors import StoreError
from nbmapreduce.storage.local import open_storage


@pytest.fixture
def bucket(monkeypatch):
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    options = {"endpoint_url": endpoint, "key": "test", "secret": "test"}
    monkeypatch.setitem(fsspec.config.conf, "s3", options)
    fsspec.filesystem("s3").mkdir("tags")
    yield "s3://tags/store"
    server.stop()


def test_an_object_store_holds_the_same_format_as_a_folder(bucket, tmp_path):
    with mr.inline(bucket):
        assert mr.store().ls() == []
        mr.from_items([1, 2], partitions=2).save("t")
        mr.from_items([3]).save("t", append=True)
        mr.from_items([("a", 1), ("a", 2)]).save_index("index")
        assert mr.store().prune() == 1
        assert mr.load("t").collect() == [1, 2, 3] and mr.load_index("index")["a"] == [1, 2]
    volume = open_storage(bucket).volumes()[0]
    with pytest.raises(FileExistsError):
        volume.create("format/1", b"other")
    fsspec.filesystem("s3").get(bucket, str(tmp_path / "copy"), recursive=True)
    shutil.rmtree(tmp_path / "copy/volumes/0")
    with mr.inline(tmp_path / "copy"):
        assert mr.load("t").collect() == [1, 2, 3] and mr.load_index("index")["a"] == [1, 2]


def test_an_unknown_protocol_is_a_clear_error():
    with mr.inline("nowhere://store"), pytest.raises(StoreError, match="cannot be opened"):
        mr.store().ls()
