"""The words and names that inputs are made from, and steps that several answers share."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from random import Random
from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")

WORDS = """a an ant apple autumn be bee bird bread bridge cake candle chair cloud cup do dog door
    dream evening fern field fish flower garden go green hill honey house ink island jam kettle key
    lamp leaf letter map meadow milk moon mountain night oak ocean owl paper pen rain river road sea
    shadow snow stone summer tea to tower tree up valley wind window winter""".split()  # noqa: SIM905
PEOPLE = "ada bob cy dee eve fay gus hal ivy jo kim lee max ned oz pat".split()  # noqa: SIM905
PAGES = ["about", "blog", "cart", "draft", "help", "home", "jobs", "news", "pay", "shop"]


def shuffled(random: Random, items: Iterable[V]) -> list[V]:
    listed = list(items)
    random.shuffle(listed)
    return listed


def sentence(random: Random, words: list[str], length: int) -> str:
    return " ".join(random.choices(words, k=length))


def by_key(pairs: Iterable[tuple[K, V]], reduce: Callable[[list[V]], Any]) -> dict[K, Any]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return {key: reduce(values) for key, values in groups.items()}


def only_best(items: Iterable[V], score: Callable[[V], int]) -> V:
    first, *others = sorted(set(items), key=score, reverse=True)
    if others and score(others[0]) == score(first):
        raise ValueError(f"{first!r} and {others[0]!r} tie.")
    return first
