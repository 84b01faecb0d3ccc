"""One object in two records becomes two, and in one record stays one, in every tier."""

import copy
from collections import namedtuple

import pytest

from tests.compiler.harness import define, exact, run

POSTS = [{"id": n, "tags": ["a", "b"], "seen": [n], "parts": [[1], [2, 3]]} for n in range(6)]
CAPTURED = {
    "TABLE": {0: [0], 1: [1]},
    "ROWS": [[0], [1]],
    "PAIR": ([0], 1),
    "Point": namedtuple("Point", "x"),
}
MARK = """def f(record):
    def mark(value):
        for item in value.values() if type(value) is dict else value:
            if type(item) in (list, tuple, dict):
                mark(item)
        if type(value) is list:
            value.append(len(value))
        elif type(value) is dict:
            value[len(value)] = 0
    mark([record])
    return repr(record)"""


def outcome(tier, sources, form):
    chain = [(kind, define(source, **copy.deepcopy(CAPTURED))) for kind, source in sources]
    return run(tier, chain, copy.deepcopy(POSTS), form)


def compiled_records(*sources):
    """Assert that the tiers agree. Gives the number of records that ran on the kernels."""
    for form in "objects", "arrow":
        expected = outcome("interpreter", sources, form)
        for tier in "fused", "kernels":
            found = outcome(tier, sources, form)
            assert (exact(found.records), found.errors) == (exact(expected.records), [])
    return found.tiers["kernels"]


@pytest.mark.parametrize(
    ("kind", "source"),
    [
        ("map", "lambda r: (r, r)"),
        ("map", "lambda r: (r, r['tags'])"),
        ("map", "lambda r: (r['parts'][0], r['parts'][-2])"),
        ("map", "lambda r: (r['parts'][:1], sorted(r['parts']))"),
        ("map", "lambda r: (max(r['parts']), r['parts'])"),
        ("map", "lambda r: (r.get('none', r['seen']), r['seen'])"),
        ("map", "lambda r: (r['id'] and r['seen'], [r['seen']])"),
        ("map", "lambda r: list(zip(r['parts'], r['parts']))"),
        ("map", "lambda r: TABLE[r['id'] % 2]"),
        ("map", "lambda r: ROWS[r['id'] % 2]"),
        ("map", "lambda r: [row for row in ROWS]"),
        ("map", "lambda r: (r['id'], PAIR)"),
        ("map", "def f(r):\n    mine = [r['id']]\n    return {'a': mine, 'b': mine}"),
        ("map", "def f(r):\n    y = []\n    if r['id']:\n        y = r['seen']\n    return y, r"),
        ("map", "def f(r):\n    d = json.loads('{\"a\": [%d]}' % r['id'])\n    return d, d['a']"),
        ("map", "def f(r):\n    p = Point(r['seen'])\n    return p.x, p[0]"),
        ("flat_map", "lambda r: itertools.combinations(r['parts'] + [r['seen']], 2)"),
        ("flat_map", "lambda r: [(k, r) for k in r['tags']]"),
        ("flat_map", "lambda r: [(a, b) for a in r['parts'] for b in r['parts']]"),
        ("flat_map", "def f(r):\n    w = [1]\n    for k in r['tags']:\n        yield k, w"),
        ("flat_map", "def f(r):\n    if r['id']:\n        yield r\n    yield r"),
    ],
)
def test_a_change_shows_only_where_it_was_made(kind, source):
    assert compiled_records((kind, source)) == len(POSTS)
    compiled_records((kind, source), ("map", MARK))
    compiled_records((kind, source), ("map", "lambda r: [r]"), ("map", MARK))


def test_a_compiled_step_may_be_the_one_that_changes_a_record():
    extend = "def f(pair):\n    a, b = pair\n    a += [1]\n    return b"
    compiled_records(("map", "lambda r: (r['seen'], r['seen'])"), ("map", extend))


@pytest.mark.parametrize(
    ("kind", "body", "compiles"),
    [
        ("map", "r['id'] = r['id'] + 1; r['new'] = 0; return r", True),
        ("map", "if r['id']: r['new'] = 1 // (r['id'] - 9)\n    return r.get('new'), r", True),
        ("map", "d = {}; d['a'] = 1; d['b'] = r['id']; return {**d, 'c': 2}, dict(d, a=0)", True),
        ("flat_map", "r['new'] = 1; yield r", True),
        ("filter", "r['new'] = 1; return True", False),
        ("map", "s = r; r['new'] = 1; return s", False),
        ("map", "s = [r]; r['new'] = 1; return s", False),
        ("map", "d = {'a': {}}; e = d.get('a'); e['b'] = 1; return d", False),
        ("map", "g(r); return r\ndef g(r):\n    r['new'] = 1", False),
        ("map", "for t in r['tags']: r['last'] = t\n    return r", False),
        ("flat_map", "yield r; r['new'] = 1", False),
    ],
)
def test_setting_an_item_compiles_where_nothing_else_holds_the_dict(kind, body, compiles):
    step = kind, f"def f(r):\n    {body}"
    assert compiled_records(step) == compiles * len(POSTS)
    compiled_records(("flat_map", "lambda r: [r, r]"), step)
