"""Random functions from the supported grammar, on awkward data, in all three tiers."""

import os
import re
from collections import Counter, namedtuple
from dataclasses import make_dataclass
from functools import partial
from random import Random

import pytest

from nbmapreduce import compiler
from tests.compiler import awkward
from tests.compiler.harness import compare, define, run

SEEDS = int(os.environ.get("NBMAPREDUCE_FUZZ_SEEDS", 8))
CAPTURED = {
    "STOP": {"a", "The", "é"},
    "RATES": {"a": 1.5, "b": 2.0, "": -0.0},
    "NAMES": ["x", "y", "é"],
    "WORD": re.compile(r"[a-z']+"),
    "PAIR": re.compile(r"(\w+)[ ,](\w+)"),
    "LIMIT": 3,
    "Pair": namedtuple("Pair", "p q", defaults=[0]),
    "Box": make_dataclass("Box", ["p", "q"]),
}
HELPERS = """
def clamp(value, low=0):
    if value < low:
        return low
    return value

def pieces(text):
    for piece in text.split(","):
        if piece:
            yield piece.strip()
"""
# In a rule, I, F, S, B, L (a list of text), N (of ints), T (a tuple) and A (anything) expand.
GRAMMAR = {
    "I": """I + I; I - I; I * I; I // I; I % I; -I; abs(I); len(S); len(L); int(S); int(F);
        round(F); min(I, I); max(I, I); sum(N); max(N); min(N); N[0]; N[I]; I if B else I;
        clamp(I); I & I; S.count('a'); S.find(','); I ** 2; len(set(L));
        sum(1 for w in L if w); I or I; T[0]; I + B;
        min(range(3), key=lambda k: abs(k - I)); math.floor(F);
        sum(a * b for a, b in zip(N, N)); len(set(L) & set(S)); len(set(N) ^ set(N));
        len(set(zip(L, N))); len(set(L) - STOP);
        len(set(L).union(set(N))); sum(set(N) - set(N))""",
    "F": """F + F; F - I; F * F; I / I; F / F; F // F; F % I; float(S); float(I); F ** 2;
        abs(F); math.sqrt(F); math.log(F); round(F, 2); min(F, F); max(F, I); RATES[S];
        RATES.get(S, F); sum(N) / len(N); clamp(F); F if B else I; sum(k * F for k in N);
        max([F, F, F]); math.hypot(F, I); math.dist((F, I), (1.5, 2)); math.dist(N, N[::-1])""",
    "S": """S + S; S.lower(); S.upper(); S.strip(); S.strip('.,a'); S.title(); S[1:]; S[:2];
        S[-1]; S[::-1]; str(I); str(F); f'{S}-{I}'; f'{I:03d}{F:.1f}{S!r}'; L[0]; L[-1];
        ' '.join(L); S or S; S.replace('a', 'é'); NAMES[I]; S if B else S;
        re.sub(r'\\W+', ' ', S); '%s' % S; max(L); re.sub('[^a-z]', '', S);
        PAIR.search(S).group(2); max(L, key=len); S.partition(',')[2]; T[1];
        json.loads(j)['s']; json.loads(j).get('t', S); '%s:%d' % (S, I);
        '{}-{}'.format(S, I); ''.join(sorted(S)); dict(zip(['p', 'q'], L))['q']; Box(I, q=S).q;
        Pair(S)[0]; Pair(*L).p""",
    "B": """I < I; I == F; F >= F; F != F; S == S; S < S; I <= I < I; B and B; B or B; not A;
        S in STOP; S not in L; 'a' in S; I in (1, 2); S.isdigit(); S.isalpha();
        S.startswith('a'); A is None; S.endswith(('b', 'é')); bool(WORD.search(S));
        re.match(r'\\d+$', S) is not None; T < T; A == A; any(w in STOP for w in L);
        any(w in S for w in NAMES);
        all(k > 0 for k in N); 't' in json.loads(j); isinstance(A, int)""",
    "L": """S.split(); S.split(','); S.split(' ', 1); WORD.findall(S); re.split(r'\\s+', S);
        L[1:]; L[:I]; sorted(L); [S, S]; [w.upper() for w in L if len(w) > 1];
        list(pieces(S)); L + L; list(set(L)); sorted(L, key=len, reverse=True);
        [a + b for a, b in zip(L, L[1:])]; L if B else []; [c for c in S]; sorted(set(L));
        [a + b for a, b in itertools.combinations(L, 2)]; re.findall(r'\\b[a-z]{2,}', S)""",
    "N": """[len(w) for w in L]; [k * I for k in N if k != I]; sorted(N); [I, I];
        list(map(int, L)); list(range(I % 4)); N[:2]; [k for k, w in enumerate(L)];
        [a + b for a in N for b in N]; [b - a for a, b in itertools.pairwise(N)];
        [k for w, k in collections.Counter(L).items()]; [len(c) for k, c in enumerate(S)]""",
    "T": "(I, S); (I, S) if B else (I, S, F); (I,) + (S,); tuple([I, S])",
    "A": """I; F; S; B; L; N; T; (A, A); {'p': A, 'q': A}; A if B else None; A and A; A or A;
        [A]; json.loads(j); {w: I for w in L}; Pair(A, A); Box(A, A); {}; collections.Counter(L)""",
}
LEAVES = {
    "I": ["i", "i", "m", "2", "0", "LIMIT", "-1"],
    "F": ["x", "x", "0.5", "-0.0"],
    "S": ["s", "s", "t", "'a'", "''"],
    "B": ["i > 2", "s", "x < 0", "m % 2 == 0"],
    "L": ["s.split()", "t.split(',')"],
    "N": ["n"],
    "T": ["(i, s)"],
    "A": ["i", "s", "x", "n"],
}
BODIES = [
    ("map", "return A"),
    ("map", "return S, I"),
    ("map", "if B:\n    i = I\nelif B:\n    return None\nelse:\n    s = S\n"
     "    x = F\nreturn A, s, i"),
    ("map", "try:\n    i += int(S)\nexcept ValueError:\n    return 'bad', S\nreturn S, i"),
    ("map", "first, *rest = L\nassert B\nreturn first, rest"),
    ("map", "for k in (1, 2, 3):\n    if I > k:\n        i = i + k\nreturn i"),
    ("map", "out = []\nfor w in L:\n    if B:\n        out.append((w, I))\nreturn out"),
    ("map", "found = PAIR.match(S)\nif not found:\n    return None\nreturn found.groups(), I"),
    ("map", "u, v = 0, F\nfor k in N:\n    if B:\n        continue\n    u += k * F\n"
     "    for w in L:\n        v += len(w)\nreturn u, v"),
    ("map", "for k, w in [(0, 'x'), (5, 'y')]:\n    if I < k:\n        return w\nreturn S"),
    ("filter", "return B"),
    ("filter", "return A"),
    ("key_by", "return A"),
    ("flat_map", "return L"),
    ("flat_map", "return ((s, I) for s in L if B)"),
    ("mapper", "for s in L:\n    if B:\n        continue\n    yield S, I"),
    ("mapper", "yield S, F\nif B:\n    mr.increment('odd')\n    return\n"
     "for i in N:\n    yield S, I"),
    ("mapper", "a, b = L\nfor i in N:\n    for w in L:\n        yield w + a, A\n    yield b, i"),
    ("mapper", "if B:\n    raise KeyError(S)\nyield from L\nmr.increment('done', 2)"),
]  # fmt: skip
# A second step meets whatever form the first one leaves its output in.
FOLLOWERS = [
    ("map", define("lambda r: r")),
    ("filter", define("lambda r: r")),
    ("map", define("lambda r: (r[0], r)")),
    ("flat_map", define("lambda r: [r, None] if r else []")),
]
JSON = ['{"s": "a b", "t": "é"}', '{"s": "x", "u": [1, {}]}', '{"t": null, "s": ""}', '{"s": 5}']
JSON = JSON * 6 + ['{"s": NaN}', "[1]", "{", '{"s": "\\ud800"}', '{"s": "a"} x', "null"]
SYMBOL = re.compile(r"(?<![\w\\'])[IFSBLNTA](?![\w'])")


def expand(random, text, depth):
    def one(match):
        if depth <= 0 or random.random() < 0.15:
            return f"({random.choice(LEAVES[match[0]])})"
        rule = random.choice(GRAMMAR[match[0]].split(";")).strip()
        inner = expand(random, rule, depth - 1 + (len(rule) == 1))
        return f"({inner})"

    if "f'" in text:  # before 3.12, an f-string cannot hold quotes
        return SYMBOL.sub(lambda match: LEAVES[match[0]][0], text)
    return SYMBOL.sub(one, text)


def records(random):
    dirty = random.choice([0, 0, 0.05])
    column = partial(awkward.column, random, size=30, dirty=dirty)
    strangers = random.choice([[None], awkward.STRANGERS])
    text = partial(awkward.text, unicode=random.random() < 0.5)
    columns = {
        "i": column(awkward.integer, strangers=strangers),
        "m": column(lambda random: random.randrange(5), dirty=0),
        "x": column(awkward.real, strangers=strangers),
        "s": column(text, strangers=strangers),
        "t": column(text, dirty=0),
        "n": column(lambda r: awkward.column(r, awkward.integer, r.randrange(4)), strangers=[None]),
        "j": column(lambda random: random.choice(JSON), dirty=0),
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize("seed", range(SEEDS))
def test_all_tiers_give_the_same_values_types_errors_and_counters(seed):
    random, counted, total = Random(seed), Counter(), 0
    for kind, body in BODIES * 2:
        rows = records(random)
        body = expand(random, body, depth=random.choice([1, 2, 2, 3]))
        if " * " in body:  # mixed types could make it a string of 2**31 characters
            rows = [row for row in rows if type(row["i"]) in (int, float, type(None))]
            rows = [row for row in rows if type(row["x"]) in (int, float, type(None))]
        lines = ["i, m, x, s, t, n, j = " + ", ".join(f"r['{key}']" for key in rows[0]), body]
        source = "def f(r):\n    " + "\n".join(lines).replace("\n", "\n    ") + "\n" + HELPERS
        function = define(source, **CAPTURED)
        try:
            assert compiler.analyse(kind, function).tier == "kernels"
            counted += compare([(kind, function)], rows)
            bad = {error[-1] for error in run("interpreter", [(kind, function)], rows).errors}
            good = [row for number, row in enumerate(rows) if f"row {number}" not in bad]
            counted += compare([(kind, function)], good, tiers=["fused"], skipping=False)
            compare([(kind, function), random.choice(FOLLOWERS)], rows, tiers=["kernels"])
        except BaseException:
            print(source.removesuffix(HELPERS), compiler.analyse(kind, function))
            raise
        total += 2 * len(rows)
    assert counted["kernels"] > 0.4 * total
    assert counted["fused"] > 0.3 * total
