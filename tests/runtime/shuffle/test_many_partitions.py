"""A shuffle's cost grows with its tasks and records, not with the maps times the reducers."""

import os
import sys
from operator import add

import pytest

import nbmapreduce as mr

SIDE = 40


@pytest.fixture(scope="module")
def one_slot(tmp_path_factory):
    with mr.start(workers=1, slots=1, store=tmp_path_factory.mktemp("store")) as cluster:
        yield cluster


def shuffled():
    pairs = mr.from_items(range(3 * SIDE), SIDE).map(lambda n: (n % 70, n))
    found = pairs.reduce_by_key(add, partitions=SIDE).collect()
    assert sorted(found) == [(key, sum(range(key, 3 * SIDE, 70))) for key in range(70)]


def count_looks(remote):
    """From now on, in this process."""
    from nbmapreduce.cluster.transport.outputs import OutputReader

    reader = sys.modules[OutputReader.__module__]
    frames = vars(reader).setdefault("real_frames", OutputReader.frames)
    reader.looks = []
    OutputReader.frames = lambda *given: reader.looks.append(1) or frames(*given)
    OutputReader._is_in_sight = lambda *_: not remote
    return os.getpid()


def looks(_):
    return len(sys.modules["nbmapreduce.cluster.transport.outputs"].looks)


@pytest.mark.parametrize("remote", [False, True])
def test_a_reducer_asks_only_for_outputs_that_have_its_part(one_slot, remote):
    assert mr.from_items([remote]).map(count_looks).collect() != [os.getpid()]
    shuffled()
    assert SIDE < mr.from_items([0]).map(looks).sum() <= 3 * SIDE


def test_likewise_inline(inline, monkeypatch):
    from nbmapreduce.executors import inline as module

    opened, read = [], module.read_frames
    monkeypatch.setattr(module, "read_frames", lambda *given: opened.append(1) or read(*given))
    shuffled()
    assert SIDE < len(opened) <= 3 * SIDE + 2 * SIDE  # the records, and the results
