"""Combiners."""

from collections import Counter
from itertools import pairwise
from random import Random

from nbmapreduce.course.material import PAGES, PEOPLE, WORDS, by_key, sentence


def readings(random: Random) -> list[tuple[str, int]]:
    """One city's extremes are at the two ends. Another's are neighbours among mild readings."""
    apart, close = random.sample(["bern", "kyiv", "lima", "oslo", "riga", "rome"], 2)
    low, high = random.randint(-15, 0), random.randint(21, 40)
    mild = [(city, random.randint(1, 20)) for city in (apart, close) * 12]
    return [(apart, low), (close, high + 1), (close, low - 1), *mild, (apart, high)]


def visits(random: Random) -> list[tuple[str, str]]:
    pages, people = random.sample(PAGES, 3), random.sample(PEOPLE, 8)
    return [(random.choice(pages), random.choice(people)) for _ in range(24)]


def lines(random: Random) -> list[str]:
    words = random.sample(WORDS, 3)
    return [sentence(random, words, random.randint(3, 5)) for _ in range(16)]


def ranges(readings: list[tuple[str, int]]) -> dict[str, int]:
    return by_key(readings, lambda degrees: max(degrees) - min(degrees))


def visitors(visits: list[tuple[str, str]]) -> dict[str, int]:
    return by_key(set(visits), len)


def next_word(lines: list[str]) -> dict[str, dict[str, float]]:
    pairs = (pair for line in lines for pair in pairwise(line.split()))
    return by_key(pairs, lambda seen: {word: n / len(seen) for word, n in Counter(seen).items()})
