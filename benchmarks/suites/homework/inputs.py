"""Seeded inputs, of about the sizes that courses hand out."""

import numpy as np


def friends(random, bench):
    """A line per user: the id, a tab, and the friends' ids between commas."""
    users = bench.scaled(12_000) + 200
    ends = random.integers(users, size=users * 6)
    others = (ends + random.geometric(0.02, len(ends))) % users
    lists = [set() for _ in range(users)]
    for one, other in zip(ends.tolist(), others.tolist(), strict=True):
        lists[one].add(other)
        lists[other].add(one)
    return (f"{user}\t{','.join(map(str, sorted(known)))}" for user, known in enumerate(lists))


def baskets(random, bench):
    """A line of item codes per basket. A few items are in many."""
    odds = 1 / np.arange(10, 5_010)
    sizes = random.integers(3, 20, bench.scaled(80_000))
    items = random.choice(len(odds), sizes.sum(), p=odds / odds.sum())
    for basket in np.split(items, sizes.cumsum()[:-1]):
        yield " ".join(f"ITEM{item:05}" for item in dict.fromkeys(basket.tolist()))


def points(random, bench):
    """Twenty coordinates a line, around ten centres."""
    centres = random.normal(0, 3, (10, 20))
    rows = centres[random.integers(10, size=bench.scaled(30_000) + 10)]
    return (" ".join(map(str, row)) for row in random.normal(rows).round(3).tolist())


def links(random, bench):
    """A line per link: source, tab, target. Some repeat, and every page has one in and one out."""
    pages = bench.scaled(30_000) + 10
    sources = np.append(np.arange(pages), random.integers(pages, size=pages * 7))
    targets = np.append(np.roll(np.arange(pages), 1), pages * random.random(pages * 7) ** 2)
    return (f"{a}\t{b}" for a, b in zip(sources, targets.astype(int), strict=True))


SOURCES = {
    "friends": friends,
    "apriori": baskets,
    "son": baskets,
    "kmeans": points,
    "pagerank": links,
    "hits": links,
}


def written(bench):
    """Each job's file. The first peer to ask writes them."""
    paths = {job: bench.scratch / f"{lines.__name__}.txt" for job, lines in SOURCES.items()}
    for job, path in paths.items():
        if not path.exists():
            lines = SOURCES[job](np.random.default_rng(1), bench)
            path.write_text("".join(f"{line}\n" for line in lines))
    return {job: str(path) for job, path in paths.items()}
