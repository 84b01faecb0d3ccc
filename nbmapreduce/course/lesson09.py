"""Storage."""

from random import Random

from nbmapreduce.course.material import by_key, shuffled

Copy = tuple[int, str]

RACK = {"a": "left", "b": "left", "c": "left", "d": "right", "e": "right", "f": "right"}
LISTED = [
    (1, "log, version 1"),
    (1, "log, version 2"),
    (4, "log, version 2"),
    (7, "map, version 1"),
]
_HOLDERS = ["b", "e", "ab", "be", "cd", "df", "abc", "bde", "acf"]


def copies(random: Random) -> list[Copy]:
    """Chunks with one, two and three copies: on worker b and off it, in one rack and in both."""
    chunks = shuffled(random, range(1, len(_HOLDERS) + 3))
    holders = [*_HOLDERS, *("".join(random.sample(sorted(RACK), 2)) for _ in range(2))]
    placed = zip(chunks, holders, strict=True)
    return shuffled(random, ((chunk, worker) for chunk, workers in placed for worker in workers))


def endangered(copies: list[Copy]) -> dict[int, int]:
    alive = by_key(copies, lambda workers: len(set(workers) - {"b"}))
    return {chunk: count for chunk, count in alive.items() if count < 2}


def in_one_rack(copies: list[Copy]) -> list[int]:
    racks = by_key(((chunk, RACK[worker]) for chunk, worker in copies), set)
    return [chunk for chunk in racks if len(racks[chunk]) == 1]


def garbage(copies: list[Copy]) -> list[Copy]:
    return [(chunk, worker) for chunk, worker in copies if chunk not in dict(LISTED)]
