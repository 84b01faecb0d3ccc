"""A large captured value is pickled, sent and loaded once while unchanged, and every edit shows."""

import gc
import os
import subprocess
import sys
import weakref
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import psutil
import pytest

import nbmapreduce as mr
from nbmapreduce.closures import capture, task_scope
from nbmapreduce.closures.capturing import bulk
from nbmapreduce.closures.inventory import Inventory
from tests.cluster.faults.helpers import until


def large_table():
    return {f"key {n}": n for n in range(100_000)}


def once(function):
    return mr.from_items([0], 1).map(function).collect()[0]


@pytest.fixture(scope="module")
def own_cluster(tmp_path_factory):
    with mr.start(workers=2, slots=1, store=tmp_path_factory.mktemp("store")) as cluster:
        yield cluster


def blob_files(cluster):
    return {(p.name, p.stat().st_ino) for p in Path(cluster.embedded.scratch).rglob("*.blob")}


@pytest.mark.parametrize(
    "edit",
    [
        "v['n'] = 1.0",
        "v['n'] = True",
        "v['n'] = v.pop('n')",
        "v['m'] = v.pop('last')",
        "v['lists'][0].append(v['lists'][1].pop(0))",
        "v['pair'][1].add(2)",
        "v['last']['a'] += 1",
        "v['groups'].default_factory = set",
    ],
)
def test_an_inventory_sees_every_edit(edit):
    v = {"n": 1, "lists": [[1], [2]], "pair": (1, {1}), "groups": defaultdict(list)}
    v["last"] = Counter("a")
    inventory = Inventory.of(v, 100)
    assert inventory.is_intact()
    exec(edit)
    assert not inventory.is_intact()


def test_what_could_change_unseen_has_no_inventory():
    cyclic = []
    cyclic += [cyclic] * 9
    for value in [np.zeros(1)], {1: bytearray(1)}, defaultdict(lambda: 0), cyclic:
        assert Inventory.of(value, 10_000) is None


def test_a_dict_is_pickled_again_only_after_an_edit(inline, monkeypatch):
    table, pickled, pack = large_table(), [], bulk.pack
    monkeypatch.setattr(bulk, "pack", lambda v, *rest: pickled.append(v is table) or pack(v, *rest))
    earlier = mr.from_items([0]).map(lambda _: table["key 7"])
    assert once(lambda _: table["key 8"]) == 8 and sum(pickled) == 1
    table["key 7"] += 1
    assert once(lambda _: table["key 7"]) == 8 and sum(pickled) == 2
    assert earlier.collect() == [7]


def test_a_later_job_takes_over_a_dict_unless_a_task_changed_it():
    table = large_table()
    closure = capture(lambda: table, "f")
    fetch = {blob.id: blob.data for blob in closure.blobs}.__getitem__

    def task(job):
        with task_scope(job, in_notebook=False):
            return closure.load(fetch)()

    first = task("first")
    assert task("second") is first
    with task_scope("third", in_notebook=False):
        assert closure.load(fetch)() is first
        assert task("beside it") is not first
    task("fourth")["key 7"] = -1
    assert task("fifth") == table


def test_a_dict_is_sent_and_loaded_once_and_dropped_with_the_variable(own_cluster):
    table = large_table()

    def loaded():
        found = mr.from_items(range(8), 8).map(lambda _: (os.getpid(), id(table), table["key 7"]))
        return set(found.collect())

    seen = loaded()
    files = blob_files(own_cluster)
    for _ in range(2):
        assert once(abs) == 0
        gc.collect()
        seen |= loaded()
    assert files and files <= blob_files(own_cluster)
    assert len(seen) == len({pid for pid, _, _ in seen})
    table["key 7"] = -1
    assert {value for _, _, value in loaded()} == {-1}
    table = None
    assert once(abs) == 0
    until(lambda: gc.collect() is not None and not blob_files(own_cluster))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads the process's memory maps")
def test_an_array_is_mapped_from_one_file(own_cluster):
    model = {"weights": np.arange(1_000_000.0).reshape(1000, -1).T}

    def look(_):
        start = model["weights"].ctypes.data
        for mapping in psutil.Process().memory_maps(grouped=False):
            low, high = (int(end, 16) for end in mapping.addr.split("-"))
            if low <= start < high:
                return os.stat(mapping.path).st_ino, model["weights"][1, 0]
        return None

    def seen():
        return set(mr.from_items(range(8), 8).map(look).collect())

    ((file, value),) = seen() | seen()
    model["weights"][1, 0] = 7
    ((other_file, edited),) = seen()
    assert (value, edited) == (1, 7) and other_file != file


def test_a_task_has_its_own_copy_of_an_array_to_write_to(executor):
    scratch = np.zeros(1_000_000)

    def total(n):
        scratch[:] = n
        return scratch.sum()

    assert mr.from_items([1, 2], 2).map(total).collect() == [1e6, 2e6]
    assert once(lambda _: scratch.sum()) == 0 == scratch.sum()


def test_an_array_is_copied_once_and_not_kept_alive():
    values = {"array": np.full(1_000_000, 0.125)}  # unlike any that an earlier job may still hold
    first, second = (capture(values["array"], "array").blobs[-1] for _ in range(2))
    assert first is second and len(first.data) > 8_000_000
    gone = weakref.ref(first)
    del first, second, values["array"]
    gc.collect()
    assert gone() is None


def test_a_saved_class_takes_its_array_along(inline):
    class Scored:
        weights = np.arange(1_000_000)

        def __init__(self, n):
            self.n = n

    mr.from_items([5]).map(Scored).checkpoint("scoring").save("scored")
    code = f"import nbmapreduce as mr; mr.inline(store={str(inline.store_path)!r})"
    code += "; print(mr.load('scored').first().weights[5])"
    assert subprocess.check_output([sys.executable, "-c", code]).strip() == b"5"


def test_a_checkpoint_sees_an_edit_to_an_array(inline):
    weights = np.zeros(1_000_000)
    for expected in 0, 1:
        weights[5] = expected
        assert mr.from_items([5]).map(lambda n: weights[n]).checkpoint("w").collect() == [expected]
