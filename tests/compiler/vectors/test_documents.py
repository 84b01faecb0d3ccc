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
