"""A `map_partitions` function on columns gives what it gives when it is called."""

from collections import Counter, defaultdict
from itertools import combinations

import pytest

import nbmapreduce as mr
from nbmapreduce.compiler.execute import loops
from nbmapreduce.compiler.ops import sequences
from nbmapreduce.plan import items
from nbmapreduce.runtime import map_partitions, workspace

BASKETS = [[n % 3, 3 + n % 5, 8 + n % 7, 15 + n % 2] for n in range(3000)]
SHARED = [1]


def frequent_pairs(baskets):
    baskets = list(baskets)
    counts = defaultdict(int)
    for basket in baskets:
        mr.increment("baskets")
        for pair in combinations(basket, 2):
            counts[pair] += 1
    return [pair for pair, count in counts.items() if count * 10 > len(baskets)]


def totals(baskets):
    for basket in baskets:
        yield sum(basket), SHARED


def until_large(baskets):
    for position, basket in enumerate(baskets):
        if position > 1500:
            break
        yield basket


def first_and_rest(baskets):
    for basket in baskets:
        yield basket
        break
    yield len(list(baskets))


def in_two_goes(baskets):
    for _ in range(2):
        for basket in baskets:
            yield basket
            break


def shares(baskets):
    for basket in baskets:
        yield 1 / (sum(basket) - 38)


def run(function, source=None):
    source = source or mr.from_items(BASKETS, 1)
    return source.map_partitions(function).collect(), mr.last_job().counters


@pytest.mark.parametrize(
    ("function", "compiles"),
    [
        (frequent_pairs, True),
        (lambda part: totals(part), True),
        (lambda part: Counter(item for basket in part for item in basket).items(), True),
        (lambda part: [max(part)], True),
        (first_and_rest, False),
        (in_two_goes, False),
        (lambda part: [isinstance(part, list)], False),
    ],
)
def test_columns_give_the_functions_own_answer(inline, function, compiles):
    with mr.options(compile=False):
        expected = run(function)
    assert run(function) == expected
    assert mr.last_job().stages[0].tiers["kernels"] == 3000 * compiles
    assert ("[kernels]" in repr(mr.from_items([]).map_partitions(function).explain())) == compiles


def test_a_loop_too_large_for_one_round_takes_several(inline, monkeypatch):
    expected = run(frequent_pairs)
    for module in (loops, sequences):
        monkeypatch.setattr(module, "MAX_ITEMS", 6000)
    assert run(frequent_pairs) == expected and expected[1] == {"baskets": 3000}
    assert mr.last_job().stages[0].tiers["kernels"] == 3000


def test_each_record_that_it_gives_is_its_own(inline):
    given = mr.from_items(BASKETS, 1).map_partitions(totals)
    assert set(given.map(lambda pair: pair[1].append(0) or len(pair[1])).collect()) == {2}


def test_errors_are_those_of_the_function_as_written(inline):
    with pytest.raises(mr.JobError, match=r"ZeroDivisionError[\s\S]*on the record \["):
        run(shares)
    with pytest.raises(mr.JobError, match="has no len"):
        run(lambda part: [len(part)])


def test_a_later_error_is_not_met_by_a_function_that_stops(inline):
    failing = mr.from_items(range(200_000), 1).map(lambda n: [n // (199_999 - n)])
    assert len(run(until_large, failing)[0]) == 1501
    with pytest.raises(mr.JobError, match="ZeroDivisionError"):
        run(frequent_pairs, failing)


def running_total(numbers):
    total = 0
    for n in numbers:
        total += n
        yield total


def with_a_footer(numbers):
    for n in numbers:
        yield n + 1
    yield -1


def doubled_but_one(numbers):
    factor = 2
    for n in numbers:
        yield n * factor if n != 4500 else n**99


@pytest.mark.parametrize(
    ("function", "by_batch"),
    [
        (doubled_but_one, True),
        (lambda part: [n + 1 for n in part if n % 3], True),
        (lambda part: [[n + 1 for n in part]], False),
        (lambda part: enumerate(part), False),
        (lambda part: sorted(-n for n in part), False),
        (running_total, False),
        (with_a_footer, False),
    ],
)
def test_only_a_function_of_each_record_alone_takes_a_batch_at_a_time(
    inline, monkeypatch, function, by_batch
):
    monkeypatch.setattr(items, "RANGE_ROWS", 2000)
    monkeypatch.setattr(map_partitions, "BATCH_BYTES", 1)
    monkeypatch.setattr(workspace, "BUFFER_BYTES", 20_000)
    found = run(function, mr.from_items(range(6000), 1))[0]
    assert found == list(function(iter(range(6000))))
    assert (mr.last_job().stages[0].tiers["kernels"] >= 4000) == by_batch
