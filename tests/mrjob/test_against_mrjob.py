import random
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

from tests.mrjob import jobs

OPTIONS = ["--least", "3", "--names", "lists/names.csv", "--cmdenv", "COLOUR=red"]


@pytest.fixture
def course(tmp_path, monkeypatch):
    """The same jobs in `ours.py` and `theirs.py`, which differ only in their imports."""
    with warnings.catch_warnings(action="ignore"):
        pytest.importorskip("mrjob.job", reason="mrjob does not import on this Python")
    monkeypatch.chdir(tmp_path)
    source = Path(jobs.__file__).read_text()
    Path("ours.py").write_text(source)
    Path("theirs.py").write_text(source.replace("nbmapreduce.mrjob", "mrjob"))
    Path("stop.txt").write_text("the\n")
    Path("lists").mkdir()
    Path("lists/names.csv").write_text("cat,Tom\n")
    Path("in").mkdir()
    rng = random.Random(1)
    words = ["the", "cat", "Cat", "café", "it's", '"a', "b\\", "a", "a!", "10", "9", "x\ty", ""]
    lines = [" ".join(rng.choices(words, k=rng.randrange(5))) for _ in range(6000)]
    Path("in/a.txt").write_text("\n".join(lines) + "\n")
    Path("in/b.txt").write_bytes(b"the cat\r\nlatin caf\xe9\nlone\rCR\nno end")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in ("ours", "theirs"):
        sys.modules.pop(name, None)


def outcome(module, name, args):
    job = getattr(__import__(module), name)(["--no-conf", "in/a.txt", "in/b.txt", *args])
    with job.make_runner() as runner:
        runner.run()
        parts = sorted(Path(runner.get_output_dir()).glob("part-*"))
        pairs = list(job.parse_output(runner.cat_output()))
        return b"".join(map(Path.read_bytes, parts)), sorted(map(repr, pairs)), runner.counters()


@pytest.mark.parametrize(
    "name",
    [name for name, job in vars(jobs).items() if jobs.MRJob in getattr(job, "__mro__", ())[1:]],
)
def test_a_job_gives_what_mrjob_gives(course, cluster, name):
    args = {"Options": OPTIONS, "FileOptionInInit": OPTIONS[2:4]}.get(name, [])
    expected = outcome("theirs", name, args)
    assert expected[0] or any(expected[2])
    assert outcome("ours", name, args) == expected


def test_files_and_variables_on_each_executor(course, executor):
    assert outcome("ours", "Options", OPTIONS) == outcome("theirs", "Options", OPTIONS)
    assert Path("ours.py").exists()  # the working folder is back


def test_inputs_are_read_in_the_order_and_as_often_as_they_are_named(course, inline):
    more = ["stop.txt", "lists", "in/b.txt"]
    assert outcome("ours", "ThroughText", more) == outcome("theirs", "ThroughText", more)
    assert outcome("ours", "MapOnly", more) == outcome("theirs", "MapOnly", more)


def test_a_script_prints_what_mrjob_prints(course):
    def printed(script):
        Path(script).write_text(Path(script).read_text().replace("Counting.run", "MostUsed.run"))
        text = Path("in/a.txt").read_bytes()
        return subprocess.check_output([sys.executable, script, "-q", "--no-conf"], input=text)

    assert printed("ours.py") == printed("theirs.py") != b""
