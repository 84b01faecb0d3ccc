import os
import re
import subprocess
import sys

import pytest

from nbmapreduce.plan.strategies.by_key import SUMMARISE_BYTES
from tests.kernel import Kernel

MAPPER = "def mapper(line):\n    for word in line.split():\n        yield word, 1\n"
REDUCER = "def reducer(word, ones):\n    yield word, sum(ones)\n"
COUNTS = [("be", 2), ("not", 1), ("or", 1), ("to", 2)]


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("magics")
    (folder / "two words.txt").write_text("to be\nor not\nto be\n")
    (folder / "rows.csv").write_text("word,n\nto,2\nbe,3\n")
    with Kernel(folder) as running:
        running.run(
            """
            import os, re, nbmapreduce as mr
            %load_ext nbmapreduce
            mr.start(workers=2, slots=1, store="store")
            lines = ["to be", "or not", "to be"]
            """
        )
        yield running


def result(kernel, name="out"):
    return kernel.value(f"sorted({name}.collect())")


@pytest.mark.parametrize("where", ["workers=1", "workers=2", "workers=4", "inline"])
def test_the_books_give_exactly_the_known_word_count(kernel, shared_data, where):
    books = shared_data / "books"
    inline = where == "inline"
    kernel.run("cluster = mr.inline()" if inline else f"cluster = mr.start({where}, store='books')")
    try:
        kernel.run(
            f'%%mapreduce "{books}/input/*.txt" -o counts\n'
            "def mapper(line):\n"
            "    for word in re.findall(r'[^\\W\\d_]+', line):\n"
            "        yield word, 1\n" + REDUCER
        )
        lines = kernel.value("sorted(f'{word} {n}' for word, n in counts.collect())")
    finally:
        kernel.run("cluster.stop()")
    assert lines == sorted((books / "expected" / "mr-correct-wc.txt").read_text().splitlines())


def test_a_quick_job_leaves_one_static_view_with_all_four_samples(kernel):
    cell = kernel.run(f"%%mapreduce lines -o out -r 2\n{MAPPER}{REDUCER}")
    assert len(cell.contents("display_data")) == 1
    view = cell.displays[-1]
    assert set(view) == {"text/plain", "text/html"}
    for sample in ("input: 'to be'", "map output: ('to', 1)", "groups: ", "result: "):
        assert sample in view["text/plain"]
    assert kernel.value("mr.last_job().stages[-1].tasks") == 2
    assert result(kernel) == COUNTS
    assert "cached" in kernel.run("out").displays[-1]["text/plain"]


def test_the_two_halves_make_the_whole(kernel):
    pairs = kernel.run(f"%%map lines -o pairs\n{MAPPER}")
    assert "('to', 1), ('be', 1)" in pairs.displays[-1]["text/plain"]
    groups = kernel.run(f"%%reduce pairs -o out -r 1\n{REDUCER}")
    assert "groups: ('be', [1, 1])" in groups.displays[-1]["text/plain"]
    assert result(kernel) == COUNTS


@pytest.mark.parametrize(
    ("set_up", "inputs", "expected"),
    [
        ("", "'two words.txt'", ["or not", "to be", "to be"]),
        ("", r"two\ words.txt", ["or not", "to be", "to be"]),
        ("import pandas; column = pandas.Series([4, 5])", "column", ["4", "5"]),
        ("import pandas; frame = pandas.DataFrame({'to_list': [1]})", "frame", ["{'to_list': 1}"]),
        ("once = (n for n in [6])", "once", ["6"]),
        ("", "*.txt  # a comment", ["or not", "to be", "to be"]),
        ("path = 'two words.txt'", "path", ["or not", "to be", "to be"]),
        ("", "rows.csv", ["{'word': 'be', 'n': 3}", "{'word': 'to', 'n': 2}"]),
        ("a, b = range(2), mr.from_items([7])", "a b a", ["0", "0", "1", "1", "7"]),
        ("table = mr.from_items([{'x': 1}]).to_arrow()", "table", ["{'x': 1}"]),
        ("mr.from_items([5]).save('my:tag')", "tag:my:tag", ["5"]),
    ],
)
def test_each_kind_of_input(kernel, set_up, inputs, expected):
    kernel.run(set_up)
    kernel.run(f"%%map -o out {inputs}\ndef mapper(record): yield str(record), None")
    assert [key for key, _ in result(kernel)] == expected


def test_csv_inputs_keep_their_columns_and_order_and_share_types(kernel):
    kernel.run(
        "open('z.csv', 'w').write('zip,n\\n10115,1\\n'); a = 'a.csv'; between = ['-']\n"
        "open(a, 'w').write('zip,city\\n01234,X\\n')"
    )
    kernel.run("%%map -o out z.csv between a z.csv\ndef mapper(record): yield 0, record")
    first, second = {"zip": "10115", "n": 1}, {"zip": "01234", "city": "X"}
    assert kernel.value("out.values().collect()") == [first, "-", second, first]


@pytest.mark.parametrize("where", ["", "--inline"])
def test_a_combiner_that_changes_the_answer_runs_only_if_asked(kernel, where):
    body = f"{MAPPER}{REDUCER}def combiner(word, ones):\n    yield word, 0"
    refused = kernel.run(f"%%mapreduce lines {where}\n{body}", check=False)
    assert "--no-check-merges" in str(refused.error)
    kernel.run(f"%%mapreduce lines -o out --no-check-merges {where}\n{body}")
    assert result(kernel) == [(word, 0) for word, _ in COUNTS]


def test_only_what_the_cell_binds_takes_a_role(kernel):
    kernel.run("def combiner(key, values): yield key, 100\n" + REDUCER + "earlier = reducer")
    cell = kernel.run(f"%%mapreduce lines -o out\n{MAPPER}if False:\n    combiner = None")
    assert "this cell defines no reducer" in cell.displays[-1]["text/html"]
    assert kernel.value("out.count()") == 6
    kernel.run(f"%%mapreduce lines -o out\n{MAPPER}reducer = earlier")
    assert result(kernel) == COUNTS
    kernel.run("%%mapreduce lines -o out\nmapper = mapper\nreducer = reducer")
    assert result(kernel) == COUNTS


def test_task_classes_and_the_notebooks_names(kernel):
    kernel.run("STEP = 10")
    kernel.run(
        """
        %%mapreduce lines -o out
        class Mapper:
            def __init__(self):
                self.seen = 0
            def __call__(self, line):
                self.seen += STEP
            def close(self):
                yield "lines", self.seen
        class Reducer:
            def __call__(self, key, values):
                yield key, sum(values)
        """
    )
    assert result(kernel) == [("lines", 30)]


def test_lazy_runs_nothing_and_inline_runs_once_in_the_kernel(kernel):
    cell = kernel.run("%%map lines -o out --lazy\ndef mapper(line): yield 1 / 0, 1")
    assert "lazy" in cell.displays[-1]["text/plain"]
    kernel.run(
        """
        %%mapreduce lines -o out --inline -r 3
        def mapper(line):
            mr.increment("lines")
            yield line, os.getpid()
        def reducer(line, pids):
            yield mr.task().partition, max(pids)
        """
    )
    assert kernel.value("mr.last_job().counters") == {"lines": 3}
    assert "2 records." in kernel.run("out").displays[-1]["text/plain"]
    placed = kernel.value("out.map(lambda r: (r[0] == mr.task().partition, r[1])).collect()")
    assert placed == [(True, kernel.pid)] * 2
    trace = kernel.value("str(out.trace())")
    assert f", {kernel.pid})" in trace and " object at " not in trace


def test_an_inline_result_keeps_columns_and_the_notebooks_classes(kernel):
    kernel.run("import collections; Point = collections.namedtuple('Point', 'x')")
    kernel.run("many = range(20_000)")
    for value in ("n", "Point(n)"):
        kernel.run(
            f"%%mapreduce many -o out --inline -r 2\ndef mapper(n): yield n, {value}\n"
            "def reducer(n, values): yield n, values"
        )
        expected = f"[(n, [{value}]) for n in many]"
        assert kernel.value(f"repr(sorted(out.map(lambda r: r[:]).collect())) == repr({expected})")


def test_a_job_is_listed_under_its_magic(kernel):
    kernel.run(f"%%mapreduce lines -o out\n{MAPPER}{REDUCER}")
    assert kernel.value("mr.last_job().name") == "%%mapreduce lines -o out"
    assert "%%mapreduce lines -o out" in kernel.run("%mr jobs").stdout.splitlines()[-1]


def test_a_json_array_is_read_by_its_items_in_the_given_encoding(kernel, tmp_path):
    (path := tmp_path / "names.json").write_bytes('[\n"é",\n"ü"\n]'.encode("cp1252"))
    kernel.run(f"%%map '{path}' -o out --encoding cp1252\ndef mapper(name): yield name, 1")
    assert result(kernel) == [("é", 1), ("ü", 1)]


def test_bad_records_are_skipped_and_shown(kernel):
    kernel.run("numbers = ['1', 'x', '3']")
    cell = kernel.run("%%map numbers -o out --skip-bad-records 1\ndef mapper(n): yield int(n), 1")
    assert "Skipped 1 bad record" in cell.stderr
    assert "'x'" in cell.stderr
    assert result(kernel) == [(1, 1), (3, 1)]


def test_a_trace_is_html_that_needs_no_kernel(kernel):
    shown = kernel.run(f"%%mapreduce lines --trace\n{MAPPER}{REDUCER}", interactive=True).displays
    assert set(shown[0]) == {"text/plain", "text/html"} and "nbmr-trace" in shown[0]["text/html"]


def test_a_users_error_shows_the_cells_line_and_the_record(kernel):
    cell = kernel.run("%%map lines -o never\n\ndef mapper(line):\n    yield int(line), 1", False)
    assert re.search(r"line 4, in mapper\s+yield int\(line\), 1", cell.error)
    assert "on the record '" in cell.error
    assert "nbmapreduce" not in cell.error
    assert kernel.value("'never' in globals()") is False


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (f"%%mapreduce lines\n{REDUCER}", "defines no mapper"),
        ("%%reduce lines\nx = 1", "defines no reducer"),
        (f"%%map lines\n{MAPPER}{REDUCER}", "would not run this cell's reducer"),
        ("%%map lines\nmapper = 3", "must be a function or a class, not 3"),
        (f"%%mapreduce lines --fast\n{MAPPER}", "unrecognized arguments: --fast"),
        (f"%%mapreduce lines -r 0\n{MAPPER}", "'0' is not a whole number from 1 up"),
        (f"%%mapreduce lines -o a.b\n{MAPPER}", "cannot be the name of a variable"),
        (f"%%mapreduce\n{MAPPER}", "needs an input"),
        (f"%%mapreduce 'open\n{MAPPER}", "quotation mark is not closed"),
        (f"%%mapreduce linez\n{MAPPER}", "There is no variable linez"),
        (f"%%mapreduce os\n{MAPPER}", "The variable os is a module"),
        (f"%%mapreduce missing/*.txt\n{MAPPER}", "missing/*.txt"),
        (f"%%mapreduce range(3)\n{MAPPER}", "give an expression a name"),
        (f"%%mapreduce spent\n{MAPPER}spent = iter([])", "an iterator with nothing left"),
        (f"%%mapreduce poem\n{MAPPER}poem = 'to be\\n' * 999", "poem.splitlines()"),
        ("%%map lines\n\ndef mapper(line)\n    yield 1", "line 3\n    def mapper(line)\n"),
        ("%%map lines\ndef mapper(line):\nyield 1", "IndentationError: expected an indented"),
        ("%%map lines\nyield 1", "outside function\n  Cell, line 2\n    yield 1"),
        ("%mr nonsense", "No such command 'nonsense'"),
    ],
)
def test_a_slip_gets_one_clear_message(kernel, source, message):
    (error,) = kernel.run(source, check=False).contents("error")
    (shown,) = error["traceback"]
    assert message in shown


def test_an_error_in_the_cell_itself_shows_none_of_our_frames(kernel):
    cell = kernel.run(f"%%map lines\nlimit = 1 / 0\n{MAPPER}", check=False)
    assert "ZeroDivisionError" in cell.error
    assert "----> 2 limit = 1 / 0" in re.sub(r"\x1b\[[\d;]*m", "", cell.error)
    assert "nbmapreduce" not in cell.error


def test_groups_say_when_they_hold_partial_sums(kernel):
    kernel.run("echo = ['a a a']")
    summed = kernel.run(f"%%mapreduce echo\n{MAPPER}{REDUCER}combiner = reducer").displays[-1]
    assert "groups (partly combined): ('a', [3])" in summed["text/plain"]
    assert "Groups (partly combined)" in summed["text/html"]
    kernel.run(
        f"with open('large.log', 'w') as f: f.write('aaaaaaaaa\\n' * {SUMMARISE_BYTES // 9})"
    )
    implicit = kernel.run(f"%%mapreduce large.log\n{MAPPER}{REDUCER}").displays[-1]
    assert "groups (partly combined)" in implicit["text/plain"]
    listed = kernel.run(f"%%mapreduce echo\n{MAPPER}def reducer(k, v): yield k, list(v)")
    assert "groups: ('a', [1, 1, 1])" in listed.displays[-1]["text/plain"]


def test_a_slow_mapper_shows_its_first_pairs_not_one_per_task(kernel):
    kernel.run("import time; many = range(1000)")
    cell = kernel.run("%%map many\ndef mapper(n): yield n, time.sleep(0)")
    assert "result: (0, None), (1, None), (2, None)" in cell.displays[-1]["text/plain"]


def test_progress_can_be_turned_off_for_a_magic_too(kernel):
    magic = f"get_ipython().run_cell_magic('map', 'lines', {MAPPER!r})"
    assert kernel.run(f"with mr.options(progress=False): {magic}").displays == []


def test_plain_ipython_shows_the_samples_as_text(tmp_path):
    cell = f"%%mapreduce lines --inline\nlines = ['to be']\n{MAPPER}{REDUCER}"
    shown = subprocess.run(
        [sys.executable, "-m", "IPython", "--ext=nbmapreduce", "-c", cell],
        env=os.environ | {"IPYTHONDIR": str(tmp_path)},
        cwd=tmp_path,
        capture_output=True,
        encoding="utf-8",
        check=True,
    )
    assert "map output: ('to', 1), ('be', 1)" in shown.stdout


def test_mr_runs_commands_on_the_current_cluster(kernel):
    kernel.run("mr.from_items(lines).save('hamlet')")
    assert "hamlet" in kernel.run("%mr ls").stdout
    assert kernel.run("%mr cat hamlet").stdout == "to be\nor not\nto be\n"
    assert "worker-1" in kernel.run("%mr status").stdout
    assert "fsck" in kernel.run("%mr").stdout


def test_every_magic_has_help(kernel):
    for name in ("mapreduce", "map", "reduce", "overlog"):
        assert f"%%{name}" in kernel.value(f"get_ipython().find_cell_magic('{name}').__doc__")
    assert "%mr status" in kernel.value("get_ipython().find_line_magic('mr').__doc__")
    assert "--skip-bad-records N" in kernel.run("%%mapreduce --help\npass").stdout
