"""Each verb for tables against pandas, NumPy or Counter, on random tables cut at random."""

import datetime
import itertools
import math
import random
from collections import Counter, defaultdict

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import nbmapreduce as mr

DAY = datetime.date(2024, 1, 1)


def random_rows(rng, size):
    def gappy(value):
        return None if rng.random() < 0.1 else value

    return [
        {
            "id": number,
            "shop": gappy(rng.choice(["oslo", "rome", "", "İzmir"])),
            "qty": gappy(rng.randrange(-3, 6)),
            "price": gappy(round(rng.gauss(0, 10), 1)),
            "day": gappy(DAY + datetime.timedelta(rng.randrange(9))),
        }
        for number in range(size)
    ]


@pytest.fixture(params=[(0, 0), (1, 1), (2, 40), (3, 41), (4, 3300), (5, 3301)], ids=str)
def table(request, inline):
    """Over 1,024 rows a partition, the verbs take their paths in Arrow."""
    seed, size = request.param
    rng = random.Random(seed)
    rows, partitions = random_rows(rng, size), rng.randint(1, 3 if size > 100 else 7)
    if seed % 2:
        return rows, mr.from_arrow(pa.Table.from_pylist(rows), partitions)
    return rows, mr.from_items(rows, partitions)


def frame(rows):
    return pd.DataFrame(rows, columns=["id", "shop", "qty", "price", "day"])


def ids(rows):
    return [row["id"] for row in rows]


@pytest.mark.parametrize("key", ["qty", "day", ["shop", "price"]])
def test_columns_order_rows_as_in_pandas_with_missing_values_last(table, key):
    rows, data = table
    for reverse, first, one in [(False, data.bottom, data.min), (True, data.top, data.max)]:
        expected = list(frame(rows).sort_values(key, ascending=not reverse, kind="stable")["id"])
        assert ids(data.sort(key, reverse)) == expected
        assert ids(first(30, key)) == expected[:30]
        assert not rows or one(key)["id"] == expected[0]


def test_counting_is_counters(table):
    rows, data = table
    assert data.most_common(4, "price") == Counter(r["price"] for r in rows).most_common(4)
    counts = Counter((row["shop"], row["qty"]) for row in rows)
    assert data.most_common(None, ["shop", "qty"]) == counts.most_common()
    some = data.select("shop", "qty")
    assert {tuple(row.values()): n for row, n in some.frequencies()} == counts
    assert Counter(tuple(row.values()) for row in some.distinct()) == Counter(set(counts))
    assert [(tuple(row.values()), n) for row, n in some.most_common(3)] == counts.most_common(3)


def test_top_by_key_is_pandas_head_of_each_sorted_group(table):
    rows, data = table
    expected = defaultdict(list)
    for number in frame(rows).sort_values("qty", ascending=False, kind="stable")["id"]:
        expected[rows[number]["shop"]].append(rows[number])
    found = data.key_by("shop").top_by_key(3, "qty").to_dict()
    assert found == {shop: members[:3] for shop, members in expected.items()}


@pytest.mark.parametrize("how", ["inner", "left", "right", "outer"])
def test_join_on_is_pandas_merge(table, how):
    rows, data = table
    others = [{"qty": n // 2, "price": n * 1.5, "tag": str(n)} for n in range(4, 16)]
    joined = data.join(
        mr.from_items(others, 2), how, random.Random(len(rows)).choice([None, 2]), on="qty"
    )
    right = pd.DataFrame(others)
    expected = frame(rows).astype({"qty": float}).merge(right, how, "qty", suffixes=("", "_right"))
    wanted = expected.astype(object).where(expected.notna(), None).to_dict("records")
    if not rows:  # an empty Dataset has no columns
        wanted = others if how in ("right", "outer") else []
    assert Counter(tuple(r.items()) for r in joined) == Counter(tuple(r.items()) for r in wanted)


def test_a_clashing_column_has_one_name_though_some_left_rows_lack_it(executor):
    left, right = [{"k": 1, "v": 1}, {"k": 2}], mr.from_items([{"k": k, "v": -k} for k in (1, 2)])
    for how in ("right", "outer"):
        joined = mr.from_items(left, 2).join(right, how, on="k").sort("k").collect()
        assert joined == [{"k": 1, "v": 1, "v_right": -1}, {"k": 2, "v_right": -2}]
    for how, tasks in [("inner", 1), ("inner", 2), ("left", 1), ("left", 2)]:
        with pytest.raises(mr.MapReduceError, match="'v' would be .* differ in their keys"):
            mr.from_items(left, tasks).join(right, how, on="k").collect()
    twice = right.join(right, on="k").join(right, on="k").sort("k")
    assert twice.first() == {"k": 1, "v": -1, "v_right": -1, "v_right_right": -1}


def test_each_join_of_a_union_names_its_own_columns(inline):
    def run():
        right = mr.from_items([{"k": 1, "v": 2}])
        one, other = (mr.from_items([{"k": 1, name: 1}]).join(right, on="k") for name in "vw")
        return one.union(other).checkpoint("joins").collect()

    assert run() == run() == [{"k": 1, "v": 1, "v_right": 2}, {"k": 1, "w": 1, "v": 2}]
    assert mr.last_job().summary.reused == ["2 of 2 partitions of checkpoint 'joins'"]


def test_describe_and_histogram_are_pandas_and_numpys(table):
    rows, data = table
    found = data.describe()
    assert list(found) == (list(rows[0]) if rows else [])
    for name, summary in found.items():
        values = frame(rows)[name].dropna()
        assert (summary.count, summary.missing) == (len(values), len(rows) - len(values))
        assert (summary.distinct, summary.estimated) == (values.nunique(), set())
        assert [n for _, n in summary.common] == list(values.value_counts()[:10])
        assert all((values == value).sum() == n for value, n in summary.common)
        if len(values):
            assert (summary.min, summary.max) == (values.min(), values.max())
        if len(values) and name in ("id", "qty", "price"):
            assert (summary.mean, summary.median) == pytest.approx((values.mean(), values.median()))
    for bins in (7, [-5, 0, 2.5]):
        counts, edges = np.histogram(frame(rows)["price"].dropna().astype(float), bins)
        histogram = data.histogram(bins, "price")
        assert (histogram.counts, histogram.edges) == (list(counts), list(edges))
        assert histogram.left_out == len(rows) - counts.sum()


def test_choosing_records(table):
    rows, data = table
    assert data.head() == rows[:10]
    assert data.limit(len(rows) * 2 // 3).collect() == rows[: len(rows) * 2 // 3]
    assert data.select("day", "id", "qty").collect() == [
        {name: row[name] for name in ("day", "id", "qty")} for row in rows
    ]
    parts = [ids(part) for part in data.random_split([3, 0, 1], seed=1)]
    assert sorted(itertools.chain(*parts)) == ids(rows)
    assert parts[1] == [] and abs(len(parts[2]) - len(rows) / 4) <= 2 * math.sqrt(len(rows))
    sample = data.take_sample(20, seed=1)
    assert len(set(ids(sample))) == min(20, len(rows))
    assert sample == data.take_sample(20, seed=1) == [rows[number] for number in ids(sample)]
    pairs = data.map(lambda row: row["id"]).product(mr.from_items("ab"))
    assert sorted(pairs) == list(itertools.product(ids(rows), "ab"))


def test_partition_by_places_pairs_in_input_order(table):
    rows, data = table
    placed = data.key_by("id").partition_by(3, lambda key, n: key % n)
    assert placed.partitions == 3
    assert placed.values().map_partitions(lambda part: [ids(part)]).collect() == [
        ids(rows)[start::3] for start in range(3)
    ]


def test_take_sample_is_fair_to_partitions_of_any_size(inline):
    data = mr.from_items(range(100), 1).union(mr.from_items(range(100, 1000), 1))
    assert 30 < sum(n < 100 for n in data.take_sample(500, seed=3)) < 70


def test_equal_dicts_are_one_row_whatever_their_order_and_nesting(executor):
    rows = [{"b": [1, {"c": 2}], "a": 1}, {"a": 1.0, "b": [1, {"c": 2}]}, {"a": 1, "b": (1,)}]
    rows += [{"a": 1, "b": [1]}, {"a": 1}, {"b": 1}, {}, 1]
    found = mr.from_items(rows, 3).frequencies().skip_bad_records(5).collect()
    assert sorted(map(repr, found)) == sorted(
        map(repr, [(rows[0], 2)] + [(r, 1) for r in rows[2:]])
    )
    with pytest.raises(mr.JobError, match="dict cannot be a key"):
        mr.from_items([({"a": 1}, 1)]).reduce_by_key(max).collect()


def test_dict_rows_spill_without_changing_the_result(tmp_path):
    table = pa.table({"b": [f"{n % 9000:090}" for n in range(30_000)], "a": [1] * 30_000})
    results = []
    for memory in ("1MB", "1GB"):
        with mr.inline(memory=memory):
            results.append(mr.from_arrow(table, 2).frequencies(1).collect())
    assert results[0] == results[1]
    assert len(results[0]) == 9000


def test_describe_copes_with_nested_mixed_and_missing_values(executor):
    rows = [
        {"mixed": 1, "tags": ["a"], "number": 1, "array": np.ones(2), "nothing": None},
        {"mixed": "one", "tags": ["a"], "number": 2.5},
        {"mixed": "two", "tags": {"a": 1}, "number": math.nan},
        {"number": 10**30},
    ]
    found = mr.from_items(rows, 2).describe()
    assert (found["mixed"].type, found["mixed"].min, found["mixed"].missing) == (
        "str | int",
        None,
        1,
    )
    assert found["tags"].common == [(["a"], 2), ({"a": 1}, 1)]
    number = found["number"]
    assert (number.type, number.count, number.median, number.max) == ("float", 3, 2.5, 10**30)
    assert (found["array"].distinct, found["nothing"].missing) == (None, 4)
    assert "str | int" in repr(found) and "str | int" in found.html()
    assert list(mr.from_items([("a", 1)]).describe()) == ["key", "value"]


def test_describe_marks_its_estimates_which_are_close(inline):
    values = np.random.default_rng(1).lognormal(size=200_000)
    values[::10] = 7.0
    found = mr.from_arrow(pa.table({"x": values}), 5).describe()["x"]
    assert found.estimated == {"distinct", "median", "common"}
    assert found.distinct == pytest.approx(180_001, rel=0.03)
    assert found.median == pytest.approx(np.median(values), rel=0.005)
    assert found.common[0] == (7.0, 20_000)
    assert found.figure("median").startswith("~")


def test_views_keep_text_as_text(inline):
    data = mr.from_items([{"<b>": "<script>\x1b", "n": 1}] * 2)
    for view in (data.head(), data.describe(), data.select("n").histogram(key="n")):
        assert "<script>" not in view.html() and "<b><b>" not in view.html()
        assert "\x1b" not in repr(view)
    assert "&lt;script&gt;" in data.head().html()
    assert 'white-space:pre">&#39;a  b' in mr.from_items(["a  b"]).head().html()


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda data: data.flatMap, "Use flat_map"),
        (lambda data: data.groupby, "group_by_key"),
        (lambda data: data.value_counts, "most_common"),
        (lambda data: data.show, "head"),
        (lambda data: data.compute, "collect"),
        (lambda data: data.subtract, "anti"),
        (lambda data: data.colect, "Did you mean collect"),
        (lambda data: data.histogram("a"), "key='a'"),
        (lambda data: data.histogram(), "takes numbers"),
        (lambda data: data.most_common("a"), "key='a'"),
        (lambda data: data.select(), "a column's name"),
        (lambda data: data.describe()["b"], "no column 'b'"),
        (lambda data: data.key_by("a").to_dict(), "more than once"),
        (lambda data: data.random_split([0, 0]), "not all zero"),
    ],
)
def test_a_slip_is_told_what_to_write(inline, slip, advice):
    data = mr.from_items([{"a": 1}, {"a": 1}])
    with pytest.raises(mr.MapReduceError, match=advice):
        slip(data)
    assert not hasattr(data, "flatMap")
