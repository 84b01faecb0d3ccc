"""Random regular expressions on random text, against `re`."""

import os
import re
from random import Random

import numpy as np
import pyarrow as pa
import pytest

from nbmapreduce.compiler.ops import TABLE
from nbmapreduce.compiler.ops.text import patterns
from nbmapreduce.compiler.vectors.vector import Constant, Texts

SEEDS = int(os.environ.get("NBMAPREDUCE_FUZZ_SEEDS", 8))
SIMPLE = patterns.find_all, patterns.split
CHARACTERS = ["a", "b", "1", " ", "-", "é", "語", r"\w", r"\d", r"\S", r"\W", "[ab]", "[^ ]", "."]
REPEATS = ["", "", "", "", "+", "+", "+", "*", "?", "+?", "*?", "{2}", "{1,2}", "{2,}"]


def items(random, depth):
    def item():
        roll = random.random()
        if roll < 0.12:
            return random.choice([r"\b", r"\b", "^", "$"])
        if roll < 0.35 and depth:
            shape = random.choice(["({})", "({})", "({})?", "(?:{}|{})", "({}|{})", "(?:{})+"])
            return shape.format(items(random, depth - 1), items(random, depth - 1))
        return random.choice(CHARACTERS) + random.choice(REPEATS)

    return "".join(item() for _ in range(random.randint(1, 2 + depth)))


def groups(match):
    return match and (match[0], *match.groups())


def found_groups(matches, row):
    one = matches.take(np.array([row])).resolve()
    return None if isinstance(one, Constant) else tuple(g.objects()[0] for g in one.groups)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_matches_and_groups_are_those_of_re(seed):
    random, checked = Random(seed), 0
    for _ in range(80):
        pattern = re.compile(items(random, 2), random.choice([0, 0, 0, re.I, re.M, re.S, re.A]))
        alphabet = random.choice(["aab1 -", "ab1 -A\n", "ab1 -éÉ語😀", "a" * 90 + "b é"])
        lines = ["".join(random.choices(alphabet, k=random.randrange(12))) for _ in range(30)]
        lines[7] *= 12
        lines[7] = lines[7] if len(pattern.pattern) < 12 else "a"  # `re` may take very long
        arguments = [Constant(pattern, 30), Texts(pa.array(["x", *lines], pa.string())[1:])]
        for method in "match", "fullmatch", "search", "findall", "finditer", "split":
            operation = f"{{}}.{method}({{}})"
            entries = TABLE.get(operation) or TABLE[f"list({operation})"]
            entry = next(e for e in entries if e.function not in SIMPLE and e.accepts(arguments))
            if (outcome := entry.run(arguments)) is None:
                continue
            found, doubtful = outcome
            for row in range(30) if doubtful is None else np.flatnonzero(~doubtful):
                expected, case = getattr(pattern, method)(lines[row]), (pattern, method, lines[row])
                if method in ("findall", "split"):
                    assert found.take(np.array([row])).objects() == [expected], case
                elif method == "finditer":
                    matches, expected = found.gather(np.array([row])).flat, list(expected)
                    each = [found_groups(matches, turn) for turn in range(matches.size)]
                    assert each == list(map(groups, expected)), case
                    assert repr(matches.objects()) == repr(expected), case
                else:
                    assert found_groups(found, row) == groups(expected), case
                checked += bool(expected)
    assert checked > 100
