"""Random loops that carry variables and fill containers, on columns and in the reference."""

import functools
import os
import re
import zlib
from collections import Counter, defaultdict
from random import Random

import numpy as np
import pytest

from nbmapreduce import compiler
from nbmapreduce.compiler.execute import evaluate
from tests.compiler import awkward
from tests.compiler.harness import compare, define

SEEDS = int(os.environ.get("NBMAPREDUCE_FUZZ_SEEDS", 6))
CAPTURED = {"Counter": Counter, "defaultdict": defaultdict, "functools": functools}
CAPTURED["TABLE"] = {"a": 1, "bb": 2, "é": 3, "abcdefgh1": 4}
CAPTURED["PAIRS"] = {("a", 1): 5, ("bb", 2): 6}
HELPER = """
def helper(text):
    try:
        for c in text:
            int(c)
    except ValueError:
        return -1
    return 6 // len(text)"""
START = """twice = lambda j: 2 * j
i, x, s, n = r['i'], r['x'], r['s'], r['n']
a, b, u, w, k, flag = 0, 1, 0, 'w', 2, False
out, slots, grid = [], [0] * 4, [[0, 0] for _ in range(2)]
seen, d, tally, sums = set(), {}, Counter(), defaultdict(int)
lists, stripes, pairs = defaultdict(list), defaultdict(Counter), defaultdict(lambda: [0, 0.5])"""
RESULTS = {"pairs": "dict(pairs)", "seen": "list(seen), len(seen)", "late": "late"} | {
    name: name
    for name in re.findall(r"\w+", "a b u w k flag out slots grid d tally sums lists stripes")
}
# I is an int, F a number, S a text, K a key and B a test. Those that read what the loops assign
# make them go turn by turn.
VALUES = {
    "I": "k; k; k; len(w); 1; 2; i; k % 3; k * i; 12 // k; int(w) if w.isdigit() else 0;"
    "s.find('b', k); min(k, i, 2); sum(ord(c) for c in w); TABLE.get(S, 0); PAIRS.get((S, k), 0);"
    "functools.reduce(lambda p, q: p * 2 + q, n, k); len(set(w)); twice(k);"
    "sum(len(t) + t[-1] + max(t) for t in zip(*enumerate(n)))",
    "F": "I; x; k * 0.5; x / k",
    "S": "w; w; w[:1]; 'a'; w.lower(); w[0]; w[::-1]; s[k]; s[k:]; w.strip('bé'); max(w);"
    "''.join(c for c in w if c != 'b'); ''.join(sorted(s)); f'{x:.2f}';"
    "Counter(s).most_common(1)[0][0]",
    "K": "S; S; k % 3; (S, k % 2); k / 2; k if k % 2 else w; None",
    "B": "k > 1; k % 2; w; w < 'b'; len(w) > 2; I == I; not B; B and B; any(c == 'a' for c in w);"
    "all(j < k for j in n); S == S; S <= S; (S, k) < (w, i);"
    "S.endswith('b'); S in 'aé'; S in TABLE; S in S; S.startswith(S); type(K) is not str",
}
READS = {
    "I": "a; b; len(out); len(d); len(seen); d.get(K, 0); tally[K]; slots[k % 4]; sum(slots);"
    "next((j for j in n if j > a), -1)",
    "F": "u",
    "B": "flag; a > b; K in seen; K not in d; out and out[-1] == k; K in sums",
}
STATEMENTS = """a += I; a = a + I; a = I; b *= I; b -= I; a, b = b, a + b; b = max(b, I); u += F
    u = min(u, F); flag = not flag; flag = True; late = I; w += S; if k > b:\\ b = k
    out.append(I); out.append((S, F)); out.extend(n); out += [I, I]; out.reverse()
    out.insert(1, I); if out:\\ late = out.pop(); slots.sort(); slots[I] += I; slots[k % 4] = F
    grid[k % 2][I] += 1; seen.add(K); seen.update(n); d[K] = I; d[w] = d.get(w, 0) + I; d[K] += 1
    d[k] = max(d.get(k, 1), I); if w in d:\\ d[w] += k|else:\\ d[w] = I; d.update({'a': k})
    if w not in d:\\ d[w] = I|d[w] += I; if w not in seen:\\ seen.add(w)|\\ a += 1
    if k not in d or I > d[k]:\\ d[k] = I; if w not in seen:\\ seen.add(w)|\\ yield w, k
    tally[K] += I; tally.update(w); sums[K] += F; sums[S] -= 1; lists[K].append(I)
    lists.setdefault(S, [1]).extend(n); stripes[S][K] += 1; pairs[K][0] += I; pairs[w][1] += F
    yield S, I; yield K, F; mr.increment('turns'); assert k != 5
    try:\\ a += int(w)|except ValueError:\\ b += 1
    try:\\ u = I / k|except (KeyError, ArithmeticError):\\ u = 0
    try:\\ late = n[k]|\\ a += I|except IndexError:\\ continue|except ValueError:\\ break
    try:\\ a, b = n|\\ out.append(int(S))|except ValueError as e:\\ yield 'bad', a|else:\\ b += 1
    try:\\ d[S] += I|except KeyError:\\ d[S] = 1; try:\\ yield w.index('b'), F|except:\\ flag = 0
    try:\\ d[w] += I|except KeyError:\\ d[w] = I; try:\\ late = d[K]|except LookupError:\\ d[k] = I
    try:\\ late = sums[K]|except KeyError:\\ a += 1; try:\\ float(S)|except Exception:\\ return
    if out:\\ a += out.pop(0); late = d.pop(K, I); if w in d:\\ del d[w]; del slots[I]
    slots.remove(I); late = slots.pop() + I; tally.pop(K, None); a += pow(k, 5, I) + k.bit_length()
    entry = pairs.setdefault(K, [0, 1])|entry[0] += I|entry[1] = F
    try:\\ late = slots.pop(I)|except IndexError:\\ b += 1
    try:\\ del d[K]|except KeyError:\\ a += 1
    try:\\ late = helper(S)|except ZeroDivisionError:\\ mr.increment('caught')"""
JUMPS = ["break", "break", "continue", "return", "yield 'last', k|return"]
LOOPS = """for k in n; for k in n; for w in s.split(); for k, w in enumerate(s.split()); for w in s
    for k in range(len(s) % 5); for k in range(len(n), -1, -2); for k in (1, 0, 3); for k in (i, 2)
    for w in ('a', 'bb'); for w in sorted(s.split()); for k in range(40); while; while
    for k in s.encode()"""
SYMBOL = re.compile(r"(?<![\w'])[IFSKB](?![\w'])")


def options(text):
    return [option.strip() for option in re.split("[;\n]", text) if option.strip()]


class Writer:
    def __init__(self, random):
        self.random, self.loops, self.entries = random, 0, 0
        self.reads = random.choice([0, 0, 0.3])
        self.statements = random.sample(options(STATEMENTS), random.choice([1, 2, 4]))

    def expand(self, text):
        def one(match):
            reads = match[0] in READS and self.random.random() < self.reads
            rule = self.random.choice(options((READS if reads else VALUES)[match[0]]))
            return f"({self.expand(rule)})"

        return SYMBOL.sub(one, text)

    def simple(self, choices):
        """In a template, | begins a line and a backslash indents it."""
        self.entries += 1
        text = self.expand(self.random.choice(choices)).replace("entry", f"entry{self.entries}")
        return text.replace(":\\ ", ":|\\ ").replace("\\ ", "    ").split("|")

    def block(self, depth):
        lines = []
        for _ in range(self.random.choice([1, 2, 2, 3])):
            chance = self.random.random()
            if chance < 0.15 and depth:
                lines += self.loop(depth - 1)
            elif chance < 0.3:
                lines += [self.expand("if B:"), *indented(self.simple(JUMPS))]
            elif chance < 0.5 and depth:
                lines += [self.expand("if B:"), *indented(self.block(depth - 1))]
                lines += ["else:", *indented(self.simple(self.statements))] * (chance < 0.4)
            else:
                lines += self.simple(self.statements)
        return lines

    def loop(self, depth):
        head, body = self.random.choice(options(LOOPS)), self.block(depth)
        lines = [f"{head}:", *indented(body)]
        if head == "while":
            self.loops += 1
            left = f"left{self.loops}"
            turn = [f"{left} -= 1", f"k = {left}", *body]
            lines = [f"{left} = len(s) % 6", f"while {left}:", *indented(turn)]
        last = self.simple(self.statements)
        has_else = len(body) % 3 == 0 and not re.search("break|continue", "".join(last))
        return lines + ["else:", *indented(last)] * has_else

    def function(self):
        loops = [line for _ in range(self.random.choice([1, 1, 2])) for line in self.loop(2)]
        words = set(re.findall(r"\w+", "\n".join(loops)))
        results = [result for name, result in RESULTS.items() if name in words]
        lines = [*START.splitlines(), *loops, f"yield {', '.join(results)},"]
        return "\n".join(["def f(r):", *indented(lines), HELPER])


def indented(lines):
    return ["    " + line for line in lines]


def records(random):
    is_tame = random.random() < 0.6
    integer = (lambda r: r.randrange(-1, 4)) if is_tame else awkward.integer
    real = (lambda r: r.randrange(-9, 9) / 10) if is_tame else awkward.real
    words = ["a", "a", "bb", "Bb", "12", "0", "abcdefgh1", "abcdefgh2"] + ["é"] * random.randrange(
        2
    )
    return [
        {
            "i": integer(random),
            "x": real(random),
            "s": " ".join(random.choices(words, k=random.randrange(5))),
            "n": [integer(random) for _ in range(random.randrange(5))],
        }
        for _ in range(20)
    ]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_loops_and_containers_give_the_same_values_orders_errors_and_counters(seed):
    random, counted, total = Random(seed), 0, 0
    for _ in range(25):
        source, rows = Writer(random).function(), records(random)
        if (
            re.search(r"w \+=|\*=", source)
            and len(re.findall(r"^ *(for|while) ", source, re.M)) > 3
        ):
            continue  # its values could grow without bound
        if "w +=" in source and re.search(r"range\(40\)|for w in s:", source):
            continue  # as could a text that doubles in each turn
        function = define(source, **CAPTURED)
        try:
            assert compiler.analyse("flat_map", function).tier == "kernels"
            counted += compare([("flat_map", function)], rows, tiers=["kernels"])["kernels"]
        except BaseException:
            print(source, compiler.analyse("flat_map", function))
            raise
        total += 2 * len(rows)
    assert counted > 0.4 * total


@pytest.mark.parametrize(
    "body",
    [
        "if s in d: d[s] = int(s)|else: d[s] = 5",
        "d.setdefault(s, {})|d[s][0] = int(s)",
        "d[0] = 1|x = d.pop(0)",
        "x = None if s else s|x = x.count(int(s))",
        "x = any(int(c) for c in '1' + s)",
        "x = min(s, 1, int(s))",
        "x, y = map(int, [s, s, s])",
        "x = (np.sqrt(len(s)),) < (np.sqrt(len(s) + 1),)",
    ],
)
@pytest.mark.parametrize("caught", ["ValueError", "TypeError"])
def test_a_handler_takes_only_the_errors_that_python_meets(body, caught):
    lines = ["d, x = {}, 0", "try:", *indented(body.split("|")), f"except {caught}:"]
    source = "\n".join(["def f(s):", *indented([*lines, "    return 'caught', d", "return x, d"])])
    assert compiler.analyse("map", function := define(source, np=np)).tier == "kernels"
    compare([("map", function)], ["a", "7", "", "b"])


@pytest.mark.parametrize(
    "body",
    [
        "t = {'a', 'e', 'i'}|return sum(c in t for c in s)",
        "t = set('aei')|return [c for c in s if c not in t]",
        "t = {'a': -1, 'b': (2, 3)}|return t.get(s), t[s]",
        "t = ['a', 'b']|return [c + s for c in t], t.index(s)",
        "t = ['a', 'b']|t.append(s)|return s in t, t",
        "t = ['a', 'b']|u = t[:]|u.append(s)|return s in t, u",
        "t = {'a': [1]}|t['a'].append(s)|return t['a']",
        "if s:|    t = {'a', 'b', 'c'}|return s in t",
        "d = {}|for c in s:|    if c not in d.keys():|        d[c] = 0|    d[c] += 1|return d",
    ],
)
def test_tables_that_a_function_writes_out(body):
    function = define("\n".join(["def f(s):", *indented(body.split("|"))]))
    assert compare([("map", function)], ["a", "bab", "", "b", "tie"])["kernels"] >= 2


@pytest.mark.parametrize(
    "source",
    [
        "lambda s: [(pair, 1) for pair in itertools.permutations(s.split(), 2)]",
        "lambda s: [p for p in itertools.product(s.split(), repeat=2) if p not in SOME]",
        "lambda s: [(len(w), w) for w in sorted(s.split() * 4)]",
        "lambda s: [zlib.crc32(w.encode()) for w in [s, *s.split()]]",
    ],
)
def test_thousands_of_words_that_leave_uncopied(source):
    random = Random(0)
    words = ["a", "é", "bb", "abcdefgh", "abcdefgh1", "abcdefgh" * 2, "é" * 12]
    lines = [" ".join(random.choices(words, k=random.randrange(9))) for _ in range(600)]
    function = define(source, SOME={("a", "bb"), ("bb", "é"), ("c", "a")}, zlib=zlib)
    assert compare([("flat_map", function)], lines, tiers=["kernels"])["kernels"] == 2 * len(lines)


@pytest.mark.parametrize("count", [3, 70])
@pytest.mark.parametrize(
    "head",
    [
        "for i, c in enumerate(POINTS):",
        "for i, c in zip(range(99), reversed(POINTS)):",
        "for i, c in NAMED.items():",
        "for i in range(len(POINTS)):|    c = POINTS[i]",
        "for i in NAMED:|    c = NAMED.get(i)",
    ],
)
def test_the_nearest_of_some_captured_lists(head, count):
    random = Random(count)
    points = [[random.randrange(9), random.random(), random.randrange(9)] for _ in range(count)]
    turn = ["d = sum((x - y) ** 2 for x, y in zip(p, c))", "if d < least: best, least = (i, c), d"]
    lines = ["best, least = None, math.inf", *head.split("|"), *indented(turn), "return best"]
    named = {f"p{at}": point for at, point in enumerate(points)}
    nearest = define("\n".join(["def f(p):", *indented(lines)]), POINTS=points, NAMED=named)
    edit = define("def f(best):\n best[1].append(0)\n return best")
    rows = [random.choices(range(9), k=random.choice([0, 2, 3, 3])) for _ in range(20)]
    assert compare([("map", nearest)], rows)["kernels"] == 2 * len(rows)
    compare([("map", nearest), ("map", edit)], rows)
    assert all(len(point) == 3 for point in points)


RUNNING = """a += k; a -= k; a = a + b; b = max(b, a); b = min(b, k); c = max(c, b - a); c += 1
    if k % 2:\\ a += k|else:\\ a -= 1; if k % 3 == 1:\\ continue; if a > 2:\\ c += k
    if k:\\ b += k|\\ yield b; if k > 2:\\ a += 1|\\ continue; yield a, b; out.append(c); a = k - a
    late = a; a += 6 // k; b = max(b, k / 2); a += k > 1; mr.increment('turns'); a += a
    for j in range(k % 3):\\ a += j; for j in n[:3]:\\ c += j|\\ yield c + a; a += k * 2**58"""


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_running_totals_of_long_lists(seed, monkeypatch):
    random, totals, real = Random(seed), [], evaluate.running
    monkeypatch.setattr(
        evaluate, "running", lambda *given: totals.append(real(*given)) or totals[-1]
    )
    for _ in range(30):
        writer = Writer(random)
        body = [
            line for _ in range(random.randint(1, 4)) for line in writer.simple(options(RUNNING))
        ]
        start = random.choice(["0, 0, 0", "len(n), -2, 1", "0, math.inf, 0", "True, 0, 0.5"])
        lines = [f"a, b, c = {start}", "out, late = [], None", "for k in n:", *indented(body)]
        source = "\n".join(["def f(n):", *indented([*lines, "yield a, b, c, out, late"])])
        rows = [random.choices(range(-4, 9), k=random.choice([0, 1, 3, 12])) for _ in range(12)]
        try:
            compare([("flat_map", define(source))], rows, tiers=["kernels"])
        except BaseException:
            print(source)
            raise
    assert len(totals) >= 4


SHARING = """class Box:
    def __init__(self, items): self.items = items
    def __add__(self, other): return other if other.items else self
    def copy(self): return self
    def split(self): return self.items
    def join(self, other): return other
KEPT = Box([])
def f(x):
    a, b = Box([0]), Box(list(x))
"""


@pytest.mark.parametrize(
    "body",
    [
        "c = a + b|c.items = 9|return a.items, b.items",
        "c = a + b|b.items = 9|return c.items",
        "c = a.copy()|c.items = 9|return a.items",
        "c = b.split()|c.append(9)|return b.items",
        "c = a.join(b)|b.items = 9|return c.items",
        "c = KEPT.split()|c.append(9)|return len(c)",
    ],
)
def test_a_users_method_is_not_taken_to_make_a_new_object(body):
    function = define(SHARING + "\n".join(indented(body.split("|"))))
    assert "which something else may hold" in compiler.analyse("map", function).reason


def test_an_edit_by_position_may_grow_a_dict_that_is_enumerated():
    source = "def f(x):\n d = {}\n for i, _ in enumerate(d):\n  d[i] = 1\n return d"
    records = [[5], [], [0, 1]]
    compare([("map", define(source.replace("{}", "{k: 0 for k in x}")))], records)
    assert compare([("map", define(source.replace("{}", "list(x)")))], records)["kernels"] == 6


@pytest.mark.parametrize(
    ("start", "edit", "compiles"),
    [
        ("[]", "a.extend(w for w in x if w not in a)", False),
        ("[]", "a += filter(lambda w: w not in a, x)", False),
        ("[1]", "a.extend(a[-1] + w for w in x)", False),
        ("Counter()", "a.update(w for w in x if w not in a)", False),
        ("defaultdict(int)", "a[v] += len(a)", False),
        ("defaultdict(int)", "a[v] = a[v] + a.get(v, 7)", False),
        ("defaultdict(dict)", "a[v][len(a)] = 1", False),
        ("defaultdict(Counter)", "a[0][v] += len(a[0])", False),
        ("{}", "a.setdefault(v, []).append(len(a))", False),
        ("[1]", "a += [a[-1] + v]", True),
        ("[]", "a.extend([w for w in x if w not in a])", True),
        ("{}", "a[v] = a.get(v, 0) + len(a)", True),
        ("{1: 0}", "a[1] += len(a)", True),
        ("[1] * 9", "a[v] += a[v - 1] + sum(a)", True),
        ("defaultdict(int)", "a[v] = len(a)", True),
    ],
)
def test_an_operand_sees_the_part_of_an_edit_that_comes_before_it(start, edit, compiles):
    function = define(f"def f(x):\n a = {start}\n for v in x:\n  {edit}\n return a", **CAPTURED)
    assert (compiler.analyse("map", function).tier == "kernels") == compiles
    compare([("map", function)], [[1, 8, 1, 8], [], [3]])


def test_a_property_may_read_what_is_being_changed():
    function = define("""class Index:
    def __init__(self, key):
        self.items = {}
        self.items.setdefault(key, []).append(self.size > 0)
    @property
    def size(self): return len(self.items)
def f(key): return Index(key).items""")
    assert "in the middle of a change" in compiler.analyse("map", function).reason
