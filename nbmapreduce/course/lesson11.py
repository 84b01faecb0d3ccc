"""An analyst's day."""

from collections import Counter
from random import Random
from statistics import fmean
from string import capwords

from nbmapreduce.course.material import PAGES, by_key, shuffled

Reading = tuple[str, float | None]

_CITIES = ["Seattle", "Tacoma", "Spokane", "Olympia", "Yakima", "Everett", "Bellevue", "Renton"]
_TWO_WORDS = ["Port Angeles", "Walla Walla", "Moses Lake", "Oak Harbor", "Mount Vernon"]
_STATUSES = [200, 200, 304, 404, 499, 500, 500, 502, 503, 511, 599, 600]


def readings(random: Random) -> list[Reading]:
    """Each month has dry days, wet ones and a failure."""
    days: list[Reading] = []
    for month in random.sample(["jan", "feb", "mar", "apr", "may", "jun"], 3):
        wet = [random.randint(1, 40) / 2 for _ in range(2)]
        days += [(month, rain) for rain in (None, 0.0, 0.0, *wet)]
    return shuffled(random, days)


def rows(random: Random) -> list[dict[str, str]]:
    cities = [*random.sample(_CITIES, 2), random.choice(_TWO_WORDS)]
    typed = [name for c in cities for name in (c, c.lower(), f"{c.upper()} ", f" {c}")]
    typed += ["".join(random.choice([c.lower(), c.upper()]) for c in city) for city in cities]
    return [{"city": name} for name in shuffled(random, typed + random.choices(typed, k=4))]


def requests(random: Random) -> list[str]:
    """Some sizes look like a server's error, and some statuses are just outside the range."""
    sizes = shuffled(random, [0, 5, 12, 50, 500, 503, 512, 550, 731, 1500, 5021, 9000])
    return [
        f"{random.choice(['GET', 'POST'])} /{random.choice(PAGES)} {status} {size}"
        for status, size in zip(shuffled(random, _STATUSES), sizes, strict=True)
    ]


def mean_rain(readings: list[Reading]) -> dict[str, float]:
    return by_key(((month, rain) for month, rain in readings if rain is not None), fmean)


def per_city(rows: list[dict[str, str]]) -> dict[str, int]:
    return Counter(capwords(row["city"]) for row in rows)


def server_errors(requests: list[str]) -> dict[str, int]:
    return Counter(path for _, path, status, _ in map(str.split, requests) if status[0] == "5")
