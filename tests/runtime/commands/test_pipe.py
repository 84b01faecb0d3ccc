import sys
import time

import psutil
import pytest

import nbmapreduce as mr


def python(source):
    return [sys.executable, "-c", source]


def test_records_go_in_as_lines_and_come_out_as_text(executor):
    records = mr.from_items(["a b", ("k", 1), 2.5, "é"], partitions=2)
    assert records.pipe("tr a-z A-Z").collect() == ["A B", "K\t1", "2.5", "é"]


def test_one_child_runs_per_partition_even_an_empty_one(executor):
    command = """awk 'END { print ENVIRON["mapreduce_task_partition"], ENVIRON["WORD"], NR }'"""
    piped = mr.from_items([1], partitions=2).pipe(command, env={"WORD": "$HOME; x"})
    assert piped.collect() == ["0 $HOME; x 0", "1 $HOME; x 1"]


def test_no_pipe_blocks_the_others(inline):
    child = "import sys\nfor line in sys.stdin: sys.stdout.write(line * 3); sys.stderr.write(line)"
    lines = mr.from_items(range(20_000), partitions=1).map(lambda n: f"{n:0200}")
    assert lines.pipe(python(child)).map(int).sum() == 3 * sum(range(20_000))


def test_line_endings(inline):
    child = r"import sys; sys.stdout.buffer.write(b'a\r\n\nb')"
    assert mr.from_items([], partitions=1).pipe(python(child)).collect() == ["a", "", "b"]


def test_a_child_may_stop_reading_but_earlier_steps_still_run(executor):
    numbers = mr.from_items(range(500_000), partitions=1)
    assert numbers.pipe("head -n 2").collect() == ["0", "1"]
    with pytest.raises(mr.JobError, match="ZeroDivisionError"):
        numbers.map(lambda n: 1 // (n - 499_999)).pipe("head -n 2").collect()


def test_stderr_carries_counters_status_and_log(executor, capsys):
    script = "echo reporter:counter:g,n,2 >&2; echo reporter:status:busy >&2; printf note >&2"
    assert mr.from_items([1, 2], partitions=2).pipe(["sh", "-c", script]).collect() == []
    assert mr.last_job().counters == {"g.n": 4}
    shown = capsys.readouterr().err
    assert (shown.count("status: busy"), shown.count("note"), shown.count("reporter")) == (2, 2, 0)


@pytest.mark.parametrize(
    "command, message",
    [
        (
            "sh -c 'exit 3'",
            "`sh -c 'exit 3'` exited with status 3 on partition 0, and wrote nothing",
        ),
        ("sh -c 'echo 1; echo why >&2; exit 1'", "status 1.*ends with:\n  why"),
        ("sh -c 'kill -9 $$'", "ended by signal 9"),
        ("grep nothing", "when no line matches"),
        ("no-such-program", "no program 'no-such-program'"),
        (r"printf 'a\377'", r"printed b'a\\xff', which is not UTF-8"),
    ],
)
def test_a_failing_child_fails_the_job(inline, command, message):
    with pytest.raises(mr.JobError, match=message):
        mr.from_items(range(100_000), partitions=1).pipe(command).collect()


def test_a_script_that_is_not_executable_is_explained(inline, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "map.sh").write_text("cat")
    with pytest.raises(mr.JobError, match=r"chmod \+x"):
        mr.from_items([1]).pipe("map.sh").collect()


@pytest.mark.parametrize(
    "command, message",
    [("sort | uniq", r"sh -c 'sort \| uniq'"), ("echo 'a", "closing quot"), ("", "list of words")],
)
def test_a_command_that_cannot_work_is_refused_at_once(command, message):
    with pytest.raises(mr.UsageError, match=message):
        mr.from_items([1]).pipe(command)


def test_a_quoted_operator_is_an_argument(inline):
    assert mr.from_items(["a|b"]).pipe("tr '|' ,").collect() == ["a,b"]


def test_take_ends_an_endless_child(inline):
    assert mr.from_items([1]).pipe("yes").take(2) == ["y", "y"]
    assert "yes" not in [child.name() for child in psutil.Process().children()]


def test_cancelling_ends_a_silent_child_and_its_children(executor, tmp_path):
    note = tmp_path / "pid"
    script = f"sleep 600 & echo $! > {note}.new; mv {note}.new {note}; wait"
    job = mr.from_items([1]).pipe(["sh", "-c", script]).submit()
    while not note.exists():
        time.sleep(0.02)
    sleeper = psutil.Process(int(note.read_text()))
    job.cancel()
    with pytest.raises(mr.JobCancelled):
        job.result(60)
    with pytest.raises(psutil.NoSuchProcess):
        while sleeper.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.02)
        raise psutil.NoSuchProcess(sleeper.pid)


def test_a_later_steps_failure_ends_the_child(inline):
    with pytest.raises(mr.JobError, match="ZeroDivisionError"):
        mr.from_items([1]).pipe("yes").map(lambda line: 1 / 0).collect()
    assert "yes" not in [child.name() for child in psutil.Process().children()]
