import ast

import pytest

from nbmapreduce.closures.caches import writes_in

# Each is the body of `f(x, y)`, in which `c` is the module's.
LAZY = [
    "if c is None:\n c = load()\nreturn c(x)",
    "if not c:\n c.update(load())\nreturn c[x]",
    "if c is not None:\n return c\nc = load()\nreturn c",
    "if c is None:\n with lock:\n  if c is None:\n   c = load()\nreturn c",
    "if c is None:\n c = {}\n for line in open(PATH):\n  c[line] = 1\nreturn c",
    "if c is None:\n with open(PATH) as file:\n  c = parse(file)\nreturn c",
    "if not hasattr(f, 'c'):\n f.c = load()\nreturn f.c",
    "c = c or load()\nreturn c",
    "if Model.c is None:\n Model.c = Model()\nreturn Model.c",
]
MEMOS = [
    "if x not in c:\n c[x] = slow(x)\nreturn c[x] + y",
    "if x in c:\n return c[x]\nr = slow(x)\nc[x] = r\nreturn r",
    "if x in c:\n return c[x]\nif x < 2:\n return x\nc[x] = r = f(x - 1, 0)\nreturn r",
    "try:\n return c[x]\nexcept KeyError:\n c[x] = r = slow(x)\n return r",
    "r = c.get(x)\nif r is None:\n r = c[x] = slow(x)\nreturn r",
    "k = x, y\nif k not in c:\n c[k] = slow(x, y)\nreturn c[k]",
    "if x.lower() not in c:\n c[x.lower()] = slow(x.lower())\nreturn c[x.lower()]",
    "k = x, tuple(sorted(y.items()))\nif k not in c:\n c[k] = slow(*x, **y)\nreturn c[k]",
    "if x in c:\n return c[x]\nif len(c) > 9:\n c.clear()\nr = c[x] = slow(x)\nreturn r",
    "if x in c:\n c.move_to_end(x)\n return c[x]\nr = c[x] = slow(x)\nreturn r",
    "if 'model' not in c:\n c['model'] = load()\nreturn c['model']",
    "for w in x:\n if w not in c:\n  c[w] = slow(w)\n yield c[w]",
]
STATE = [
    "c += 1\nreturn c",
    "c.append(x)",
    "return next(c)",
    "c[x] = c.get(x, 0) + 1",
    "return c.setdefault(x, len(c))",
    "if x not in c:\n c[x] = len(c)\nreturn c[x]",
    "if x not in c:\n c[x] = y\nreturn c[x]",
    "if x.lower() not in c:\n c[x.lower()] = slow(x)\nreturn c[x.lower()]",
    "if x in c:\n return False\nc[x] = slow(x)\nreturn True",
    "if x in c:\n return None\nc[x] = slow(x)\nreturn c[x]",
    "if x not in c:\n c[x] = slow(x)\n return x",
    "if x not in c:\n c[x] = slow(x)\n return c[x]",
    "if x not in c:\n c[x] = slow(x)\n yield x",
    "out = []\nfor w in x:\n if w not in c:\n  c[w] = slow(w)\n  out.append(w)\nreturn out",
    "if x not in c:\n c[x] = slow(x)\nc[x] += 1",
    "if x not in c:\n c[x] = slow(x)\nc[x].append(y)",
    "if x not in c:\n c[x] = slow(x)\nr = c[x]\nr.append(y)",
    "if x not in c:\n c[x] = []\nreturn c[x]",
    "if x not in c:\n c[x] = slow(x)\nreturn len(c)",
    "new = x not in c\nif x not in c:\n c[x] = slow(x)\nreturn new",
    "if c is None:\n c = x\nreturn x - c",
    "c = c or parse(x)\nreturn c",
    "k = tuple(sorted(y))\nif k not in c:\n c[k] = slow(y)\nreturn c[k]",
    "if x not in c:\n c[x] = slow(x)\nif len(c) > 9:\n c.clear()\n return 0\nreturn c[x]",
    "if c is None:\n c = set()\nreturn c",
    "if not c:\n c = True\n return 'header'\nreturn x",
    "if c is None:\n c = load()\nc.add(x)",
    "first = False\nif c is None:\n c = load()\n first = True\nreturn first",
]


def kind_of_c(source):
    return [kind for kind, names in writes_in(ast.parse(source))._asdict().items() if "c" in names]


@pytest.mark.parametrize(
    "kind, body",
    [
        (k, body)
        for k, bodies in [("lazy", LAZY), ("memos", MEMOS), ("other", STATE)]
        for body in bodies
    ],
)
def test_what_a_function_keeps(kind, body):
    assert kind_of_c("def f(x, y):\n global c\n " + body.replace("\n", "\n ")) == [kind]


@pytest.mark.parametrize(
    "kind, source",
    [
        (
            "lazy",
            "def load():\n global c\n c = Model()\ndef f():\n if c is None: load()\n return c",
        ),
        ("lazy", "def f(path='m'):\n global c\n if c is None: c = load(path)\n return c"),
        ("lazy", "def f(p):\n global c\n if not c: c = load(p)\n return c\ndef g(): f(PATH)"),
        ("lazy", "def f():\n global c\n if not c: c = load()\ndef reset():\n global c\n c = None"),
        ("memos", "def f(n, c={}):\n if n not in c: c[n] = f(n - 1, c)\n return c[n]"),
        ("memos", "def f(x):\n if x not in c: c[x] = g(x)\n return c[x]\ndef reset(): c.clear()"),
        (
            "other",
            "def f(x):\n if x not in c: c[x] = g(x)\n return c[x]\ndef all(): return list(c)",
        ),
    ],
)
def test_what_a_module_keeps(kind, source):
    assert kind_of_c(source) == [kind]


@pytest.mark.parametrize(
    "value, is_memo",
    [("slow(x)", True), ("x.name", False), ("slow(y)", False), ("len(cache)", False)],
)
def test_a_dict_called_a_cache_may_have_a_looser_key(value, is_memo):
    source = f"def f(x, y):\n k = x.id\n if k not in cache: cache[k] = {value}\n return cache[k]"
    assert ("cache" in writes_in(ast.parse(source)).memos) is is_memo
