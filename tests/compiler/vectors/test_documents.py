"""`json.loads` decodes only the fields that a job reads, and nothing shows it."""

import pytest

from tests.compiler.harness import compare, define

REGULAR = ['{"user": {"name": "é", "home": {"city": "x"}}, "n": 1}', '{"user": {"name": 2}}'] * 3
ODD = [
    ["{}", '{"user": null}', '{"user": {}}', '{"user": {"other": 1}}'],
    ['{"user": [1]}', '{"user": "name"}', '{"user": {"home": 3}}', '{"user": {"name": NaN}}'],
    ['{"user": {"name": 1}, "user": {"home": null}}'],
    ['{"n": [{}', "{}]}", "{} {}"],
    ['{"n": "}', '{"}', "{}{}"],
    ['{"user": {}}\n{"n": 2}'],
    ["", " {}", "[]", '{"other": ' + "1" * 5000 + "}"],
]


@pytest.mark.parametrize("odd", [[], *ODD], ids=range(len(ODD) + 1))
@pytest.mark.parametrize(
    "result",
    [
        "d['user']['name'], d.get('n', 0)",
        "d['user']['home']['city']",
        "d.get('user', {}).get('name'), 'name' in d['user']",
        "(d.get('user') or {}).get('home', 'none')",
        "d['user'].get('name') if isinstance(d['user'], dict) else d",
        "d['user'], d['user']['name'] == 2",
    ],
)
def test_fields_of_nested_objects(result, odd):
    function = define(f"def f(line):\n    d = json.loads(line)\n    return {result}")
    assert compare([("map", function)], REGULAR + odd, tiers=["kernels"])["kernels"] > 0


@pytest.mark.parametrize("odd", [[], *ODD], ids=range(len(ODD) + 1))
@pytest.mark.parametrize(
    "edit",
    [
        "d['n'] = d.get('n', 0) + 1; d['named'] = 'name' in d['user']",
        "d['late'] = 1; d['user'] = None; d['late'] += 1",
        "d['n'] += 1",
        "d['twin'] = d['user']",
        "d['user']['name'] = 'x'",
        "d.update(n=2, more=[])",
        "if 'n' in d: d['n'] = 1 / (d['n'] - 1)",
        "for key in 'ab': d[key] = len(d)",
    ],
)
@pytest.mark.parametrize(
    "last",
    [
        "return d",
        "return d.get('n'), 'late' in d, bool(d)",
        "d['user']['name'] = 0; return list(d.items())",
    ],
)
def test_a_parsed_object_is_edited_in_later_steps(edit, last, odd):
    functions = [define(f"def f(d):\n    {body}") for body in (f"{edit}\n    return d", last)]
    steps = [("map", define("def f(line): return json.loads(line)"))]
    steps += [("map", function) for function in functions]
    assert compare(steps, REGULAR + odd, tiers=["kernels"])["kernels"] > 0


def test_an_edit_of_a_parsed_object_stays_on_columns():
    bodies = "return json.loads(d)", "d['m'] = d.get('n', 0) + 1; return d", "return d['m']"
    steps = [("map", define(f"def f(d): {body}")) for body in bodies]
    forms = 2
    assert compare(steps, REGULAR)["kernels"] == forms * len(steps) * len(REGULAR)
