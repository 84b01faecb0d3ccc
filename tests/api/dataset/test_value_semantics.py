"""Generated pipelines that edit, reuse and share, against plain Python that copies every record."""

import contextlib
import copy
import os
import random

import IPython  # noqa: F401 - the live view is only on where IPython is loaded
import pytest

import nbmapreduce as mr
from nbmapreduce import compiler
from tests.compiler.harness import define

SEEDS = int(os.environ.get("NBMAPREDUCE_FUZZ_SEEDS", 24))

# Every record is (key, {"n": int, "log": [int]}), so any step can follow any other.
CAPTURED = {
    "ONE": {"n": 1, "log": [1]},
    "TABLE": [{"n": n, "log": [n]} for n in range(3)],
    "LOG": [7],
}
NARROW = [
    ("map", "def f(p):\n p[1]['n'] += 1\n p[1]['log'].append(p[0])\n return p"),
    ("map", "def f(p):\n k, r = p\n r['log'] += [len(r['log'])]\n return k, r"),
    ("map", "lambda p: (p[0], ONE)"),
    ("map", "lambda p: ((p[0] + 1) % 7, p[1])"),
    ("map", "lambda p: (p[0], TABLE[p[1]['n'] % 3])"),
    ("map", "lambda p: (p[0], {'n': p[1]['n'], 'log': LOG})"),
    ("map_values", "def f(r):\n r['log'].insert(0, r['n'])\n return r"),
    ("map_values", "def f(r):\n r['log'] = LOG\n return r"),
    ("map_values", "lambda r: {**r, 'n': len(r['log'])}"),
    ("map_values", "def f(r):\n r['n'] = r['n'] * 2\n return r"),
    (
        "map",
        "class f:\n def __init__(self): self.row = {'n': 0, 'log': []}\n"
        " def __call__(self, p):\n  self.row['n'] = p[1]['n']\n"
        "  self.row['log'][:] = p[1]['log']\n  return p[0], self.row",
    ),
    ("filter", "def f(p):\n p[1]['log'].append(0)\n return p[1]['n'] % 5"),
    ("filter", "def f(p):\n p[1]['log'] = LOG\n return True"),
    ("filter", "lambda p: p[1]['n'] % 4 != 1"),
    ("flat_map", "lambda p: [(k, p[1]) for k in (p[0], 3)]"),
    ("flat_map", "lambda p: [p] * (9 if p[1]['n'] % 11 == 2 else 1)"),
    ("flat_map", "def f(p):\n yield p\n p[1]['n'] += 5\n p[1]['log'].append(5)\n yield p"),
    ("flat_map", "def f(p):\n yield p[0], ONE\n yield 2, ONE"),
    (
        "flat_map",
        "def f(p):\n log = []\n for n in range(2):\n  log.append(n)\n"
        "  yield p[0], {'n': p[1]['n'], 'log': log}",
    ),
    ("flat_map_values", "lambda r: [r, {'n': 2, 'log': r['log']}]"),
    ("flat_map_values", "def f(r):\n yield r\n r['log'].clear()"),
]
ADD_INTO_FIRST = (
    "def f(a, b):\n a['n'] += b['n']\n a['log'][:] = [sum(a['log'] + b['log'])]\n return a"
)
ADD_INTO_SECOND = (
    "def f(a, b):\n b['n'] += a['n']\n b['log'][:] = [sum(a['log'] + b['log'])]\n return b"
)
JOINED = (
    "def f(both):\n r, side = both\n side['n'] += r['n']\n side['log'] += r['log']\n return side"
)
SIDE = [(key, {"n": key, "log": []}) for key in range(6)]
WIDE = [("reduce_by_key", ADD_INTO_FIRST), ("reduce_by_key", ADD_INTO_SECOND), ("join", JOINED)]


def function_of(source):
    return define(source, **copy.deepcopy(CAPTURED))


def plain_python(kind, f, records):
    f = f() if isinstance(f, type) else f
    totals = {}
    for key, row in records:
        if kind == "map":
            yield f((key, row))
        elif kind == "map_values":
            yield key, f(row)
        elif kind == "filter" and f((key, row)):
            yield key, row
        elif kind == "flat_map":
            yield from f((key, row))
        elif kind == "flat_map_values":
            yield from ((key, each) for each in f(row))
        elif kind == "join":
            yield from ((key, f(copy.deepcopy((row, side)))) for k, side in SIDE if k == key)
        elif kind == "reduce_by_key":
            totals[key] = f(totals[key], row) if key in totals else row
    yield from totals.items()


def declared(steps, records, partitions):
    dataset = mr.from_items(records, partitions=partitions)
    for kind, source in steps:
        function = function_of(source)
        if kind == "join":
            dataset = dataset.join(mr.from_items(SIDE)).map_values(function)
        else:
            dataset = getattr(dataset, kind)(function)
    return dataset


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_way_of_running_gives_the_answer_of_copying_each_record(seed, monkeypatch):
    choose = random.Random(seed)
    steps = [choose.choice(WIDE if choose.random() < 0.25 else NARROW) for _ in range(5)]
    records = [(n % 7, {"n": n, "log": [n]}) for n in range(choose.choice([9, 200, 1200]))]
    records += [records[0]] * 3
    expected = [copy.deepcopy(record) for record in records]
    for kind, source in steps:
        expected = list(map(copy.deepcopy, plain_python(kind, function_of(source), expected)))

    for tier in None, "kernels", "fused", "interpreter":
        partitions, memory = choose.choice([1, 2, 5]), choose.choice(["1MB", "1GB"])
        batch_bytes, progress = choose.choice([4000, 2 << 20]), choose.random() < 0.5
        monkeypatch.setattr("nbmapreduce.records.batch.BATCH_BYTES", batch_bytes)
        forced = compiler.forcing(tier) if tier else contextlib.nullcontext()
        with mr.inline(memory=memory), mr.options(progress=progress), forced:
            found = declared(steps, records, partitions).collect()
        manner = tier, partitions, memory, batch_bytes, progress, steps
        assert sorted(map(repr, found)) == sorted(map(repr, expected)), manner
