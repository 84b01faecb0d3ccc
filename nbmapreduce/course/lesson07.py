"""Iteration."""

from random import Random
from statistics import fmean
from string import ascii_lowercase

from nbmapreduce.course.material import by_key, shuffled

Page = tuple[str, tuple[list[str], float]]

PAGES = ["a", "b", "c", "d", "e"]
CENTRES = [0, 10]


def site(random: Random) -> list[Page]:
    """Two of the pages are dead ends."""
    weights = [random.randint(1, 9) for _ in PAGES]
    links = [random.sample(PAGES, count) for count in shuffled(random, [0, 0, 1, 2, 3])]
    ranks = [round(weight / sum(weights), 2) for weight in weights]
    return list(zip(PAGES, zip(links, ranks, strict=True), strict=True))


def points(random: Random) -> list[int]:
    """None is halfway between the centres."""
    return random.choices([x for x in range(-1, 12) if x != 5], k=24)


def links(random: Random) -> list[tuple[str, str]]:
    """There is a detour, a way back to the start, and a page three steps away."""
    near, also_near, middle, far, *others = random.sample(ascii_lowercase[1:], 8)
    planted = [("a", near), ("a", also_near), (near, also_near), (also_near, "a")]
    planted += [(near, middle), (also_near, middle), (middle, far)]
    extra = [(random.choice(["a", near, far, *others]), page) for page in others]
    return shuffled(random, planted + extra)


def one_round(site: list[Page]) -> dict[str, float]:
    ranks = [(links or PAGES, rank) for _, (links, rank) in site]
    return by_key(((to, rank / len(links)) for links, rank in ranks for to in links), sum)


def new_centres(points: list[int]) -> list[float]:
    return list(by_key(((x > fmean(CENTRES), x) for x in points), fmean).values())


def distances(links: list[tuple[str, str]]) -> dict[str, int]:
    known = {"a": 0}
    for steps in (1, 2):
        known = {to: steps for page, to in links if page in known} | known
    return known
