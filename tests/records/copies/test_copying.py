import collections
import dataclasses
import datetime
import enum
import fractions
import threading
from xml.etree import ElementTree

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from nbmapreduce.records.copies.copying import all_immutable, copied, copied_all
from nbmapreduce.records.copies.ownership import owned

Point = collections.namedtuple("Point", "x tags")
Colour = enum.Enum("Colour", "RED")


@dataclasses.dataclass
class Box:
    item: object


@dataclasses.dataclass(slots=True)
class Slotted:
    item: object


def test_no_mutable_part_is_shared():
    inner = [1]
    holders = [Point(1, inner), Box(inner), Slotted(inner), collections.deque([inner])]
    record = (*holders, {"a": inner}, {(1, 2): inner}, collections.defaultdict(list, a=inner))
    twin, before = copied(record), repr(record)
    inner.append(2)
    assert repr(twin) == before


def test_an_xml_element_is_copied_whole():
    text = b'<a n="1">x<b m="2">y<c /></b>z</a>'
    root = ElementTree.fromstring(text)
    twin, child = copied((root, root[0]))
    root[0].set("m", "3")
    root[0][0].text = "new"
    root.clear()
    assert ElementTree.tostring(twin) == text and twin[0] is child
    deep = ElementTree.fromstring("<a>" * 40 + "</a>" * 40)
    assert (twin := copied(deep)) is not deep and len(list(twin.iter())) == 40


def test_a_view_of_an_array_is_copied():
    whole = np.zeros(4)
    twin = copied({"half": whole[:2]})
    whole += 1
    assert twin["half"].tolist() == [0, 0]


def test_a_view_of_a_buffer_is_copied():
    buffer = bytearray(b"ab")
    twin = owned([memoryview(buffer)])
    buffer[0] = 0
    assert twin[0] == b"ab"


def test_only_a_record_that_something_else_holds_is_copied():
    record = {"tags": [1]}
    address = id(record)
    record = owned(record)
    assert id(record) == address
    tags = record["tags"]
    assert owned(record)["tags"] is not tags


def test_markers_and_what_cannot_be_pickled_keep_their_identity():
    for marker in object(), Colour.RED, len, Box:
        assert copied([Slotted(marker)])[0].item is marker
    lock = threading.Lock()
    assert copied(Box(lock)).item is lock


def test_a_calendar_week_keeps_its_field_names():
    assert copied([datetime.date(2024, 2, 29).isocalendar()])[0].week == 9


def test_a_cycle_is_copied_as_a_cycle():
    ring = [1]
    ring.append(ring)
    twin = copied(ring)
    assert twin is not ring and twin[1] is twin


def test_immutable_records_are_not_copied():
    records = [("a", (1, 2.0)), None, "b"]
    assert copied_all(records) is records
    nested = [("a", ([],))]
    assert copied_all(nested)[0][1][0] is not nested[0][1][0]


def test_a_part_that_is_held_twice_stays_one():
    inner, rows = [1], [{"n": n} for n in range(20)]
    twin = copied([Slotted(inner), inner, Box(inner), Slotted(inner), rows, rows[3], rows * 2])
    assert twin[0].item is twin[1] is twin[2].item is twin[3].item is not inner
    assert twin[4][3] is twin[5] is twin[6][3] is twin[6][23] is not rows[3]
    [(key, value)] = copied_all([(inner, inner)])
    assert key is value is not inner


MAKERS = [
    list,
    tuple,
    lambda parts: dict(enumerate(parts)),
    lambda parts: collections.defaultdict(list, enumerate(parts)),
    lambda parts: collections.Counter(dict(enumerate(parts))),
    lambda parts: collections.OrderedDict(enumerate(parts)),
    lambda parts: Point(len(parts), parts),
    lambda parts: Box(parts[0] if parts else None),
    lambda parts: parts + parts[:1],
    lambda parts: {len(parts), (1, "a")},
]
nested = st.recursive(
    st.sampled_from([1, "a", None, Colour.RED, fractions.Fraction(1, 3), ()]),
    lambda inner: st.builds(
        lambda make, parts: make(parts), st.sampled_from(MAKERS), st.lists(inner, max_size=3)
    ),
    max_leaves=8,
)


def mutable_parts(value):
    """The id of each, as often as it is met."""
    own = [id(value)] if isinstance(value, list | dict | set | Box) else []
    parts = vars(value) if isinstance(value, Box) else value
    parts = parts.values() if isinstance(parts, dict) else parts
    if isinstance(value, list | dict | tuple | Box):
        return own + [each for part in parts for each in mutable_parts(part)]
    return own


@given(st.lists(nested, min_size=1, max_size=3))
def test_many_records_are_copied_as_each_alone_would_be(few):
    records = few * 16
    twins, seen = copied_all(records), set(mutable_parts(tuple(records)))
    assert repr(twins) == repr(records)
    assert all_immutable(records) <= (not seen)
    for record, twin in zip(records, twins, strict=True):
        old, new = mutable_parts(record), mutable_parts(twin)
        assert list(map(new.index, new)) == list(map(old.index, old)) and seen.isdisjoint(new)
        seen.update(new)


@given(nested, st.data())
def test_an_owned_record_has_no_part_that_something_else_holds(template, data):
    record = copied([template])
    held = record
    while isinstance(held, list | tuple) and held and data.draw(st.booleans()):
        held = held[-1]
    record = owned(record)
    assert record == [template] and set(mutable_parts(record)).isdisjoint(mutable_parts(held))


@dataclasses.dataclass(slots=True, frozen=True)
class Frozen:
    item: object


class Mixed(Slotted):
    pass


def test_slots_and_deques_are_copied_with_all_that_they_have():
    ring, mixed = Slotted(None), Mixed([1])
    ring.item, mixed.note = ring, mixed.item
    record = [Frozen([1]), Frozen([2]), collections.deque([[3]], maxlen=2), Slotted([4])]
    *twins, ring_twin, mixed_twin = copied([*record, ring, mixed])
    assert repr(twins) == repr(record) and twins[0].item is not record[0].item
    assert twins[2][0] is not record[2][0] and ring_twin.item is ring_twin is not ring
    assert mixed_twin.item is mixed_twin.note is not mixed.item


def test_many_cycles_are_copied_as_cycles():
    boxes = [Box(None) for _ in range(20)]
    for box in boxes:
        box.item = [box]
    assert all(t is not b and t.item[0] is t for t, b in zip(copied_all(boxes), boxes, strict=True))


def test_a_cycle_through_a_list_and_an_instance_stays_one_cycle():
    siblings = [Box(None), Slotted(None)]
    siblings[0].item = siblings[1].item = siblings
    twin = copied(siblings)
    assert twin[0].item is twin[1].item is twin is not siblings


class ReadOnlyProxy:
    __slots__ = ("target",)

    def __init__(self, target):
        object.__setattr__(self, "target", target)

    def __getattr__(self, name):
        return getattr(self.target, name)

    def __setattr__(self, name, value):
        raise AttributeError(name)


def test_slots_are_copied_whatever_the_class_does_with_attributes():
    proxy = ReadOnlyProxy([1])
    copied(proxy).append(2)
    assert proxy.target == [1]


def test_an_ordered_dict_keeps_its_attributes():
    table = collections.OrderedDict(a=1)
    table.notes = ["x"]
    for twin in copied(table), copied_all([table] * 20)[0]:
        assert twin == table and twin.notes == ["x"] and twin.notes is not table.notes
