"""Partitioners, skew and sorting."""

from collections import Counter
from random import Random

from nbmapreduce.course.material import PAGES, PEOPLE, WORDS, by_key, shuffled

Click = tuple[str, int, str]


def words(random: Random) -> list[tuple[int, str]]:
    """Three in four are the same word."""
    common = ["the"] * 24 + random.choices(WORDS, k=8)
    return list(enumerate(shuffled(random, common)))


def clicks(random: Random) -> list[Click]:
    """The times have one, two or three digits."""
    people = random.sample(PEOPLE, 3)
    times = [n for low in (1, 10, 100) for n in random.sample(range(low, 10 * low), 5)]
    return shuffled(random, ((random.choice(people), n, random.choice(PAGES)) for n in times))


def marks(random: Random) -> list[int]:
    """Spread evenly, with both ends and a repeat."""
    even = [low + random.randrange(2) for low in range(0, 100, 2)]
    return shuffled(random, [*even, 0, 100, random.choice(even)])


def word_count(words: list[tuple[int, str]]) -> dict[str, int]:
    return Counter(word for _, word in words)


def journeys(clicks: list[Click]) -> dict[str, list[str]]:
    return by_key(((visitor, page) for visitor, _, page in sorted(clicks)), list)
