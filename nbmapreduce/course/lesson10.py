"""Overlog. A record is a fact: a relation's name, then its values."""

import dataclasses
from collections.abc import Callable
from random import Random
from typing import Any

from nbmapreduce.api.dataset.dataset import Dataset, from_items
from nbmapreduce.course.material import WORDS, by_key, shuffled
from nbmapreduce.rules.network import Network
from nbmapreduce.rules.syntax import Atom, Constant, Rule
from nbmapreduce.views.overlog import ProgramView

Fact = tuple[Any, ...]

_GIVEN = {"ready", "free", "holds", "parent", "bytes", "stores", "spare"}


def rerun(result: ProgramView, relation: str) -> Callable[[Dataset], Dataset]:
    """A job that runs a cell's rules on other facts, and gives the rows of one relation."""
    program = result.network.program
    own = [fact for fact in program.facts if fact.head.relation not in _GIVEN]

    def as_rule(name: str, *values: Any) -> Rule:
        terms = tuple(Constant(value, program.start) for value in values)
        return Rule(Atom(name, terms, (), None, program.start), "now")

    def job(facts: Dataset) -> Dataset:
        given = [as_rule(*fact) for fact in facts.collect() if fact[0] in program.relations]
        network = Network(dataclasses.replace(program, facts=own + given), {})
        network.run()
        return from_items(network.get(relation, []), partitions=1)

    return job


def cluster(random: Random) -> list[Fact]:
    """One task is held but not ready, one worker is busy, and one holds nothing that is ready."""
    done, local, remote, other = (f"t{n}" for n in random.sample(range(1, 30), 4))
    busy, idle, holder, spare = random.sample("abcdefgh", 4)
    held = [(holder, local), (idle, done), (busy, remote), (random.choice([holder, spare]), other)]
    facts: list[Fact] = [("ready", task) for task in (local, remote, other)]
    facts += [("free", worker) for worker in (idle, holder, spare)]
    return shuffled(random, facts + [("holds", *pair) for pair in held])


def tree(random: Random) -> list[Fact]:
    """Its deepest file is five folders down."""
    *folders, first, second, third = random.sample(WORDS, 8)
    homes = {first: folders[-1], second: random.choice(folders), third: random.choice(folders)}
    sizes = zip(homes, random.sample(range(100, 5000, 100), 3), strict=True)
    parents = [*zip(folders[1:], folders, strict=False), *homes.items()]
    facts = [*(("parent", *pair) for pair in parents), *(("bytes", *pair) for pair in sizes)]
    return shuffled(random, facts)


def nodes(random: Random) -> list[Fact]:
    """Two chunks have one copy, on nodes that also hold a healthy chunk."""
    spare, one, other = (f"node{n}" for n in random.sample(range(1, 10), 3))
    healthy, first, second = (f"c{n}" for n in random.sample(range(1, 30), 3))
    stored = [(one, healthy), (other, healthy), (one, first), (other, second)]
    return shuffled(random, [("spare", "master", spare), *(("stores", *pair) for pair in stored)])


def places(facts: list[Fact]) -> list[Fact]:
    held = _rows(facts, "holds")
    return [(t, worker) for worker, t in held if {("ready", t), ("free", worker)} <= set(facts)]


def sizes(facts: list[Fact]) -> dict[str, int]:
    parent: dict[str, str] = dict(_rows(facts, "parent"))
    shares = []
    for name, size in _rows(facts, "bytes"):
        while name := parent.get(name):
            shares.append((name, size))
    return by_key(shares, sum)


def healed(facts: list[Fact]) -> set[Fact]:
    stored = _rows(facts, "stores")
    copies = by_key(((chunk, node) for node, chunk in stored), len)
    single = [chunk for chunk in copies if copies[chunk] == 1]
    return {*stored, *((node, chunk) for _, node in _rows(facts, "spare") for chunk in single)}


def _rows(facts: list[Fact], relation: str) -> list[Fact]:
    return [fact[1:] for fact in facts if fact[0] == relation]
