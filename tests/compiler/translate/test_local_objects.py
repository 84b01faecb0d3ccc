"""Instances that a loop updates, and helpers that read the variables around them."""

from random import Random

import pytest

from nbmapreduce import compiler
from tests.compiler.harness import compare, define, run
from tests.compiler.test_imperative import CAPTURED, SEEDS, Writer, indented, options, records

CLASS = """class Tally:
    scale = 3
    def __init__(self, n):
        self.a, self.b = 0, len(n)
        self.out, self.d = [], {}
        self.seen = set()
    @property
    def size(self): return len(self.out) + self.a
    def total(self): return sum(j for j in self.out)
    def bump(self, by):
        self.b += by
        return self
    def add(self, k, w, i, x, s, n):
"""
UPDATES = """self.a += I; self.b = max(self.b, I); if k > self.b:\\ self.b = k; self.out.append(I)
    self.d[K] = self.d.get(w, 0) + 1; self.d[w] = self.d.get(w, 0) + I; self.bump(I); k += 1
    if w not in self.seen:\\ self.seen.add(w)|\\ self.a += 1; t = I|self.a -= t; self.a = self.size
    for j in n:\\ t = j + k|\\ self.b += t; self.b = self.total()"""
HELPERS = "\ndef twice(j): return 2 * j\n"


@pytest.mark.parametrize("seed", range(SEEDS // 3))
def test_methods_that_a_loop_calls(seed):
    random, counted = Random(seed), 0
    for _ in range(10):
        writer = Writer(random)
        writer.reads = 0
        method = [line for _ in range(3) for line in writer.simple(options(UPDATES))]
        lines = ["t = Tally(r['n'])", "for k, w in enumerate(r['s'].split()):"]
        lines += ["    t.add(k, w, r['i'], r['x'], r['s'], r['n'])", "return t.size, t.b, t.d"]
        source = "\n".join([CLASS, *indented(indented(method)), "def f(r):", *indented(lines)])
        function = define(source + HELPERS, **CAPTURED)
        assert compiler.analyse("map", function).tier == "kernels", source
        counted += compare([("map", function)], records(random), tiers=["kernels"])["kernels"]
    assert counted > 200


@pytest.mark.parametrize(
    ("method", "after"),
    [
        ("if k: t = k|self.a += t", "t.a"),
        ("self.out = SHARED|self.out.append(k)", "len(t.out) > 0"),
        ("self.out = n|self.out.append(k)", "t.out, n"),
        ("self.d = self.out|self.out.append(k)", "t.d"),
        ("if k > 1: return|self.a += 1", "t.a"),
        ("if k > 1: self.late = k", "t.late"),
        ("self.a += self.scale", "t.a"),
        ("self.a += k", "t"),
        ("self.size = k", "t.a"),
        ("for j in n[:k]: t = j|self.a += t", "t.a"),
        ("for j in n: t = j|t = k|self.a += t", "t.a"),
        ("self.a += max(n, key=lambda k: -k) + k", "t.a"),
        ("self.a += max(n, key=lambda self: min(n, key=lambda t: t * self - k))", "t.a"),
        ("self.out.append(lambda: k)", "[g() for g in t.out]"),
        ("self.a += len([n for n in n]) + len(n)", "t.a"),
    ],
)
def test_an_instance_that_is_more_than_its_variables(method, after):
    lines = [
        "n = list(n)",
        "t = Tally(n)",
        "for k in n[:]: t.add(k, 0, 0, 0, 0, n)",
        f"return {after}",
    ]
    source = [CLASS, *indented(indented(method.split("|"))), "def f(n):", *indented(lines)]
    compare([("map", define("\n".join(source), SHARED=[]))], [[1, 0, 2], [], [0], [3, 1]])


@pytest.mark.parametrize(
    ("body", "compiles"),
    [
        ("m = sum(n)|def g(v): return abs(v - m)|return max(n, key=g), [g(v) for v in n]", True),
        ("c = list(n)|c.sort()|g = lambda p: c[int(p * len(c))]|return g(0.5) - g(0)", True),
        ("if n: m = n[0]|def g(): return m|return g()", True),
        ("m = 1|def g(): return m|m = 2|return g()", False),
        ("c = []|def g(): return c|d = g()|c.append(1)|return d", False),
        ("c = []|def g(v): c.append(v)|g(1)|return c", False),
        ("m = 1|def g(): return m|def h(m): return g()|return h(2)", False),
        ("def g(): return h()|def h(): return 1|return g()", False),
        ("m = 0|def g():| nonlocal m| m += 1|g()|return m", False),
    ],
)
def test_a_helper_reads_the_variables_around_it(body, compiles):
    function = define("\n".join(["def f(n):", *indented(body.split("|"))]))
    assert (compiler.analyse("map", function).tier == "kernels") == compiles
    assert bool(compare([("map", function)], [[1, 5, 2], [], [3]])["kernels"]) == compiles


@pytest.mark.parametrize("given", ["g", "(g, 1)[0]", "[g][0]", "{'g': g}['g']", "same(g)"])
def test_a_helper_that_is_returned_keeps_its_variables(given):
    function = define(f"""def f(n):
    m = len(n)
    def g(v): return v * m
    return {given}
def same(value): return value""")
    assert [g(10) for g in run("kernels", [("map", function)], [[1, 5], [3]]).records] == [20, 10]
