import dataclasses
import datetime as dt
import io
from collections import OrderedDict, namedtuple
from decimal import Decimal

import numpy as np
import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from nbmapreduce.core.seams.frames import FrameWriter, read_frames
from nbmapreduce.records import codec
from nbmapreduce.records.batch import Column, Origin, Pairs, Rows, concat
from nbmapreduce.records.wire import from_frame, to_frame

scalars = st.sampled_from(
    [
        st.integers(),
        st.floats(),
        st.text(st.characters(), max_size=3),
        st.binary(max_size=3),
        st.booleans(),
        st.sampled_from([Decimal("1.0"), Decimal("1.00"), np.int32(1), bytearray(b"a"), 1, True]),
        st.sampled_from([dt.date(2020, 1, 1), OrderedDict(a=1), {1}, {1: 2}, "\ud800", (), {}]),
    ]
)
shapes = st.recursive(
    scalars,
    lambda inner: st.one_of(
        inner.map(lambda values: st.lists(values, max_size=3)),
        inner.map(lambda values: st.none() | values),
        st.lists(inner, min_size=1, max_size=3).map(lambda fields: st.tuples(*fields)),
        st.tuples(inner, inner).map(st.one_of),
        st.dictionaries(st.sampled_from(["a", "b", "", "\x1f0"]), inner, max_size=2).map(
            st.fixed_dictionaries
        ),
    ),
    max_leaves=5,
)
columns = shapes.flatmap(lambda values: st.lists(values, max_size=6))


@settings(max_examples=300)
@given(columns)
def test_values_come_back_with_their_types(values):
    array = codec.encode(values)
    assert repr(codec.decode(array)) == repr(values)
    assert repr(from_frame(to_frame(Column(array[1:]))).rows()) == repr(values[1:])


@given(columns, columns)
def test_batches_of_any_two_forms_join_exactly(first, second):
    joined = concat([Column(codec.encode(first)), Rows(second), Column(codec.encode(second))])
    assert repr(joined.rows()) == repr(first + second + second)


def test_ordinary_rows_need_no_pickle():
    rows = [{"a": 1, "b": ("x", [1.5, None])}, None]
    assert codec.decode(codec.encode_native(rows)) == rows
    assert codec.encode_native([{"a": 1, "b": 2}, {"b": 2, "a": 1}]) is None


def test_a_value_that_contains_itself_is_pickled():
    ring = []
    ring.append(ring)
    (back,) = codec.decode(codec.encode([ring]))
    assert isinstance(back[0][0][0], list)


def test_a_frame_keeps_both_halves_and_the_path():
    batch = Pairs(Column(pa.array([1, 2])), Rows([{1}, None])).at(Origin("a.txt"))
    back = from_frame(to_frame(batch))
    assert (back.rows(), back.origin.path) == ([(1, {1}), (2, None)], "a.txt")


def test_an_output_file_gives_each_part_its_frames_in_order(tmp_path):
    file = io.BytesIO()
    writer = FrameWriter(file)
    for part, frame in [(2, b"a"), (0, b"b" * 300_001), (2, b"ccc")]:
        writer.write(part, frame)
    writer.finish()
    (tmp_path / "out").write_bytes(file.getvalue())
    parts = [list(map(bytes, read_frames(str(tmp_path / "out"), part))) for part in range(4)]
    assert parts == [[b"b" * 300_001], [], [b"a", b"ccc"], []]


@given(st.lists(st.text("aé\n\ud800", max_size=3) | st.sampled_from([1, True, None]), max_size=3))
def test_long_columns_come_back_too(values):
    values = values * 1100
    assert repr(codec.decode(codec.encode(values))) == repr(values)


def test_numpy_values_travel_as_one_column_and_are_stored_as_pickles():
    for values in [list(np.arange(12.0).reshape(2, 2, 3)), list(np.arange(3)), [np.ones(2, bool)]]:
        pairs = codec.tuple_array([codec.numpy_array(codec.stack(values * 2))] * 2)[len(values) :]
        column, expected = from_frame(to_frame(Column(pairs))), repr([(v, v) for v in values])
        assert repr(column.rows()) == expected and not codec.has_pickles(column.array().type)
        stored = column.array_to_store(set())
        assert stored.type == codec.encode(column.rows()).type
        assert repr(codec.decode(stored)) == expected


@dataclasses.dataclass
class Node:
    link: object


class Upgraded(Node):
    def __setstate__(self, state):
        self.link = state["link"] + 1


Visit = namedtuple("Visit", "path size")


def test_many_instances_travel_as_each_alone_would():
    def sent(records):
        return from_frame(to_frame(Rows(records))).rows()

    for make in Node, lambda n: Visit("/", n), lambda n: Node([n]):
        assert repr(sent(records := list(map(make, range(40))))) == repr(records)
    assert [node.link for node in sent(list(map(Upgraded, range(40))))] == list(range(1, 41))
    for node in (rings := list(map(Node, range(40)))):
        node.link = node
    assert all(node.link is node for node in sent(rings))
