import collections
import dataclasses
import datetime as dt
import enum
import os
import random
import subprocess
import sys
from bisect import bisect_left, bisect_right
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbmapreduce.records import codec
from nbmapreduce.records.batch import FEW, Column, Pairs, PickedTexts, Rows, TextSpans, concat
from nbmapreduce.records.grouping import group_keys, one_nan, stable_order
from nbmapreduce.records.hashing import hash_keys, stable_hash
from nbmapreduce.records.order import Order, order_key

ints = st.integers(-3, 3) | st.sampled_from([-(2**63), 2**63 - 1, 2**61 - 1, 2**61, -(2**61)])
floats = st.sampled_from([0.0, -0.0, 1.5, float("inf")])
texts = st.text("aé\x00\U0001f600\uffff", max_size=2)
kinds = [ints, floats, texts, st.booleans(), st.tuples(texts, st.tuples(ints, floats))]
columns = st.sampled_from(kinds).flatmap(lambda keys: st.lists(keys, min_size=1, max_size=12))


def in_arrow(keys):
    keys = keys * FEW
    return keys, Column(codec.encode_native(keys))


@given(columns)
def test_arrow_and_python_hash_alike(keys):
    assert hash_keys(Column(codec.encode(keys))).tolist() == list(map(stable_hash, keys))


@given(columns, st.booleans())
def test_arrow_groups_as_a_dict_does(keys, with_none):
    keys, column = in_arrow(keys + [None] * with_none)
    groups, distinct = group_keys(column), list(dict.fromkeys(keys))
    assert sorted(map(repr, groups.keys.rows())) == sorted(map(repr, distinct))
    assert groups.keys.take(groups.codes).rows() == keys


@given(columns, st.booleans())
def test_arrow_sorts_and_searches_as_python_does(few, reverse):
    keys, column = in_arrow(few)
    expected = sorted(range(len(keys)), key=keys.__getitem__, reverse=reverse)
    assert Order().argsort(column, reverse).tolist() == expected
    bounds = sorted(few[::2])
    found = Order().search(Rows(bounds), column, after_equal=reverse)
    assert found.tolist() == [(bisect_right if reverse else bisect_left)(bounds, k) for k in keys]


@pytest.mark.parametrize("longest", [6, 15, 18])
@pytest.mark.parametrize("as_tuples", [False, True])
def test_many_keys_group_exactly(longest, as_tuples):
    rng = random.Random(longest)
    words = ["".join(rng.choices("\x00abcdefg", k=rng.randint(0, longest))) for _ in range(90_000)]
    keys = rng.choices(words, k=200_000)
    keys = [(key, len(key) % 3 - 1) for key in keys] if as_tuples else keys
    groups = group_keys(Column(codec.encode_native(keys)[3:]))
    assert len(groups.keys) == len(set(keys[3:]))
    assert groups.keys.take(groups.codes).rows() == keys[3:]


def test_spans_group_where_they_lie():
    rng = random.Random(0)
    words = ["".join(rng.choices("\x00aé", k=rng.randint(0, 9))) for _ in range(9000)]
    pieces, keys = [], []
    for _ in range(2):
        some = rng.choices(words, k=20_000)
        sizes = np.array([len(word.encode()) for word in some])
        data, starts = np.frombuffer(" ".join(some).encode(), np.uint8), np.cumsum(sizes + 1)
        pieces.append(TextSpans(data, (starts - sizes - 1)[::-1], sizes[::-1].astype(np.int8)))
        keys += some[::-1]
    groups = group_keys(whole := concat(pieces))
    assert "_array" not in vars(whole) and len(groups.keys) == len(set(keys))
    assert groups.keys.take(groups.codes).rows() == keys == whole.rows()
    assert whole.slice(5, 9).rows() == keys[5:9]


@pytest.mark.parametrize("as_tuples", [False, True])
def test_picked_texts_group_without_a_copy(as_tuples):
    rng, pieces, keys = random.Random(0), [], []
    for words in ["a", "", "é", "a", "unused"], ["b", "é", "a" * 20, "", "unused"]:
        picks = np.array(rng.choices(range(4), k=9000), np.int32)
        pieces.append(PickedTexts(codec.encode(words), picks, 0))
        keys += [words[pick] for pick in picks]
    batch = whole = concat(pieces)
    if as_tuples:
        zeros = rng.choices([0.0, -0.0, 1.5], k=len(keys))
        batch, keys = Pairs(whole, Column(codec.encode(zeros))), list(zip(keys, zeros, strict=True))
    groups = group_keys(batch)
    assert "_array" not in vars(whole)
    assert sorted(map(repr, groups.keys.rows())) == sorted(map(repr, dict.fromkeys(keys)))
    assert groups.keys.take(groups.codes).rows() == keys == batch.rows()
    assert batch.slice(8998, 9003).rows() == keys[8998:9003]


@pytest.mark.parametrize("count", [0, 100, 5000, 140_000])
@pytest.mark.parametrize("bits", [1, 8, 9, 16, 17, 24, 25, 32, 33, 62])
def test_codes_of_any_width_are_ordered_stably(count, bits):
    rng = np.random.default_rng(bits)
    codes = rng.choice(np.append(rng.integers(1 << bits, size=count // 3), (1 << bits) - 1), count)
    assert np.array_equal(stable_order(codes), np.argsort(codes, kind="stable"))


def test_tuples_of_wide_tuples_group_and_sort():
    top = 2**30 - 1
    keys = [(first, inner) for first in range(40) for inner in [(top, top), (0, 0), (7, top)]]
    keys, column = in_arrow(keys[::-1])
    groups = group_keys(column)
    assert groups.keys.take(groups.codes).rows() == keys
    assert sorted(groups.keys.rows()) == sorted(set(keys))
    assert Order().argsort(column).tolist() == sorted(range(len(keys)), key=keys.__getitem__)


NOON = dt.datetime(2020, 1, 1, 12, tzinfo=dt.UTC)


@pytest.mark.parametrize(
    "equal",
    [
        [1, 1.0, True, Decimal("1.00"), Fraction(1), np.int8(1), np.float32(1), np.True_, 1 + 0j],
        [0.5, Decimal("0.5"), np.float64(0.5)],
        [float("nan"), np.float32("nan"), Decimal("nan")],
        ["a", np.str_("a")],
        [NOON, NOON.astimezone(dt.timezone(dt.timedelta(hours=2)))],
        [(1, "a"), (1.0, "a")],
        [frozenset([0, 8]), frozenset([8.0, 0])],
    ],
)
def test_equal_keys_share_a_hash_an_order_and_a_group(equal):
    assert len(set(map(stable_hash, equal))) == 1
    assert all(order_key(key) == order_key(equal[0]) for key in equal)
    assert len(group_keys(Rows(equal)).keys) == 1


def test_the_hash_does_not_depend_on_the_process():
    key = ("a", None, b"b", frozenset("xy"), 2.5)
    code = f"import nbmapreduce as mr; print(mr.stable_hash({key!r}))"
    env = os.environ | {"PYTHONHASHSEED": "7"}
    assert int(subprocess.check_output([sys.executable, "-c", code], env=env)) == stable_hash(key)


def test_pandas_stays_out_of_a_job_and_only_task_processes_get_a_hook_for_it():
    code = """
import operator, sys
import nbmapreduce as mr

def use_pandas(_):
    assert "pandas" not in sys.modules
    import pandas as pd, pyarrow as pa
    return (
        pa.array(pd.Series([1, float("nan")])).null_count,
        pa.array([pd.NA, pd.NaT], from_pandas=True).null_count,
    )

def job():
    pairs = mr.from_items(range(20_000)).map(lambda x: (str(x % 700), x / 2))
    pairs.reduce_by_key(operator.add).join(pairs.group_by_key()).sort(lambda p: p[0]).collect()

with mr.start(workers=1, slots=1):
    job()
    assert mr.from_items([0]).map(use_pandas).collect() == [(1, 2)]
assert "pandas" not in sys.modules
with mr.inline():
    job()
assert not [hook for hook in sys.meta_path if "nbmapreduce" in type(hook).__module__]
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@dataclasses.dataclass(frozen=True)
class Cell:
    x: object
    y: object
    note: int = dataclasses.field(default=0, compare=False)


Named = collections.namedtuple("Named", "x y")
nans = st.builds(float, st.just("nan"))
days = st.dates(dt.date(2020, 1, 1), dt.date(2020, 1, 3))
Suit = enum.Enum("Suit", "SPADES HEARTS")
moments = [st.datetimes(), st.datetimes(timezones=st.sampled_from([None, dt.UTC])), st.timedeltas()]
leaves = [
    ints,
    floats | nans,
    texts,
    days,
    *moments,
    st.sampled_from(Suit),
    st.sampled_from([1, 1.0, True, None, 2**70, "\ud800"]),
]
object_kinds = st.recursive(
    st.sampled_from(leaves),
    lambda kinds: (
        st.builds(st.frozensets, kinds, max_size=st.just(2))
        | st.builds(st.tuples, kinds, kinds)
        | kinds.map(lambda keys: st.lists(keys, max_size=2).map(tuple))
        | st.builds(st.builds, st.sampled_from([Cell, Named]), kinds, kinds)
    ),
    max_leaves=3,
)


@given(object_kinds.flatmap(lambda keys: st.lists(keys, min_size=1, max_size=8)))
def test_many_objects_hash_sort_and_group_as_each_alone_would(few):
    assert hash_keys(Rows(few * 32)).tolist() == list(map(stable_hash, few)) * 32
    expected = sorted(range(len(few)), key=lambda row: order_key(few[row]))
    assert Order().argsort(Rows(few)).tolist() == expected
    codes = group_keys(Rows(few * (FEW // len(few) + 1))).codes[: len(few)].tolist()
    alike = list(map(one_nan, few))
    assert list(map(codes.index, codes)) == list(map(alike.index, alike))


def test_a_dataclass_groups_by_its_compared_fields_under_the_first_key():
    keys = group_keys(Rows([Cell(n % 2, 0, note=n) for n in range(FEW)])).keys.rows()
    assert [key.note for key in keys] == [0, 1]


class Span(collections.namedtuple("Span", "start stop")):
    __slots__ = ()

    def __len__(self):
        return self.stop - self.start


class ByName(collections.namedtuple("ByName", "start stop")):
    __slots__ = ()

    def __getitem__(self, name):
        return getattr(self, name)


@pytest.mark.parametrize("kind", [Span, ByName])
def test_a_tuple_with_its_own_length_or_indexing_is_keyed_by_its_members(kind):
    plain = [(n % 40, n % 40 + 1) for n in range(100, 0, -1)]
    keys = Rows([kind(*pair) for pair in plain])
    assert hash_keys(keys).tolist() == list(map(stable_hash, plain))
    assert Order().argsort(keys).tolist() == sorted(range(100), key=plain.__getitem__)
    assert keys.memory() > 0
