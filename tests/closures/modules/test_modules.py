import dataclasses
import os
import sys

import pytest

from nbmapreduce.closures import (
    capture,
    setup_to_store,
    with_running_modules,
)
from nbmapreduce.closures.capturing.versions import names_of
from nbmapreduce.closures.loading.closure import MODULE_TOKEN
from nbmapreduce.core.errors import MapReduceWarning, UsageError
from nbmapreduce.records import pickling


def test_packages_and_their_imports_travel(run, cell, write):
    write("beside/__init__.py")
    write("beside/a.py", "from . import b\nfrom .deep.c import C\ndef f(): return b.B + C")
    write("beside/b.py", "import beside_other\nB = beside_other.O")
    write("beside/deep/c.py", "C = 20")
    write("beside_other.py", "O = 1")
    assert run(cell("import beside.a\nf = lambda: beside.a.f()").f) == 21


def test_imports_inside_functions_travel_though_never_run_here(remote, cell, write):
    write("beside_late/sub/one.py", "def f():\n from beside_later import K\n return K")
    write("beside_later.py", "K = 4")
    main = cell("def f():\n from beside_late.sub import one\n return one.f()")
    assert remote(main.f) == 4
    assert "beside_late" not in sys.modules


def test_an_edit_takes_effect_at_the_reload_and_not_before(run, cell, write):
    write("beside.py", "import beside_k\ndef f(): return beside_k.g()")
    write("beside_k.py", "def g(): return 1")
    main = cell("import beside, beside_k, importlib\nf = lambda: beside.f()")
    assert run(main.f) == 1
    write("beside_k.py", "def g(): return 2")
    assert run(main.f) == 1
    cell("importlib.reload(beside_k)")
    assert run(main.f) == 2


def test_a_dataset_declared_before_a_reload_keeps_its_code_on_workers(remote, cell, write):
    write("beside.py", "def g(): return 1")
    main = cell("import beside, importlib\nfrom beside import g\nf = lambda: beside.g()")
    before = capture(main.f, "f")
    write("beside.py", "def g(): return 2")
    cell("importlib.reload(beside)")
    assert [remote(main.f), remote(before), remote(main.g), remote(main.f)] == [2, 1, 1, 2]


def test_an_edit_before_the_first_job_is_warned_of(cell, write):
    write("beside.py", "def g(): return 1")
    main = cell("import beside")
    write("beside.py", "def g(): return 2")
    with pytest.warns(MapReduceWarning, match=r"importlib.reload\(beside\)"):
        capture(main.beside.g, "f")


def test_a_module_whose_file_is_gone_is_named(remote, cell, write):
    write("beside.py", "def g(): return 1")
    main = cell("import beside\nf = lambda: beside.g()")
    os.remove(main.beside.__file__)
    with pytest.raises(UsageError, match=r"module beside.*beside.py cannot be read.*Put the file"):
        capture(main.f, "f")
    write("beside.py", "def g(): return 1")
    assert remote(main.f) == 1
    os.remove(main.beside.__file__)
    assert remote(main.f) == 1  # its source is known by now


def test_settings_made_in_the_notebook_travel(run, cell, write):
    write(
        "beside.py",
        """
        import re
        LIMIT, STOP, loaded, pattern = 1, set(), False, None
        def f(stop=STOP):
            global loaded, pattern
            if not loaded:
                loaded, pattern = True, re.compile("a")
            return LIMIT, stop, pattern.pattern
        """,
    )
    main = cell("import beside\nbeside.LIMIT = 5\nbeside.STOP.add('the')\nbeside.f()")
    assert run(main.beside.f) == (5, {"the"}, "a")


def test_records_bring_their_module(run, cell, write):
    write("beside.py", "import dataclasses\n@dataclasses.dataclass\nclass P:\n x: int")
    point = cell("from beside import P").P(1)
    assert run(lambda p: type(p)(p.x + 1), point) == type(point)(2)


def test_a_traceback_shows_the_modules_line(remote, cell, write, tmp_path):
    write("beside.py", "def f():\n    return 1 / 0  # here")
    closure = capture(cell("from beside import f").f, "f")
    (tmp_path / "beside.py").unlink()
    with pytest.raises(remote.Error, match="1 / 0  # here"):
        remote(closure)


def test_only_what_records_need_is_stored(cell, write, monkeypatch):
    monkeypatch.setenv("API_KEY", "hunter2")
    write("beside_base.py", "import os\nKEY = os.environ['API_KEY']\nclass Base: pass")
    write("beside_client.py", "def fetch(): return 'hunter2'")
    main = cell("""
        import beside_base, beside_client
        KEY, NAMES = beside_base.KEY, dict.fromkeys(range(400_000))
        class Client:
            def get(self): return KEY, beside_client.fetch()
        class Row(beside_base.Base):
            def name(self): return NAMES[0]
        f = lambda: Client().get() and Row()
    """)
    setup = capture(main.f, "f").setup
    stored = setup_to_store(setup, tokens_of(main.f()))
    assert sorted(blob.data[:1] for blob in stored) == [b"C", b"M", b"V"]
    assert not any(b"hunter2" in blob.data for blob in stored)
    assert setup_to_store(setup, ()) == ()


def tokens_of(record):
    tokens = set()
    pickling.dumps(record, tokens)
    return tokens


def test_the_module_of_a_singleton_is_stored(cell, write):
    write("beside_one.py", "class One:\n    __reduce__ = lambda self: 'ONE'\nONE = One()")
    main = cell("import beside_one\nf, record = lambda: beside_one.ONE, [beside_one.ONE]")
    assert stored_modules(main) == {"beside_one"}


def stored_modules(main):
    setup = capture(main.f, "f").setup
    stored = setup_to_store(setup, tokens_of(main.record))
    assert setup_to_store(stored, names_of(stored)) == stored
    return {n.removeprefix(MODULE_TOKEN) for n in names_of(stored) if n.startswith(MODULE_TOKEN)}


@pytest.mark.parametrize(
    "body",
    [
        "beside_key_ring: str = ''",
        "beside_key: str = 'beside_key'",
        "def m(self): return self.beside_key  # import beside_key",
        "TABLE = dict.fromkeys(['beside_key', *range(400_000)])",
        "base = beside_base.Base()",
    ],
)
def test_a_word_like_a_modules_name_does_not_store_it(cell, write, body):
    write("beside_key.py", "KEY = 'hunter2'")
    write("beside_base.py", "class Base:\n    beside_key = None  # import beside_key")
    main = cell(f"""
        import dataclasses, beside_base, beside_key
        @dataclasses.dataclass
        class Run(beside_base.Base):
            {body}
        f, record = lambda: (Run(), beside_key.KEY), Run()
    """)
    assert stored_modules(main) == {"beside_base"}


@pytest.mark.parametrize(
    "body",
    [
        "def m(self): return beside.a.A",
        "def m(self): from beside import a",
        "def m(self): return helper()",
        "def m(self, kind=beside.a.A): pass",
        "small = [beside.a.A()]",
        "packed = [beside.a.A(), *range(2000)]",
        "large = [beside.a.A(), *range(400_000)]",
        "Inner = enum.Enum('Inner', {'X': (beside.a.A,)})",
    ],
)
def test_every_module_that_a_class_needs_is_stored(cell, write, body):
    write("beside/__init__.py")
    write("beside/a.py", "from . import b\nclass A: pass")
    write("beside/b.py", "def later():\n    import beside_other")
    write("beside_other.py")
    write("beside_elsewhere/a.py", "KEY = 'hunter2'")
    main = cell(f"""
        import enum, beside.a, beside_elsewhere.a
        def helper():
            import beside.a
        class Run:
            {body}
        f, record = lambda: (Run(), beside_elsewhere.a.KEY), Run()
    """)
    assert stored_modules(main) == {"beside", "beside.a", "beside.b", "beside_other"}


@pytest.mark.parametrize(
    "value",
    [
        "numpy.arange(4).mean()",
        "numpy.arange(3)",
        "[datetime.date(2020, 1, 2), datetime.datetime(2020, 1, 2, tzinfo=datetime.UTC)]",
        "pathlib.Path('a')",
        "re.compile('a+', re.I)",
        "collections.Counter('aab')",
        "collections.defaultdict(list, a=[1])",
        "decimal.Decimal('1.5'), range(3)",
    ],
)
def test_a_value_set_on_a_module_reaches_workers(remote, cell, write, value):
    write("beside_limit.py", "LIMIT = 0\ndef limit(): return repr(LIMIT)")
    main = cell(f"""
        import beside_limit, collections, datetime, decimal, numpy, pathlib, re
        beside_limit.LIMIT = {value}
    """)
    assert remote(main.beside_limit.limit) == main.beside_limit.limit()


def test_a_stored_module_gives_way_to_the_one_that_the_notebook_runs(remote, cell, write):
    write("beside_unit.py", "SCALE = 1\ndef size(): return SCALE")
    main = cell("import beside_unit\nf = lambda: __import__('beside_unit').size()")
    setup = capture(main.beside_unit, "the module").setup
    stored = setup_to_store(setup, names_of(setup))

    def size():
        return remote(dataclasses.replace(capture(main.f, "f"), setup=with_running_modules(stored)))

    main.beside_unit.SCALE = 3
    assert size() == 3
    del sys.modules["beside_unit"]
    assert size() == 1


def test_a_lambda_brings_its_module_only_if_it_uses_it(run, cell, write):
    write("beside.py", "K = 2\nplain, scaled = [lambda x: abs(x), lambda x: x * K]")
    module = cell("import beside").beside
    assert (run(module.plain, -3), run(module.scaled, -3)) == (3, -6)
    assert [len(capture(f, "f").setup) for f in (module.plain, module.scaled)] == [0, 1]
