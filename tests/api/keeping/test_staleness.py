"""Ways in which a function's answer can change while its code does not."""

import decimal
import functools
import linecache
import os
import shutil
import sqlite3
import subprocess
import sys
import traceback
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import nbmapreduce as mr
from nbmapreduce.api.job.checkpoints.committer import Committer


def by_record(folder):
    return mr.from_items([{"path": str(folder / "1.parquet")}]).map(
        lambda row: pq.read_table(row["path"])["x"][0].as_py()
    )


def by_folder_in_record(folder):
    return mr.from_items([str(folder)]).map(lambda path: pq.read_table(path)["x"][0].as_py())


def by_template(folder):
    template = f"{folder}/{{}}.parquet"
    paths = mr.from_items([1]).map(lambda n: template.format(n))
    return paths.map(lambda path: pq.read_table(path)["x"][0].as_py())


def by_folder_and_name(folder):
    return mr.from_items([1]).map(lambda n: pq.read_table(folder / "1.parquet")["x"][0].as_py())


def by_query(folder):
    query = f"SELECT x FROM '{folder}/*.parquet'"

    def ask(n):
        import duckdb

        return duckdb.sql(query).fetchall()[0][0]

    return mr.from_items([1]).map(ask)


@pytest.mark.parametrize(
    "declare", [by_record, by_folder_in_record, by_template, by_folder_and_name, by_query]
)
def test_a_file_that_compiled_code_reads_counts(inline, tmp_path, declare):
    (folder := tmp_path / "tables").mkdir()
    for value, is_reused in (1, False), (1, True), (22, False):
        if not is_reused:
            pq.write_table(pa.table({"x": [value]}), folder / "1.parquet")
        assert declare(folder).checkpoint("read").collect() == [value]
        assert bool(mr.last_job().summary.reused) == is_reused


@pytest.mark.parametrize("through_python", [False, True])
def test_a_folder_that_is_written_to_redoes_nothing(inline, tmp_path, through_python):
    (folder := tmp_path / "out").mkdir()

    def write(n):
        path = folder / f"{n}.bin"
        if not path.exists():
            (open if through_python else pa.OSFile)(str(path), "wb").close()

    for _ in range(2):
        mr.from_items(range(4)).map(write).checkpoint("written").count()
        (folder / "notes.txt").write_text("mine")
    assert mr.last_job().summary.reused == ["4 of 4 partitions of checkpoint 'written'"]


def test_the_folders_that_are_written_to_may_be_nested(inline, tmp_path, monkeypatch):
    monkeypatch.setattr(Committer, "wake", lambda self: None)  # its thread would hide an error
    folders = [str(tmp_path.joinpath(*["out"] * depth)) for depth in range(1, 9)]
    os.makedirs(folders[-1])
    written = mr.from_items(range(2)).map(lambda n: pa.OSFile(f"{folders[-1]}/{n}", "wb").close())
    assert written.checkpoint("nested").count() == 2


def test_a_new_input_in_a_named_folder_redoes_only_itself(inline, tmp_path):
    (folder := tmp_path / "in").mkdir()
    for name in "ab":
        (folder / name).write_text(name)
        lines = mr.read_text(folder).map(lambda line: pa.scalar(folder.name + line).as_py())
        lines.checkpoint("lines").count()
    assert mr.last_job().summary.reused == ["1 of 2 partitions of checkpoint 'lines'"]


@pytest.mark.parametrize("exists", [os.path.exists, lambda path: Path(path).is_file()])
def test_whether_a_file_exists_counts(executor, tmp_path, exists):
    flag, name = str(tmp_path / "flag"), f"flag{abs(hash(tmp_path))}"

    def run():
        return mr.from_items([0]).map(lambda n: exists(flag)).checkpoint(name).collect()

    assert run() == run() == [False] and mr.last_job().summary.reused
    Path(flag).touch()
    assert run() == [True]
    os.remove(flag)
    assert run() == [False]


def test_a_relative_path_follows_the_working_folder(inline, tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "side.txt").write_text(name)
        monkeypatch.chdir(tmp_path / name)
        read = mr.from_items([0]).map(lambda n: Path("side.txt").read_text())
        assert read.checkpoint("relative").collect() == [name]


def test_a_file_that_changes_between_two_tasks_is_no_basis(inline, tmp_path):
    side = tmp_path / "side"

    def run(edits):
        def edit(event):
            if edits and getattr(event, "outcome", "") == "accepted":
                side.write_text("edited")

        side.write_text("first")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("nbmapreduce.core.display.watch", lambda *_, **__: edit)
            read = mr.from_items(range(2)).map(lambda n: side.read_text())
            return read.checkpoint("mixed").collect()

    assert run(edits=True) == ["first", "edited"]
    assert run(edits=False) == ["first", "first"]


LAZY = """
_text = None
def text():
    global _text
    if _text is None:
        _text = open({!r}).read()
    return _text
"""


@pytest.mark.filterwarnings("ignore:A function changed `lazy_side")
@pytest.mark.parametrize("imported", [False, True])
def test_a_modules_memo_from_an_earlier_job_counts(executor, tmp_path, monkeypatch, imported):
    side, name = tmp_path / "side", f"memo{abs(hash(tmp_path))}"
    (tmp_path / "lazy_side.py").write_text(LAZY.format(str(side)))
    monkeypatch.syspath_prepend(tmp_path)
    if imported:
        __import__("lazy_side")

    def read(n):
        import lazy_side

        return lazy_side.text()

    try:
        for text in "a", "bb":
            side.write_text(text)
            assert mr.from_items(range(8)).map(read).distinct().collect() == [text]
            assert mr.from_items(range(2)).map(read).checkpoint(name).collect() == [text] * 2
    finally:
        sys.modules.pop("lazy_side", None)


def test_no_shuffle_is_reused_after_a_module_that_only_tasks_import(cluster, tmp_path, monkeypatch):
    (tmp_path / "only_in_tasks.py").write_text("from time import time_ns as stamp\n")
    monkeypatch.syspath_prepend(tmp_path)

    def stamped(n):
        import only_in_tasks

        return only_in_tasks.stamp()

    stamps = mr.from_items([0]).map(stamped).distinct()
    assert stamps.collect() != stamps.collect()


def test_a_cache_from_other_settings_is_not_taken_for_a_fresh_run(inline):
    def thirds():
        return mr.from_items([decimal.Decimal(1)]).map(lambda n: str(n / 3))

    with decimal.localcontext(prec=2):
        (cached := thirds().cache()).count()
    with decimal.localcontext(prec=4):
        assert cached.checkpoint("thirds").collect() == ["0.33"]
        assert thirds().checkpoint("thirds").collect() == ["0.3333"]


def test_a_failed_cache_starts_again_when_a_library_has_a_new_file(inline, tmp_path):
    path = str(tmp_path / "limit.parquet")
    pq.write_table(pa.table({"x": [1]}), path)
    cached = mr.from_items(range(2)).map(lambda n: 6 // (pq.read_table(path)["x"][0].as_py() - n))
    with pytest.raises(mr.JobError):
        cached.cache().count()
    pq.write_table(pa.table({"x": [3]}), path)
    assert cached.collect() == [2, 3]


def test_a_functions_name_counts(inline):
    for name in "first", "second":
        exec(f"def {name}(n): return n", variables := {"__name__": "__main__"})
        functions = [variables[name]]
        named = mr.from_items([0]).map(lambda n, functions=functions: functions[0].__name__)
        assert named.checkpoint("named").collect() == [name]


def test_a_readers_options_and_guessed_types_count(inline, tmp_path):
    (folder := tmp_path / "rows").mkdir()
    (folder / "a.csv").write_text("x\n1\n")

    def check(**options):
        kept = mr.read_csv(folder, **options).checkpoint("rows").collect()
        assert repr(kept) == repr(mr.read_csv(folder, **options).collect())

    check()
    check(types={"x": float})
    check()
    (folder / "b.csv").write_text("x\nword\n")
    check()


def first_value(path):
    return pq.read_table(path)["x"][0].as_py()


def in_query(n):
    import duckdb

    return duckdb.sql("SELECT x FROM '*.parquet'").fetchall()[0][0]


def beside_a_file_of_pythons(n):
    return first_value(f"tables/{n}.parquet") + len(Path("tables/notes.txt").read_text())


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("1.parquet", lambda n: first_value(f"{n}.parquet")),
        ("01_x.parquet", lambda n: first_value("%02d_x.parquet" % n)),  # noqa: UP031
        ("1.parquet", lambda n: first_value(".".join([str(n), "parquet"]))),
        ("1/1.parquet", lambda n: first_value(os.path.join(str(n), f"{n}.parquet"))),
        ("shard1", lambda n: first_value(f"shard{n}")),
        ("1", lambda n: first_value(str(n))),
        ("1.parquet", in_query),
        ("tables/1.parquet", beside_a_file_of_pythons),
    ],
)
def test_a_name_that_is_put_together_counts(inline, tmp_path, monkeypatch, name, read):
    (working := tmp_path / "working").mkdir()
    monkeypatch.chdir(working)
    for path in map(Path, [name, "tables/notes.txt"]):
        path.parent.mkdir(exist_ok=True)
        path.touch()
    for value, is_reused in (1, False), (1, True), (22, False):
        if is_reused:
            Path("lesson.ipynb").write_text("saved")
            Path("results.csv").write_text("saved")
        else:
            pq.write_table(pa.table({"x": [value]}), name)
        assert mr.from_items([1]).map(read).checkpoint("read").collect() == [value]
        assert bool(mr.last_job().summary.reused) == is_reused


@pytest.mark.parametrize(
    "exists", [os.path.isdir, os.path.lexists, lambda path: os.access(path, os.R_OK)]
)
def test_whether_a_folder_exists_counts(inline, tmp_path, exists):
    folder = tmp_path / "flag"

    def run():
        return mr.from_items([0]).map(lambda n: exists(folder)).checkpoint("flag").collect()

    assert run() == [False]
    folder.mkdir()
    assert run() == [True]
    (folder / "file").touch()
    assert run() == [True] and mr.last_job().summary.reused
    shutil.rmtree(folder)
    assert run() == [False]


@pytest.mark.parametrize("follow", [os.path.realpath, lambda link: os.readlink(link)])
def test_where_a_link_leads_counts(inline, tmp_path, follow):
    link = tmp_path / "current"
    for name in "ab":
        (tmp_path / name).mkdir()
        link.unlink(missing_ok=True)
        link.symlink_to(tmp_path / name)
        followed = mr.from_items([0]).map(lambda n: os.path.basename(follow(link)))
        assert followed.checkpoint("link").collect() == [name]


@pytest.mark.parametrize("template", ["{}.parquet", "model"])
def test_a_loader_runs_again_when_its_library_has_a_new_file(
    inline, tmp_path, monkeypatch, template
):
    monkeypatch.chdir(tmp_path)
    os.mkdir("model")

    @functools.cache
    def load():
        return pq.read_table(template.format(0)).to_pydict()

    for value in 1, 22:
        for path in "0.parquet", "model/weights.parquet":
            pq.write_table(pa.table({"x": [value]}), path)
        loaded = mr.from_items(range(4)).map(lambda n: load()["x"][0])
        assert loaded.checkpoint("loaded").collect() == [value] * 4


@pytest.mark.filterwarnings("ignore:A function changed `lazy_table")
def test_a_modules_memo_follows_the_file_that_its_library_read(executor, tmp_path, monkeypatch):
    side, name = tmp_path / "side.parquet", f"table{abs(hash(tmp_path))}"
    source = LAZY.replace("open({!r}).read()", "pq.read_table({!r})['x'][0].as_py()")
    (tmp_path / "lazy_table.py").write_text(
        "import pyarrow.parquet as pq" + source.format(str(side))
    )
    monkeypatch.syspath_prepend(tmp_path)
    lazy_table = __import__("lazy_table")
    try:
        for value in 1, 22:
            pq.write_table(pa.table({"x": [value]}), side)
            read = mr.from_items(range(8)).map(lambda n: lazy_table.text())
            assert read.checkpoint(name).collect() == [value] * 8
    finally:
        del sys.modules["lazy_table"]


def either_side(left, right):
    return left.map(lambda n: ("left", n)).union(right.map(lambda n: ("right", n)))


@pytest.mark.parametrize(
    "combine",
    [
        either_side,
        lambda left, right: either_side(left, right).group_by_key(),
        lambda left, right: left.product(right),
        lambda left, right: either_side(left, left),
    ],
)
def test_the_side_that_an_input_is_on_counts(inline, combine):
    for sides in ([1], [2, 3]), ([2, 3], [1]), ([2], [3, 1]), ([1, 1], [1]), ([1], [1, 1]):
        combined = combine(*map(mr.from_items, sides))
        assert combined.checkpoint("sides").collect() == combined.collect()


def test_a_records_folder_that_is_written_to_redoes_nothing(inline, tmp_path):
    (folder := tmp_path / "out").mkdir()
    places = mr.from_items([(str(folder), n) for n in range(4)])
    written = places.map(lambda place: pa.OSFile(os.path.join(*map(str, place)), "wb").close())
    for _ in range(2):
        written.checkpoint("written").count()
    assert mr.last_job().summary.reused == ["4 of 4 partitions of checkpoint 'written'"]


@pytest.mark.parametrize("files", [1, 120])
@pytest.mark.parametrize("options", [{}, {"concurrency": 2}])
def test_a_memo_that_another_stage_filled_counts(inline, tmp_path, files, options):
    paths = [tmp_path / f"{n}.txt" for n in range(files)]

    @functools.cache
    def load(path):
        return Path(path).read_text()

    def loaded():
        return mr.from_items(list(map(str, paths)), 2).map(load, **options)

    first, second = loaded().distinct(), loaded().distinct()
    for text in "a", "bb":
        for path in paths:
            path.write_text(text)
        assert first.union(second).collect() == [text] * 2
        kept = loaded().checkpoint("first").union(loaded().checkpoint("second"))
        assert set(kept.collect()) == {text}


BY_PATH = """
import functools, pyarrow.parquet as pq
_known = {}
@functools.cache
def cached(path):
    return pq.read_table(path)["x"][0].as_py()
def in_dict(path):
    if path not in _known:
        _known[path] = pq.read_table(path)["x"][0].as_py()
    return _known[path]
"""


@pytest.mark.filterwarnings("ignore:A function changed `by_path")
@pytest.mark.parametrize("name", ["cached", "in_dict"])
@pytest.mark.parametrize("asked", ["tables", "tables/side.parquet"])
def test_a_modules_memo_follows_the_path_that_it_was_given(
    inline, tmp_path, monkeypatch, name, asked
):
    (tmp_path / "tables").mkdir()
    (tmp_path / "by_path.py").write_text(BY_PATH)
    monkeypatch.syspath_prepend(tmp_path)
    load, path = getattr(__import__("by_path"), name), str(tmp_path / asked)
    try:
        for value in 1, 22:
            pq.write_table(pa.table({"x": [value]}), tmp_path / "tables/side.parquet")
            read = mr.from_items(range(2)).map(lambda n: load(path))
            assert read.checkpoint("asked").collect() == [value] * 2
    finally:
        del sys.modules["by_path"]


@pytest.mark.parametrize("in_module", [False, True])
def test_a_function_imported_from_os_is_watched(executor, tmp_path, monkeypatch, in_module):
    side, name, stat = tmp_path / "side", f"size{abs(hash(tmp_path))}", os.stat
    (tmp_path / "sizes.py").write_text("from os import stat\ndef status(path): return stat(path)")
    monkeypatch.syspath_prepend(tmp_path)
    status = __import__("sizes").status if in_module else stat
    try:
        for text in "a", "bb":
            side.write_text(text)
            sizes = mr.from_items([0]).map(lambda n: status(side).st_size)
            assert sizes.checkpoint(name).collect() == [len(text)]
    finally:
        sys.modules.pop("sizes", None)


def test_the_size_in_a_folders_entry_counts(inline, tmp_path):
    (folder := tmp_path / "sized").mkdir()
    for text in "a", "bb":
        (folder / "file").write_text(text)
        sizes = mr.from_items([0]).flat_map(
            lambda n: [e.stat().st_size for e in os.scandir(folder)]
        )
        assert sizes.checkpoint("entries").collect() == [len(text)]


def test_the_working_folder_counts_where_it_is_asked_for(inline, tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        paths = mr.from_items(["x"]).map(lambda name: os.path.abspath(name))
        assert paths.checkpoint("absolute").collect() == [os.path.abspath("x")]


def test_an_attached_database_counts(inline, tmp_path):
    path = str(tmp_path / "side.db")

    def ask(n):
        with closing(sqlite3.connect(":memory:")) as database:
            database.execute("ATTACH ? AS side", [path])
            return database.execute("PRAGMA side.user_version").fetchone()[0]

    for value in 1, 2:
        with closing(sqlite3.connect(path)) as database:
            database.execute(f"PRAGMA user_version = {value}")
        assert mr.from_items([0]).map(ask).checkpoint("attached").collect() == [value]


@pytest.mark.parametrize(
    "reader",
    [
        lambda path: lambda n: linecache.getline(path, n),
        lambda path: functools.partial(linecache.getline, path),
    ],
)
def test_a_file_that_linecache_holds_counts(executor, tmp_path, reader):
    side, name = tmp_path / "side.txt", f"lines{abs(hash(tmp_path))}"

    def lines():
        return mr.from_items([1] * 4, 4).map(reader(str(side)))

    for text in "a\n", "bb\n":
        side.write_text(text)
        assert lines().collect() == [text] * 4  # which leaves the file in each process's cache
        for is_reused in False, True:
            assert lines().checkpoint(name).collect() == [text] * 4
            assert bool(mr.last_job().summary.reused) == is_reused


def test_the_source_in_a_traceback_is_no_input(inline):
    shown = mr.from_items([0]).map(lambda n: bool(traceback.format_stack(limit=2))).distinct()
    assert shown.collect() == shown.collect() == [True] and mr.last_job().summary.reused


@pytest.mark.parametrize(
    "run",
    [
        lambda items, words: items.map(lambda n: subprocess.check_output(words, text=True)),
        lambda items, words: items.pipe(words),
    ],
)
def test_a_commands_work_is_reused_only_if_asked(executor, tmp_path, capsys, run):
    side, script, name = tmp_path / "side", tmp_path / "show.py", f"ran{abs(hash(tmp_path))}"
    script.write_text(f"print(open({str(side)!r}).read(), end='')")

    def shown(**how):
        items = run(mr.from_items(["x"]), [sys.executable, "-S", str(script)])
        return items.checkpoint(name, **how).collect()

    for text in "a", "bb":
        side.write_text(text)
        assert shown() == [text]
        assert capsys.readouterr().err.count('on_change="keep"') == 1
    assert shown(on_change="keep") == ["bb"] and mr.last_job().summary.reused
    script.write_text("print('edited', end='')")
    assert shown(on_change="keep") == ["edited"]


def by_polars(path):
    import polars

    return polars.read_parquet(path)["x"][0]


def by_duckdb(path):
    import duckdb

    return duckdb.read_parquet(path).fetchall()[0][0]


def listed(name):
    return Path(name).read_text()


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize(
    ("hint", "read"),
    [
        (str, lambda: first_value(listed("hint"))),
        (str, lambda: by_duckdb(listed("hint"))),
        (lambda path: str(path)[::-1], lambda: first_value(listed("hint")[::-1])),
        (lambda path: str(path)[::-1], lambda: by_polars(listed("hint")[::-1])),
        (lambda path: str(path.parent), lambda: first_value(listed("hint"))),
    ],
)
def test_a_path_that_is_in_no_string_counts(inline, tmp_path, monkeypatch, hint, read, is_cached):
    for folder in "working", "elsewhere":
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / "working")
    Path("hint").write_text(hint(table := tmp_path / "elsewhere" / "table.parquet"))
    load = functools.cache(read) if is_cached else read
    for value, is_reused in (1, False), (1, True), (22, False):
        if not is_reused:
            pq.write_table(pa.table({"x": [value]}), table)
        loaded = mr.from_items(range(2)).map(lambda n: load())
        assert loaded.checkpoint("hinted").collect() == [value] * 2
        assert bool(mr.last_job().summary.reused) == is_reused


def test_a_path_inside_a_line_counts(inline, tmp_path):
    table = tmp_path / "table.parquet"
    for value in 1, 22:
        pq.write_table(pa.table({"x": [value]}), table)
        read = mr.from_items([f"7,{table}"]).map(lambda line: by_duckdb(line.split(",")[1]))
        assert read.checkpoint("line").collect() == [value]


def test_a_files_time_counts_only_if_it_was_asked_for(inline, tmp_path):
    (side := tmp_path / "side").write_text("same")
    for time in 100, 200:
        os.utime(side, (time, time))
        times = mr.from_items([0]).map(lambda n: os.path.getmtime(side))
        assert times.checkpoint("times").collect() == [time]
        mr.from_items([0]).map(lambda n: side.read_text()).checkpoint("texts").count()
    assert mr.last_job().summary.reused
