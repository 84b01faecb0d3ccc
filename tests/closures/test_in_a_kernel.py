"""What a notebook's functions refer to, from a real kernel to two real workers."""

import subprocess
import sys

import pytest

from tests.kernel import Kernel


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("notebook")


@pytest.fixture(scope="module")
def kernel(folder):
    with Kernel(folder) as kernel:
        kernel.run("""
            import dataclasses, enum, importlib, operator, os, sqlite3, sys, time
            import nbmapreduce as mr
            cluster = mr.start(workers=2, slots=1, store="store")
            sys.dont_write_bytecode = True
        """)
        yield kernel


def test_a_helper_from_another_cell(kernel):
    kernel.run("import math\nK = 3\ndef helper(x): return math.isqrt(x) * K")
    assert kernel.value("mr.from_items([4, 9]).map(lambda x: helper(x)).collect()") == [6, 9]


def test_a_global_is_fixed_when_declared(kernel):
    kernel.run("K = 2\ndef times(x): return x * K\nfirst = mr.from_items([1, 2]).map(times)")
    kernel.run("K = 10\nsecond = mr.from_items([1, 2]).map(times)")
    assert kernel.value("first.collect(), second.collect()") == ([2, 4], [10, 20])


def test_filters_chained_in_a_loop(kernel):
    kernel.run("""
        numbers = mr.from_items(range(1, 11))
        for d in 2, 3:
            numbers = numbers.filter(lambda n: n % d)
    """)
    assert kernel.value("numbers.collect()") == [1, 5, 7]


def test_a_reloaded_module_reaches_every_worker_and_a_replacement(kernel, folder):
    (folder / "beside.py").write_text("def version(): return 'old'")
    kernel.run("""
        import beside
        def versions():
            seen, workers = set(), set()
            while len(workers) < 2:
                slow = mr.from_items(range(8)).map(lambda _: time.sleep(0.02) or beside.version())
                seen.update(slow.collect())
                workers.update(attempt.worker for attempt in mr.last_job().attempts)
            return seen
    """)
    assert kernel.value("versions()") == {"old"}
    (folder / "beside.py").write_text("def version(): return 'new'")
    kernel.run("importlib.reload(beside)")
    assert kernel.value("versions()") == {"new"}
    (folder / "beside.py").unlink()
    kernel.run("cluster.workers[0].kill()\ncluster.add_worker()")
    assert kernel.value("versions()") == {"new"}


def test_dataclass_keys_are_instances_of_the_unchanged_class(kernel):
    kernel.run("""
        @dataclasses.dataclass(frozen=True)
        class P:
            x: int
        before = dict(vars(P))
    """)
    kernel.run("""
        pairs = mr.from_items(range(4), partitions=4).map(lambda _: (P(1), 1))
        result = pairs.reduce_by_key(operator.add).collect()
        assert result == [(P(1), 4)] and type(result[0][0]) is P
        assert all(vars(P)[name] is value for name, value in before.items())
    """)


def test_enum_keys_are_the_notebooks_members(kernel):
    kernel.run("class Colour(enum.Enum):\n RED = 0\n BLUE = 1")
    cell = kernel.run("""
        counts = mr.from_items(range(5)).map(lambda n: Colour(n % 2)).frequencies().collect()
        (red, reds), (blue, blues) = sorted(counts, key=lambda pair: pair[0].value)
        assert red is Colour.RED and blue is Colour.BLUE and (reds, blues) == (3, 2)
    """)
    assert cell.stderr == ""


def test_a_file_handle_is_refused(kernel, folder):
    kernel.run("with open('log.txt', 'w') as log: log.write('kept')")
    cell = kernel.run("mr.from_items([1]).map(lambda x: log.write(x)).collect()", check=False)
    assert "`log`, which is a file handle" in cell.error
    assert (folder / "log.txt").read_text() == "kept"


def test_a_connection_and_a_dataset_are_refused_when_declared(kernel):
    kernel.run("""
        class Config: pass
        cfg, other = Config(), mr.from_items([1])
        cfg.conn = sqlite3.connect(":memory:")
    """)
    assert "`cfg.conn`" in kernel.run("other.map(lambda x: cfg.limit)", check=False).error
    error = kernel.run("other.map(lambda x: other.count())", check=False).error
    assert "`other`, which is a Dataset" in error and "join" in error


def test_a_40_mb_table_is_pickled_once_and_loaded_once_per_process(kernel, folder):
    (folder / "witness.py").write_text(
        "import os\n"
        "class Witness:\n"
        "    dumps = 0\n"
        "    def __reduce__(self):\n"
        "        Witness.dumps += 1\n"
        "        return load_id, ()\n"
        "def load_id(): return os.getpid(), os.urandom(8)\n"
    )
    kernel.run("""
        from witness import Witness
        table = {n: f"{n:0200}" for n in range(200_000)}
        table["load"] = Witness()
        found = mr.from_items(range(200), partitions=200).map(lambda n: (table[n], table["load"]))
        values, loads = zip(*found.collect())
        assert values == tuple(table[n] for n in range(200))
    """)
    assert kernel.value("Witness.dumps") == 1
    assert kernel.value("len(set(loads)) == len(dict(loads)) <= 2")


def test_appending_to_a_notebook_list(kernel):
    kernel.run("seen = []\ndef note(x):\n seen.append(x)\n return 1")
    cell = kernel.run("sizes = mr.from_items(range(8), partitions=8).map(note).collect()")
    assert kernel.value("seen, sizes") == ([], [1] * 8)
    assert cell.stderr.count("`seen`") == 1 and "counters" in cell.stderr


def test_a_traceback_shows_the_cells_line(kernel):
    kernel.run("\n".join(["x = 1", "def invert(n):", "    return 1 / n  # here"]))
    error = kernel.run("mr.from_items([1, 0]).map(invert).collect()", check=False).error
    assert "line 3, in invert\n    return 1 / n  # here" in error


def test_chdir_after_the_cluster_started(kernel, folder):
    (folder / "later").mkdir()
    (folder / "later" / "name.txt").write_text("other.txt")
    (folder / "later" / "other.txt").write_text("found")
    kernel.run("os.chdir('later')")
    found = kernel.value("mr.read_text('name.txt').map(lambda name: open(name).read()).collect()")
    kernel.run("os.chdir('..')")
    assert found == ["found"]


def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "scale.py").write_text("K = 3")
    (tmp_path / "script.py").write_text(
        "import collections, nbmapreduce as mr, scale\n"
        "Row = collections.namedtuple('Row', 'n')\n"
        "print(mr.from_items([Row(1), Row(2)]).map(lambda row: Row(row.n * scale.K)).collect())"
    )
    output = subprocess.check_output([sys.executable, tmp_path / "script.py"], text=True)
    assert output == "[Row(n=3), Row(n=6)]\n"
