"""The cost of an algorithm."""

from itertools import combinations
from operator import ne
from random import Random
from string import ascii_lowercase

from nbmapreduce.course.material import WORDS, shuffled

Pair = tuple[str, str]
Signed = tuple[str, tuple[int, ...]]


def houses(random: Random) -> list[tuple[str, int]]:
    """Clusters along a road, each with houses 10 and 11 apart."""
    starts = [start + random.randrange(60) for start in range(20, 900, 100)]
    places = [start + step for start in starts for step in (0, random.randint(1, 4), 10, 21)]
    return shuffled(random, zip(random.sample(WORDS, len(places)), places, strict=True))


def codes(random: Random) -> list[str]:
    """Every position has a pair that differs there. One pair's halves also match crosswise."""
    found = []
    for position in [*range(6)] * 3:
        code = "".join(random.sample(ascii_lowercase, 6))
        found += [code, _with_typo(random, code, position)]
    echo = "".join(random.sample(ascii_lowercase, 3)) * 2
    found += [echo, _with_typo(random, echo, 4), _with_typo(random, found[1], 5)]
    return shuffled(random, dict.fromkeys(found))


def _with_typo(random: Random, code: str, position: int) -> str:
    letter = random.choice(ascii_lowercase.replace(code[position], ""))
    return code[:position] + letter + code[position + 1 :]


def signatures(random: Random) -> list[Signed]:
    """Pairs that agree in each band, in two bands, across two, or with their numbers moved."""
    numbers = iter(random.sample(range(100, 1000), 200))
    base = [next(numbers) for _ in range(6)]
    copied = [{}, {0: 0, 1: 1}, {2: 2, 3: 3}, {4: 4, 5: 5}, {0: 0, 1: 1, 2: 2, 3: 3}]
    copied += [{1: 1, 2: 2}, {0: 1, 1: 0}, {0: 4, 1: 5}]  # a position, and whose number it takes
    copied += [{}] * 23  # most are like no other, so comparing all pairs is a waste
    made = [[base[each[i]] if i in each else next(numbers) for i in range(6)] for each in copied]
    return list(
        zip(shuffled(random, WORDS), map(tuple, shuffled(random, [base, *made])), strict=False)
    )


def neighbours(houses: list[tuple[str, int]]) -> list[Pair]:
    return [(a, b) for (a, x), (b, y) in combinations(sorted(houses), 2) if abs(x - y) <= 10]


def typos(codes: list[str]) -> list[Pair]:
    return [(a, b) for a, b in combinations(sorted(codes), 2) if sum(map(ne, a, b)) == 1]


def candidates(signatures: list[Signed]) -> list[Pair]:
    pairs = combinations(sorted(signatures), 2)
    return [
        (a, b) for (a, x), (b, y) in pairs if any(x[i : i + 2] == y[i : i + 2] for i in (0, 2, 4))
    ]
