import math

from nbmapreduce.records.coalescing import runs


def test_neighbours_are_gathered_in_order_up_to_the_limit():
    assert list(runs([1, 2, 2, 9, 1, 0, 3, 1], float, 4)) == [[1, 2], [2], [9], [1, 0, 3], [1]]
    assert list(runs([], float, 4)) == []


def test_neighbours_that_do_not_belong_together_stay_apart():
    assert list(runs("aabca", len, 9, str.__eq__)) == [["a", "a"], ["b"], ["c"], ["a"]]


def test_a_full_run_is_given_before_the_next_item_is_read():
    items = iter([math.inf, 1])
    assert next(runs(items, float, 4)) == [math.inf] and list(items) == [1]
