"""The planner as a function of plain data: no executor, driver or file takes part."""

import dataclasses

import pytest
from msgspec import structs

import nbmapreduce as mr
from nbmapreduce.core.sizes import MB
from nbmapreduce.plan import nodes
from nbmapreduce.plan import operators as op
from nbmapreduce.plan.context import PlanContext, reads
from nbmapreduce.plan.planner import plan
from nbmapreduce.records.ports import Split


def splits(count, size=MB):
    return [Split(label="", size=size)] * count


def word_count():
    words = mr.read_text("never-opened.txt").flat_map(str.split)
    return words.map(lambda word: (word, 1)).reduce_by_key(lambda a, b: a + b)._node


def test_a_word_count_is_two_stages_with_a_shuffle_between():
    root = word_count()
    (read,) = reads(root)
    last = plan(root, PlanContext({read: splits(3)})).draft.seal(op.Keep())
    (first,) = last.inputs()
    assert first.stage.name == "read_text → flat_map → map"
    assert (len(first.stage.tasks), first.writer.partitions) == (3, 3)
    assert last.stage.name == "reduce_by_key"


def test_a_cached_node_needs_no_splits():
    root = word_count()
    filling = plan(root, PlanContext({reads(root)[0]: splits(2)}, to_cache={root}))
    assert reads(root, filling.caches) == []
    assert plan(root, PlanContext({}, filling.caches)).draft.stored is filling.caches[root]


@pytest.mark.parametrize(("size", "head"), [(MB, op.ReadSplit), (100 * MB, op.ReadJoined)])
def test_only_a_small_side_is_broadcast(size, head):
    root = mr.read_files("left").join(mr.read_files("right"))._node
    left, right = reads(root)
    context = PlanContext({left: splits(4, 100 * MB), right: splits(1, size)})
    assert isinstance(plan(root, context).draft.branches[0].head, head)


def test_making_a_node_pickles_nothing_and_leaves_nothing_to_change():
    @dataclasses.dataclass
    class Point:
        x: int

    points = mr.from_items([Point(1)])
    assert points.union()._node.setup
    assert nodes.Union((points._node,)).setup == ()
    assert not any(isinstance(field, set | list | dict) for field in structs.astuple(points._node))
