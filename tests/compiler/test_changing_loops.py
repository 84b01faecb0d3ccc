"""Random loops that read a container while they change it, on columns and in the reference."""

import bisect
from collections import deque
from random import Random

import pytest

from nbmapreduce import compiler
from nbmapreduce.compiler.execute import evaluate, in_place, loops
from tests.compiler.harness import compare, define
from tests.compiler.test_imperative import CAPTURED, SEEDS, Writer, indented, options, records

START = """i, x, s, n = r['i'], r['x'], r['s'], r['n']
a, b, k, w, late, out = 0, 1, 2, 'w', None, []"""
HEADS = """for k in n; for k in n + n; for k, w in enumerate(s.split()); for w in s
    for k in range(6); for w in s.split():|\\ k = len(w)"""
JUMPS = "if k == 3:\\ continue; if B:\\ break; if k > 2:\\ return; yield a, k"

# For each first value of `c`, what a turn may do.
LISTS = {
    "[0] * 4; list(n) + [1]; [j * j for j in range(len(s) + 1)]; [0.5, x]": """c[k % 2] = c[-1] + k
        c.append(c[-1] + I); if c and c[-1] < k:\\ a += c.pop()|else:\\ c.append(k); c[I] += c[0]
        if len(c) > 1:\\ c[0], c[-1] = c[-1], c[0]; c[0] = max(c[0], k); c[0] = c[-1] * F
        if len(c) > 3:\\ late = c.pop(0); out.append(c[1:k]); out.append(list(c)); a += sum(c)
        for j in range(len(c)):\\ c[j] = c[j - 1] + k; for j in range(len(n) % 3):\\ c[j] = k
        while len(c) > 1 and c[-1] >= k:\\ c.pop(); if k == 1:\\ c = [k, len(c)]; c.sort()
        a += sum(c[j] for j in range(len(c))); if c[0] > 5:\\ yield len(c), c[:]|\\ return
        late = c|c = [late[0], k]|c[1] += late[-1]
        try:\\ a += c[k]|except IndexError:\\ c.append(k)""",
    "[[0] * 3 for _ in range(2)]; [[j, k] for j in n] + [[1, 2]]": """c[0][k % 2] = c[-1][1] + k
        c[-1][I] += c[0][0]; c[k % len(c)].append(c[0][-1]); a += len(c[-1]) + sum(c[0])
        if c[-1][1] < k:\\ c.append([k, k + 1])|else:\\ c[-1][1] = max(c[-1][1], I)
        if len(c) > 1:\\ c.pop(); c[0] = [c[0][1], k]; out.append(c[0][:])
        for j in range(len(c)):\\ c[j][0] = c[j - 1][1] + 1
        for u, v in zip(*c[:1] * 2):\\ a += u""",
    "[]; list(s); s.split()": """if c and c[-1] == w:\\ c.pop()|else:\\ c.append(w)
        c.append(S); if c:\\ c[0] = c[-1]; a += len(c); if c:\\ c.append(c[k % len(c)])
        if len(c) > 1 and c.pop() < w:\\ a += 1; out.append('-'.join(c))""",
    "[(0, 1.5)]": """c.append((c[-1][0] + k, x)); c[0] = (k, c[-1][1]); c.append((len(c), w))
        if len(c) > 1 and c[-1][0] > k:\\ late = c.pop()""",
    "deque(); deque(n); deque(maxlen=2); deque(maxlen=0)": """c.append(k)|a += sum(c)
        c.append(I)|if len(c) > 2:\\ a -= c.popleft()
        while c and c[0] < k:\\ late = c.pop()
        c.append(w)|yield list(c); if k not in c:\\ c.append(k)
        for j in c:\\ b += j; a += c[-1]""",
}
# Each turn uses one key, `q`.
KEYED = {
    "set(); set(n)": """if q in c:\\ continue|c.add(q)|yield q, k; if q in c:\\ a += 1|c.add(q)
        if q not in c and B:\\ c.add(q)|\\ out.append(k); if q in c:\\ break|c.add(q)
        if B:\\ c.add(q)|yield q in c; if q in c:\\ yield q|\\ return|else:\\ c.add(q)""",
    "[]; list(n)": "if q not in c:\\ c.append(q); if q in c:\\ a += 1|if B:\\ c.append(q)",
    "{}; {j: 1 for j in n}; {'a': 1}; Counter(); Counter(n); defaultdict(int)": """
        if q not in c:\\ c[q] = k; if q in c:\\ a += k - c[q]|c[q] = k
        if q not in c or F > c[q]:\\ c[q] = F; c[q] = c.get(q, I) + 1|if c[q] > 1:\\ yield q
        yield c.get(q), q in c|c[q] += I; a += c.get(q, 6 // k)|if B:\\ c[q] = S
        if q in c:\\ c[q] += k|else:\\ c[q] = I|yield c.get(q); c[q] = c.get(q, 1) * 2 - k
        try:\\ a += c[q]|except KeyError:\\ b += 1|if q not in c:\\ c[q] = I""",
}
NAMES = CAPTURED | {"deque": deque, "bisect": bisect}


def check(start, head, turn, results, rows):
    """The share of the records that ran on columns."""
    first, *rest = head if len(head) > 1 else [f"{head[0]}:"]
    lines = [*START.splitlines(), f"c = {start}", first, *rest, *indented(turn), f"yield {results}"]
    function = define(source := "\n".join(["def f(r):", *indented(lines)]), **NAMES)
    try:
        return compare([("flat_map", function)], rows, tiers=["kernels"])["kernels"] / len(rows) / 2
    except BaseException:
        print(source)
        raise


def spy(monkeypatch, module, name):
    results, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *given: results.append(real(*given)) or results[-1])
    return results


@pytest.mark.parametrize("seed", range(SEEDS // 3))
def test_lists_that_are_changed_in_place(seed, monkeypatch):
    random, edits, shares = Random(seed), spy(monkeypatch, in_place, "edited"), []
    for starts, statements in list(LISTS.items()) * 3:
        writer, turn = Writer(random), []
        for choices in [statements] * random.randint(1, 3) + [JUMPS] * random.randrange(2):
            place = random.choice([0, len(turn)])
            turn[place:place] = writer.simple(options(choices))
        start, head = random.choice(options(starts)), writer.simple(options(HEADS))
        shares.append(check(start, head, turn, "list(c), a, b, late, out", records(random)))
    assert sum(shares) > 0.4 * len(shares) and sum(map(bool, edits)) > len(shares) / 2


@pytest.mark.parametrize("seed", range(SEEDS // 3))
def test_containers_that_each_turn_uses_at_one_key(seed, monkeypatch):
    random, runs, shares = Random(seed), spy(monkeypatch, evaluate, "by_key"), []
    monkeypatch.setattr(loops, "KEYED_TURNS", 2)
    for starts, statements in list(KEYED.items()) * 5:
        writer = Writer(random)
        turn = writer.simple(options("q = K; q = w; q = k")) + writer.simple(options(statements))
        turn += writer.simple(options(random.choice([JUMPS, statements, "pass"])))
        if random.random() < 0.2:
            turn = [writer.expand("if B:"), *indented(turn)]
        start, head = random.choice(options(starts)), writer.simple(options(HEADS))
        results = random.choice(["c, a, b, out", "a, b, out"])
        shares.append(check(start, head, turn, results, records(random)))
    assert sum(shares) > 0.4 * len(shares) and len(runs) > len(shares) / 3


@pytest.mark.parametrize(
    ("body", "compiles"),
    [
        ("return [(k, len(list(g))) for k, g in itertools.groupby(n)]", True),
        ("return {k: sum(g) for k, g in itertools.groupby(n, key=lambda v: v % 2)}", True),
        ("return [''.join(g) for _, g in itertools.groupby(str(n), str.isdigit)]", True),
        ("for k, g in itertools.groupby(sorted(n)):| for v in g:|  if v > 1: return k", True),
        ("for k, g in itertools.groupby(n):| if k: return sum(1 for _ in g)", True),
        ("return [(list(g), list(g)) for k, g in itertools.groupby(n)]", False),
        ("return [[sum(g) for _ in 'ab'] for k, g in itertools.groupby(n)]", False),
        ("for k, g in itertools.groupby(n):| for _ in 'ab': k += sum(g)| return k", False),
        ("for k, g in itertools.groupby(n): pass|return n and list(g)", False),
        ("for k, g in itertools.groupby(n): return len(g)", False),
        ("t = 0|for k, g in itertools.groupby(n, key=lambda v: v > t): t += 1|return t", False),
        ("q = deque(n)|q.appendleft(7)|return q[0], max(q), q.pop()", False),
        ("c = [7, *n]|c.append(c.pop() - 2 * c.pop() + len(c))|return c", True),
        ("c = [7, *n]|c[-1] += c.pop()|return c", False),
        ("q = deque(n)|q.appendleft(7)|return q[0], max(q)", True),
        ("q = deque(n)|q.append(1)|return q", False),
        ("q = deque(n)|return q[:1], q == n", False),
        ("q = deque(n, maxlen=1)|return list(q)", False),
        ("q = deque(n)|for v in q: q.append(v)", False),
        ("c = list(n)|return len(n) > 1 and c.pop(), n", False),
        ("c = list(n)|return n[0] - c.pop()", True),
        (
            "c, d = list(n), {1: [0], 2: [0]}|e = d[c.pop()]|e.append(1)|e.append(2)|return c, d",
            False,
        ),
        ("d = {}|e = d.setdefault(len(n), [])|e.append(1)|e.append(len(d))|return d", False),
        ("c, d = list(n), {}|e = d.setdefault(len(c), [0])|e[0] = c.pop() * 2|return d", False),
        ("c, d = list(n), {}|e = d.setdefault(len(n), [0])|e[0] = c.pop() * 2|return d", True),
        ("c = list(n)|for v in c: c.remove(v)|return c", False),
        ("c = list(n)|try: c.pop()|finally: c.pop()|return c", False),
        ("c = set(n)|c.remove(1)|return c", True),
        ("return [bisect.bisect(CUTS, v) - bisect.bisect_left(CUTS, v / 2) for v in n]", True),
    ],
)
def test_what_stands_for_an_iterator_a_deque_or_a_second_name(body, compiles):
    source = "\n".join(["def f(n):", *indented(body.split("|"))])
    function = define(source, CUTS=[0, 1, 1, 3], **NAMES)
    assert (compiler.analyse("map", function).tier == "kernels") == compiles
    counted = compare([("map", function)], [[1, 1, 2, 4, 1], [], [3], [0, 2, 2]])
    assert bool(counted["kernels"]) == (compiles and "remove" not in body)


def test_a_handler_gets_the_error_that_comes_before_a_pop():
    function = define("""def f(s):
    try:
        return last(s)
    except IndexError:
        return 'empty'
def last(s):
    words = s.split()[1:]
    return int(s[0]) + len(words.pop())""")
    assert compare([("map", function)], ["1 ab", "1", "x"])["kernels"] == 2


def test_fields_that_are_popped_from_json():
    function = define("""def f(line):
    row = json.loads(line)
    a = row.pop('a')
    b = row.pop('b', None)
    del row['c']
    row['b'] = a
    return a, b, 'a' in row, row""")
    lines = ['{"b": 1, "a": 2, "c": 3, "d": 4}', '{"c": 1, "a": "x"}', '{"a": 1}', "[1]"]
    assert compare([("map", function)], lines)["kernels"] >= 4
