import pytest

import nbmapreduce as mr
from nbmapreduce.core import display
from nbmapreduce.storage.status import StoreStatus
from nbmapreduce.storage.volumes.layout import VolumeInfo
from nbmapreduce.views.storage import ROWS_SHOWN, render_storage


def test_the_latest_tag_is_shown_and_any_other_can_be(folder):
    mr.from_items(range(30), partitions=30).save("a-large")
    for number in range(ROWS_SHOWN):
        mr.from_items([1]).save(f"m:{number}")
    mr.from_items([1]).save("z-latest")
    store = mr.store()
    assert "z-latest" in store.html() and "a-large" not in store.html()
    assert "a-large" in store.show("a").html() and "1 tag, 30 chunks" in store.show("a").text()


def test_a_watch_that_has_ended_gives_no_verdict(folder, monkeypatch):
    renderers = []
    monkeypatch.setattr(display, "live", lambda render, seconds: renderers.append(render))
    mr.from_items([1]).save("t")
    mr.store().watch()
    live, last = map(renderers[0], (False, True))
    assert "healthy" in live and "healthy" not in last and "no longer current" in last


def test_an_offline_volume_is_named_as_one():
    status = StoreStatus("store", [VolumeInfo("0", state="offline"), VolumeInfo("1")])
    assert "Offline: volume 0" in render_storage(status)


def test_a_password_in_the_stores_url_is_not_shown():
    with mr.inline("memory://ada:hunter2@secret-store"):
        with pytest.raises(mr.MapReduceError, match="no tag") as error:
            mr.store().info("absent")
        assert "hunter2" not in repr([error.value, mr.store(), mr.store().status()])
