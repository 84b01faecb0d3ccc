"""Joins and matrix multiplication."""

from itertools import product
from random import Random

from nbmapreduce.course.material import PEOPLE, by_key, shuffled

Tagged = tuple[int, tuple[str, str]]
Cell = tuple[int, int, int]

PRICES = [("tea", 3), ("jam", 4), ("tea", 3), ("figs", 4), ("cake", 6), ("cake", 6), ("cake", 6)]
VECTOR = [1, 10, 100]
_ITEMS = sorted(dict(PRICES))


def tagged(random: Random) -> list[Tagged]:
    """Two people order nothing, one order is there twice, and one has no person."""
    stranger, *customers = random.sample(range(1, 100), 6)
    names = zip(customers, random.sample(PEOPLE, 5), strict=True)
    orders = [(random.choice(customers[2:]), random.choice(_ITEMS)) for _ in range(5)]
    orders += [orders[0], (stranger, random.choice(_ITEMS))]
    records = [(customer, ("person", name.title())) for customer, name in names]
    return shuffled(random, records + [(customer, ("order", item)) for customer, item in orders])


def orders(random: Random) -> list[tuple[str, int]]:
    """Some real orders are alike."""
    some = [(item, random.randint(1, 9)) for item in _ITEMS * 2]
    return shuffled(random, some + random.sample(some, 3))


def matrix(random: Random) -> list[Cell]:
    places = random.sample(list(product(range(len(VECTOR)), repeat=2)), 7)
    return [(row, column, random.randint(1, 9)) for row, column in places]


def left_join(tagged: list[Tagged]) -> list[tuple[str, str | None]]:
    items = by_key(((key, item) for key, (tag, item) in tagged if tag == "order"), list)
    people = [(key, name) for key, (tag, name) in tagged if tag == "person"]
    return [(name, item) for key, name in people for item in items.get(key, [None])]


def spent(orders: list[tuple[str, int]]) -> dict[str, int]:
    return by_key(((item, quantity * dict(PRICES)[item]) for item, quantity in orders), sum)


def times_vector(matrix: list[Cell]) -> dict[int, int]:
    return by_key(((row, value * VECTOR[column]) for row, column, value in matrix), sum)
