"""Random functions over classes, NumPy arrays and library calls, against the interpreter."""

import csv
import dataclasses
import functools
import hashlib
import heapq
import io
import os
import re
import warnings
import zlib
from collections import Counter
from random import Random

import numpy as np
import pytest

from nbmapreduce import compiler
from tests.compiler import awkward
from tests.compiler.harness import compare, define

SEEDS = int(os.environ.get("NBMAPREDUCE_FUZZ_SEEDS", 3))
CAPTURED = {m.__name__: m for m in (csv, dataclasses, functools, hashlib, heapq, io, zlib)}
CAPTURED |= {
    "np": np,
    "W": np.array([0.1, -0.7, 1 / 3]),
    "GRID": np.random.default_rng(0).normal(size=(3, 3)),
    "LONG": np.random.default_rng(1).normal(size=39),
    "__name__": __name__,
}
CLASSES = """
class Point:
    scale = 3
    def __init__(self, x, y=0):
        self.x, self.y = x, y
        if self.is_left():
            self.side = 'left'
    @classmethod
    def parse(cls, text):
        return cls(*map(len, text.partition(' ')[::2]))
    @staticmethod
    def twice(n):
        return 2 * n
    @property
    def size(self):
        return abs(self.x) + abs(self.y) * self.scale
    def is_left(self):
        return self.x < 0
    def move(self, by):
        self.x += by
    def __add__(self, other):
        return Point(self.x + other.x, self.y + other.y)

class Heavy(Point):
    scale = 5
    def __init__(self, x, weight):
        super().__init__(x, 1)
        self.weight = weight
    def is_left(self):
        return not super().is_left()

class Slotted:
    __slots__ = ('x', 'y')
    def __init__(self, x):
        self.x = x
        if x > 2:
            self.y = -x
    def is_left(self):
        return None

@dataclasses.dataclass
class Box:
    x: int
    y: int = 1
    words: list = dataclasses.field(default_factory=list)
    def __post_init__(self):
        self.size = self.x * self.y

def halvings(n):
    return 0 if n < 2 else 1 + halvings(n // 2)

def sorted_tail(items):
    del items[0]
    return sorted(items)

ORIGIN = Point(2, -1)
"""
# I, F, S and N (a list of ints) are Python's. P is an instance, V an array and X a NumPy scalar.
GRAMMAR = {
    "I": """P.x; P.y; P.size; P.twice(I); P.scale; I + I; int(X); len(V); ord(S[0]); halvings(I);
        zlib.crc32(S.encode()); int(hashlib.md5(S.encode()).hexdigest(), 16) % 97; N.count(I);
        N.index(I); max(N, default=I); divmod(I, 7)[1]; I << 3; I >> I; ORIGIN.size;
        max(I, I, key=abs); int(P.is_left() or isinstance(P, Point)); int(S[I] in 'aé')""",
    "F": "float(X); math.sqrt(X); I / 3; V.tolist()[0]; math.log2(F); math.log(F, 2); math.tan(F)",
    "S": """next(csv.reader([S]))[-1]; next(csv.reader(io.StringIO(S), delimiter=' '))[0]; S[I:I];
        '"' + S + '",' + S; S + ',"' + S + '"'; chr(I); ''.join(reversed(S)); P.side""",
    "N": """N + N; N * 2; N[::-1]; N[1::2]; [*N, I]; heapq.nlargest(2, N); sorted_tail(list(N));
        heapq.nsmallest(2, N, key=lambda k: k % 3); list(itertools.accumulate(N));
        [a - b * c for a, b, c in itertools.combinations(N, 3)]; list(range(I % 9, 0, -2));
        [a - b for a, b in itertools.product(N, N)]; list(itertools.chain(N, N));
        [a - b for a, b in itertools.permutations(N, 2)]; list(map(lambda a, b: a - b, N, N));
        [p.x for p in sorted([P, P], key=operator.attrgetter('x'))]""",
    "P": """Point(I, I); Point.parse(S); Heavy(I, weight=S); Slotted(I); Box(I); P + P;
        P if I else P""",
    "V": """np.array([F, I, F]); V + V; V * F; I - V; V / X; V ** 2; V ** 0.5; np.abs(V); -V; W;
        np.exp(V / 50); np.maximum(V, 0); GRID @ V; V.dot(GRID); GRID[I]; (GRID - V).sum(axis=1);
        np.linalg.norm(GRID - V, axis=1); V > F; V.astype(int); np.zeros(3); np.array(N);
        np.where(V > 0, V, F); V if I else V; np.append(V[1:], X); sum([V, V]);
        GRID.mean(axis=0) * V""",
    "X": """np.dot(V, V); V @ W; V.sum(); V.mean(); np.std(V); V.max(); V.argmin(); V[I]; X * I;
        np.linalg.norm(V - V); X + X; X ** 2; np.sqrt(F); min(X, X); X < F; np.mean(N); X // X;
        np.dot(LONG * F, LONG); (LONG * F).sum(); np.argmin([np.linalg.norm(V - c) for c in GRID]);
        sum(k * k for k in V); max(V); np.median(N)""",
}
LEAVES = {
    "I": ["i", "m", "m", "1"],
    "F": ["x", "x", "0.5"],
    "S": ["s"],
    "N": ["n"],
    "P": ["Point(i)", "Point(m, i)"],
    "V": ["np.array([x, m, 1.5])", "np.array([m, 2, i])", "v"],
    "X": ["v[0]", "v.argmax()"],
}
BODIES = [
    *(f"return {symbol}" for symbol in "IISSNNPPVVVXXX"),
    "return X, (V, P)",
    "k = list(N)\nreturn sorted_tail(k), k",
    "p = Point(I)\nfor k in N:\n    p.move(k)\np.y = I\nreturn p, p.size",
    "a = np.zeros(3)\nfor k in N:\n    a[k % 3] += F\na[m % 3] = X\nreturn a",
    "a = np.ones(3)\nfor k in N:\n    a *= V\nreturn a",
    "best, at = 1e9, -1\nfor k, c in enumerate(GRID):\n    d = np.sum((V - c) ** 2)\n"
    "    if d < best:\n        best, at = d, k\nreturn at, best",
    "rows = csv.reader([S, S])\nreturn [row for row in rows]",
]
SYMBOL = re.compile(r"(?<![\w'.])[IFSNPVX](?![\w'])")


def expand(random, text, depth):
    def one(match):
        if depth <= 0:
            return f"({random.choice(LEAVES[match[0]])})"
        rule = random.choice(GRAMMAR[match[0]].split(";")).strip()
        return f"({expand(random, rule, depth - random.choice([1, 1, 2]))})"

    return SYMBOL.sub(one, text)


def record(random, tame):
    def integer():
        return random.randint(-3, 9) if tame else awkward.integer(random)

    real = random.uniform(-5, 5) if tame else awkward.real(random)
    numbers = [integer() for _ in range(random.randrange(tame, 5))]
    vector = np.array([random.uniform(-9, 9) for _ in range(3)])
    return integer(), random.randrange(4), real, awkward.text(random), numbers, vector


@pytest.mark.parametrize("seed", range(SEEDS))
def test_the_kernels_give_the_same_values_dtypes_errors_and_warnings(seed):
    random, counted, total = Random(seed), Counter(), 0
    for body in BODIES * 2:
        tame = random.random() < 0.6
        rows = [record(random, tame) for _ in range(20)]
        body = expand(random, body, depth=random.choice([1, 2, 3]))
        lines = f"i, m, x, s, n, v = r\n{body}".replace("\n", "\n    ")
        function = define(f"def f(r):\n    {lines}\n{CLASSES}", **CAPTURED)
        analysis = compiler.analyse("map", function)
        try:
            with warnings.catch_warnings(action="error"):  # so that a lost warning shows
                counted += compare([("map", function)], rows, tiers=["kernels"])
        except BaseException:
            print(body, analysis)
            raise
        total += 2 * len(rows)
    assert counted["kernels"] > 0.5 * total


@pytest.mark.parametrize(
    "body",
    [
        "w = a[1:]; a[1] = 5; return w",
        "w = a[1:]; w[0] = 5; return a",
        "w = a.T; a += n; return w",
        "w = a; a[0] += n; return w",
        "w = np.asarray(a); a[0] = n; return w",
        "np.add(a, n, a); return a",
        "a[0] = n / 2; return a",
        "a += n / 2; return a",
    ],
)
def test_an_array_that_is_changed_shows_it_through_its_views_and_keeps_its_dtype(body):
    function = define(f"def f(n):\n    a = np.zeros(3, dtype=int)\n    {body}", np=np)
    compare([("map", function)], [1, 2, 3])


@pytest.mark.parametrize(
    ("helper", "is_called_by_row"),
    [
        ("return n if n < 2 else g(n - 1) + math.isqrt(n)", True),
        ("return n in STOP or g(n - 1)", True),
        ("print(n); return n and g(n - 1)", False),
        ("STOP.add(n); return n and g(n - 1)", False),
        ("s = STOP; s |= {n}; return n and g(n - 1)", False),
        ("mr.increment('calls'); return n and g(n - 1)", False),
        ("return n and g(n - 1) + HOOKS[0](n)", False),
    ],
)
def test_a_helper_that_cannot_be_inlined_is_called_by_row_only_if_it_is_pure(
    helper, is_called_by_row
):
    source = f"def f(s):\n    return g(len(s.split()))\ndef g(n):\n    {helper}"
    function = define(source, STOP={0}, HOOKS=[print])
    analysis = compiler.analyse("map", function)
    assert (
        analysis.reason == "It compiles to kernels, but for its calls of `g`."
    ) == is_called_by_row
    if is_called_by_row:
        assert compare([("map", function)], ["a b c", "", "a"] * 800)["kernels"] == 4800
    else:
        assert analysis.tier == "fused"
