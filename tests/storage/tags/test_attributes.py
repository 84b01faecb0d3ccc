import copy
import pickle

import pytest

import nbmapreduce as mr
from nbmapreduce.core.errors import StoreError, UsageError

START = {"tags": ["b", "a"], "by": {"x": [1], "y": {}}}
EDITS = """
a["tags"].append("c")
a["tags"].sort()
a["tags"].sort(key=str.upper, reverse=True)
a["tags"] += ["c"]
a["tags"][0] = "z"
del a["tags"][:1]
a["tags"].pop(); a["tags"].insert(0, None)
a["by"]["x"].extend(n for n in range(2))
a["by"].update(self=[]); a["by"]["self"].append(1)
a["by"].setdefault("z", []).append(2)
a["by"].pop("x").append(2)
a.setdefault("new", []).append(1)
a.get("tags").clear()
a.pop("tags").append("gone")
[value.clear() for value in a.values()]
held = a["by"]; held["n"] = []; held["n"].append(1); held["n"].append(2)
held = a["tags"]; held.append("c"); a["tags"] = held
copy.deepcopy(a["by"])["x"].append(2); copy.copy(a["tags"]).clear()
"""


@pytest.fixture
def attrs(folder):
    mr.from_items([1]).save("t")
    return mr.store().attrs("t")


def test_edits_inside_an_attribute_are_stored_as_a_dict_would_keep_them(attrs):
    for edit in EDITS.strip().splitlines():
        attrs.clear()
        attrs.update(START)
        plain = copy.deepcopy(START)
        for mapping in (attrs, plain):
            exec(edit, {"a": mapping, "copy": copy})
        assert mr.store().info("t").attrs == plain, edit


def test_an_edit_that_cannot_be_stored_is_refused_and_undone(attrs):
    attrs.update(START)
    held = attrs["tags"]
    with pytest.raises(UsageError, match="cannot be stored"):
        held.append(object())
    attrs["tags"].append("c")
    with pytest.raises(StoreError, match="has changed since"):
        held.append("d")
    assert held == ["b", "a"] and attrs["tags"] == ["b", "a", "c"]
    assert type(pickle.loads(pickle.dumps(held))) is list
