import collections
import threading
import types

import pytest

from nbmapreduce.closures.capturing.seals import seal


def state():
    rows = [1]
    return {
        "rows": rows,
        "same": rows,
        "box": types.SimpleNamespace(items=collections.deque()),
        "lock": threading.Lock(),
        "record": collections.namedtuple,
    }


def test_a_value_that_is_left_alone_keeps_its_seal():
    value = state()
    assert seal(value, []) == seal(value, []) is not None


@pytest.mark.parametrize(
    "change",
    [
        lambda value: value["rows"].append(2),
        lambda value: value["box"].items.append(0),
        lambda value: value.update(same=[1]),
        lambda value: value.update(lock=threading.Lock()),
        lambda value: value.update(box=types.SimpleNamespace(**vars(value["box"]))),
        lambda value: value.update(record=threading.current_thread),
    ],
)
def test_any_change_breaks_the_seal(change):
    value = state()
    before = seal(value, [])
    change(value)
    assert before != seal(value, []) is not None


def test_the_notebooks_own_code_has_no_seal():
    assert seal([eval("lambda: limit", {"limit": 1})], []) is None
    assert seal([type("Row", (), {})()], []) is None
