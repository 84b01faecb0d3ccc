"""Steps share one capture of their local modules for as long as nothing in those changes."""

import pytest

from nbmapreduce.closures import capture, states

MODULE = """
    import collections, dataclasses, functools, itertools, logging, re, sqlite3, threading, types
    import numpy, sys
    HANDLER = logging.StreamHandler(sys.stdout)
    @dataclasses.dataclass
    class Point:
        x: int = 0
        scale = 1
    class Slotted:
        __slots__ = ("a",)
    class Client:
        def __init__(self): self.conn, self.limit = sqlite3.connect(":memory:"), 1
    def counter():
        n = 0
        def count(step=[1]):
            nonlocal n
            n += step[0]
        return count
    K, NESTED, LEFT, RIGHT, TAGS = 1, {"a": [({"b": 1},)]}, [1], [], {1}
    POINTS, SLOTTED, ARRAY = [Point()], Slotted(), numpy.zeros(3)
    ORDER, IDS = collections.OrderedDict(a=1, b=2), collections.deque([1])
    LOCK, LOG, RE = threading.Lock(), logging.getLogger("x"), re.compile("a")
    client, count, HOOKS = Client(), counter(), types.SimpleNamespace(first=counter())
    def f(): return K
"""
CHANGES = [
    "m.K = True",
    "m.NEW = 1",
    "del m.K",
    "m.NESTED['a'][0][0]['b'] = 2",
    "m.NESTED['z'] = m.NESTED.pop('a')",
    "m.RIGHT.append(m.LEFT.pop())",
    "m.TAGS.add(2)",
    "m.POINTS[0].x = 1",
    "m.Point.scale = 2",
    "m.SLOTTED.a = 1",
    "m.ARRAY[1] = 1",
    "m.ORDER.move_to_end('a')",
    "m.IDS.append(1)",
    "m.count()",
    "m.count.__defaults__[0][0] = 2",
    "m.HOOKS.first()",
    "m.HOOKS.first.__defaults__[0][0] = 2",
    "m.f.calls = 0",
    "m.f = lambda: 2",
    "c = m.client; vars(c).update(limit=2)",
    "vars(m.client).update(conn=None)",
    "m.client.conn.row_factory = sqlite3.Row",
    "G[0] = 2",
    "G = [3]",
]


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("change", CHANGES)
def test_a_capture_is_reused_until_anything_changes(cell, write, monkeypatch, change):
    write("beside.py", MODULE)
    main = cell("import sqlite3, beside as m\nG = [1]\nm.OWN = lambda: G")
    steps = [capture(main.m, "f") for _ in range(2)]
    with monkeypatch.context() as patch:
        patch.setattr(states, "StateCapture", None)
        assert capture(main.m, "f").setup == steps[0].setup
    exec(change, vars(main))
    if "row_factory" in change:  # only a cell's text shows this one
        cell(change)
    changed = capture(main.m, "f").setup
    states._earlier.clear()
    assert steps[0].setup != changed == capture(main.m, "f").setup
