"""A record is a value in joins, merges and partitions too, and identity is kept or refused."""

import dataclasses
import functools
import math
from collections import Counter
from itertools import islice

import numpy as np
import pytest

import nbmapreduce as mr

pytestmark = pytest.mark.usefixtures("executor")
N = 6000
TOTAL = sum(range(N))


class Node:
    def __init__(self, number):
        self.number, self.marks = number, []


@dataclasses.dataclass(unsafe_hash=True)
class Key:
    name: int
    seen: list = dataclasses.field(default_factory=list, compare=False)


def numbers():
    return mr.from_items(range(N), 2)


def refusal(action):
    with pytest.raises(mr.MapReduceError) as raised:
        action()
    return str(raised.value)


@pytest.mark.parametrize("partitions", [None, 3], ids=["broadcast", "shuffled"])
def test_each_joined_row_has_its_own_records(partitions):
    def merged(pair):
        customer, order = pair
        customer.update(order)
        return customer

    def marked(row):
        key, (node, _) = row
        node.marks.append(1)
        key.seen.append(1)
        return len(node.marks), len(key.seen)

    customers = mr.from_items([(n, {"name": f"c{n}"}) for n in range(50)], 1)
    orders = numbers().map(lambda n: (n % 50, {"amount": n}))
    rows = customers.join(orders, partitions=partitions).values().map(merged)
    assert sum(row["amount"] for row in rows.collect()) == TOTAL

    nodes = mr.from_items([(Key(n), Node(n)) for n in range(50)], 1)
    joined = nodes.join(numbers().key_by(lambda n: Key(n % 50)), partitions=partitions)
    assert Counter(joined.map(marked).collect()) == {(1, 1): N}
    assert len({id(node) for _, (node, _) in joined.collect()}) == N


def add_in_place(a, b):
    a["n"] += b["n"]
    return a


def test_a_merge_owns_its_arguments():
    one = {"n": 1}

    def words(line):
        for word in line.split():
            yield word, one

    expected = dict.fromkeys("abcd", {"n": N})
    lines = mr.from_items(["a b c d"] * N, 2)
    for pairs in (
        lines.flat_map(words),
        lines.map_partitions(lambda part: (pair for line in part for pair in words(line))),
        mr.from_items([(word, one) for word in "abcd"] * N, 2),
    ):
        assert dict(pairs.reduce_by_key(add_in_place).collect()) == expected
    assert one == {"n": 1}


def test_a_step_may_start_a_total_from_a_captured_value():
    empty = {"n": 0}

    def step(total, n):
        if total is None:
            return empty
        total["n"] += n
        return total

    pairs = mr.from_items([(n % 3, 1) for n in range(N)], 1)
    with mr.options(check_merges=False):  # it leaves out each key's first value
        totals = pairs.aggregate_by_key(None, step, add_in_place).collect()
    assert dict(totals) == dict.fromkeys(range(3), {"n": N // 3 - 1})


def test_what_a_combiner_yields_is_fixed_at_once():
    def combine(key, counts):
        reused = {}
        for count in counts:
            reused["n"] = count["n"]
            yield key, reused

    def reducer(key, counts):
        yield sum(count["n"] for count in counts)

    pairs = numbers().map(lambda n: (n % 3, {"n": n}))
    assert pairs.map_reduce(None, reducer, combiner=combine).sum() == TOTAL


def test_each_key_starts_from_its_own_zero():
    nothing = object()

    def step(total, n):
        total["seen"].append(n)
        return total

    def merge(a, b):
        a["seen"] += b["seen"]
        return a

    zero = {"seen": [], "mark": nothing}
    totals = numbers().key_by(lambda n: n % 2).aggregate_by_key(zero, step, merge)
    assert dict(totals.collect()) == {
        key: {"seen": list(range(key, N, 2)), "mark": nothing} for key in (0, 1)
    }
    assert zero["seen"] == []


def test_repeated_items_unions_and_caches_share_nothing():
    def bump(row):
        row["marks"].append(1)
        return len(row["marks"])

    row = {"marks": [], "node": Node(0)}
    items = mr.from_items([row] * N, 2)
    assert items.map(bump).sum() == N
    assert items.map_partitions(lambda rows: map(bump, rows)).sum() == N
    assert len({id(each["node"].marks) for each in items.collect()}) == N
    cached = items.map(dict).cache()
    assert cached.union(cached).map(bump).sum() == 2 * N
    cached.first()["marks"].append(1)
    assert cached.map(bump).sum() == N
    assert row["marks"] == []


def test_the_controls_of_a_shuffle_change_no_key_or_value(request):
    def spoil(key, partitions=1):
        key.seen.append(1)
        return key.name % partitions

    def reducer(key, nodes):
        yield len(key.seen) + sum(len(node.marks) for node in nodes), len(nodes)

    pairs = numbers().map(lambda n: (Key(n % 3), Node(n)))
    found = pairs.map_reduce(
        None,
        reducer,
        partitioner=None if "dask" in request.fixturenames else spoil,  # its hash seeds differ
        key_order=spoil,
        value_order=lambda node: node.marks.append(1) or node.number,
    )
    assert found.collect() == [(0, N // 3)] * 3


class Heavy(dict):
    """Claims so much memory that a group of these spills on any budget."""

    def __sizeof__(self):
        return mr.task().host.memory // (2 * N)


@pytest.mark.parametrize("row", [dict, Heavy], ids=["in memory", "on disk"])
def test_a_groups_values_keep_their_edits_and_can_be_sorted(row):
    def reducer(key, values):
        for value in values:
            value["price"] *= 2
        values.sort(key=lambda value: -value["price"])
        yield type(values) is list, [value["price"] for value in values]

    pairs = numbers().map(lambda n: (0, row(price=n)))
    assert pairs.map_reduce(None, reducer, partitions=1).collect() == [
        (row is dict, [2 * n for n in reversed(range(N))])
    ]


def test_partitions_and_batches_may_reuse_what_they_yield():
    def rows(part):
        row = {}
        for row["n"] in part:
            yield row

    def columns(batch):
        buffer = np.empty(batch.num_rows, np.int64)
        for factor in (1, 2):
            buffer[:] = batch["n"].to_numpy() * factor
            yield {"n": buffer}

    dicts = numbers().map_partitions(rows)
    assert sum(row["n"] for row in dicts.collect()) == TOTAL
    assert sum(row["n"] for row in dicts.map_batches(columns).collect()) == 3 * TOTAL


def test_a_second_pass_over_a_partition_is_refused():
    def rounds(records):
        for _ in range(2):
            for record in records:
                yield record + 1

    for function in (lambda rs: [(sum(rs), sum(1 for _ in rs))], rounds):
        for records in (mr.from_items([2, 4, 6], 1), numbers()):
            assert "records = list(records)" in refusal(records.map_partitions(function).collect)


@pytest.mark.parametrize("size", [3, N])
def test_a_partition_can_be_read_in_pieces(size):
    def chunks(records):
        while chunk := list(islice(records, 100)):
            yield from chunk

    def header_first(records):
        return [next(records), *islice(records, 5), *records]

    records = mr.from_items(range(size), 1).map_partitions(chunks).map_partitions(header_first)
    assert records.collect() == list(range(size))


def test_a_bare_object_keeps_its_identity():
    missing, other = object(), object()
    marked = numbers().map(lambda n: (n % 7, missing if n % 3 else n))
    assert marked.filter(lambda pair: pair[1] is not missing).count() == N // 3
    groups = marked.group_by_key().values().cache()
    assert groups.map(lambda values: sum(v is missing for v in values)).sum() == N // 3 * 2
    assert groups.first().count(missing) > 0
    items = mr.from_items([missing, other, other] * (N // 3), 2)
    assert dict(items.frequencies().collect()) == {missing: N // 3, other: N // 3 * 2}
    table = dict.fromkeys(range(N), other)
    assert numbers().map(table.get).filter(lambda found: found is other).count() == N


def test_a_module_knows_its_own_sentinel():
    unset = functools._NOT_FOUND
    marked = numbers().map(lambda n: unset).repartition(3)
    assert marked.filter(lambda value: value is functools._NOT_FOUND).count() == N
    assert numbers().map(lambda n: functools._NOT_FOUND).first() is unset


def test_a_test_for_nan_by_identity_is_refused():
    rows = mr.from_items([{"age": np.nan if n % 3 else 1.0} for n in range(N)], 2)
    blanks = {None, np.nan}

    def imports(r):
        from numpy import nan

        return r["age"] is nan

    for function in (
        imports,
        lambda r: r["age"] is np.nan,
        lambda r: r["age"] in (None, math.nan),
        lambda r: r["age"] in blanks,
    ):
        assert "math.isnan" in refusal(rows.filter(function).skip_bad_records(N).count)
    assert rows.filter(lambda r: math.isnan(r["age"])).count() == N // 3 * 2
    assert numbers().filter(lambda n: n is not np.nan).count() == N


def test_instances_that_are_compared_by_identity_are_refused():
    nodes = [Node(n) for n in range(N)]
    vip, root, ranks = set(nodes[:10]), nodes[0], dict.fromkeys(nodes[:10], 1)

    def is_vip(node):
        return node in vip

    few = nodes[:3]

    def among(node, others):
        return node in others

    class Marker:
        def __call__(self, node):
            return node == root

    records = mr.from_items(nodes, 2)
    for wrong in (
        records.filter(lambda node: not is_vip(node)),
        records.filter(lambda node: node is root),
        records.filter(lambda node, top=few: any(node is other for other in top)),
        records.filter(lambda node: node is nodes[0]),
        records.filter(lambda node: node in set(few)),
        records.filter(lambda node: among(node, few)),
        records.map(ranks.get),
        records.map(Marker),
        records.map_partitions(lambda part: filter(is_vip, part)),
    ):
        assert "@dataclass(frozen=True)" in refusal(wrong.count)
    assert "cannot be keys" in refusal(records.frequencies().count)


def test_captured_instances_may_be_used_in_other_ways():
    nodes = [Node(n) for n in range(10)]
    vip, root = set(nodes[:3]), nodes[0]
    assert numbers().filter(lambda n: nodes[n % 10] in vip).count() == N // 10 * 3
    records = numbers().map(Node)
    assert records.filter(lambda node: node.number == root.number).count() == 1
    assert records.filter(lambda node: any(node.number == v.number for v in vip)).count() == 3
    assert records.filter(lambda node: node.number == nodes[1].number).count() == 1
    assert records.map(lambda node: len(vip)).sum() == 3 * N


def test_a_test_for_nan_that_also_holds_for_copies_is_not_refused():
    values = mr.from_items([np.nan if n % 3 else 1.0 for n in range(N)], 2)
    assert values.filter(lambda v: v is None or v is np.nan or v != v).count() == N // 3 * 2


def test_one_late_nan_or_marker_is_found():
    rows = mr.from_items([[1.0, np.nan if n == N - 9 else 2.0] for n in range(N)], 2)
    assert "math.isnan" in refusal(rows.map(lambda row: row.count(np.nan)).sum)
    missing = "not known"
    words = mr.from_items(["known"] * N + [missing], 2)
    assert "Compare with ==" in refusal(words.filter(lambda word: word is missing).count)


def test_identity_is_refused_wherever_it_is_used():
    class Guest:
        def is_vip(self):
            return self in vip

    def marked(guest):
        guest.welcome = guest in vip
        return guest

    guests = [Guest() for _ in range(10)]
    vip = set(guests[:2])
    records = mr.from_items(guests * 60, 2)
    for wrong in (
        records.filter(lambda guest: guest.is_vip()),
        records.map(marked),
        records.key_by(lambda _: 0).group_by_key().map_values(lambda group: len(set(group))),
        records.map_partitions(lambda part: [len(set(part))]),
    ):
        assert "@dataclass(frozen=True)" in refusal(wrong.collect)
    assert not any(map(vars, guests))


def test_two_fields_that_hold_one_instance_are_equal_or_refused():
    nodes = [Node(n) for n in range(10)]
    pairs = numbers().map(lambda n: (nodes[n % 10], nodes[n % 5]))
    assert pairs.filter(lambda pair: pair[0] != pair[1]).count() == N // 2
    try:
        assert pairs.repartition(3).filter(lambda pair: pair[0] != pair[1]).count() == N // 2
    except mr.JobError as error:
        assert "by identity" in str(error)


def test_instances_may_be_edited_and_be_told_apart_where_that_is_right():
    origin = Node(0)

    def moved(node):
        node.number += 1
        return node.number - origin.number

    records = numbers().map(Node).repartition(2)
    assert records.map(moved).sum() == TOTAL + N
    assert records.map(lambda node: (str(node), origin.number)).count() == N
    groups = records.key_by(lambda node: node.number % 2).group_by_key()
    assert groups.values().map(lambda group: len(set(group))).sum() == N


def test_a_refusal_keeps_its_reason_in_a_merge():
    nodes = [Node(n) for n in range(10)]
    chosen = set(nodes[:2])
    pairs = mr.from_items([(0, (node, 1)) for node in nodes] * 60, 2)
    counted = pairs.reduce_by_key(lambda a, b: (a[0], a[1] + b[1] * (b[0] in chosen)))
    message = refusal(counted.collect)
    assert "compares by identity" in message and "StepFailed" not in message
