"""Errors and progress say what really happened."""

import pytest

import nbmapreduce as mr
from nbmapreduce.core.seams.events import AttemptProgressed
from nbmapreduce.runtime import workspace
from nbmapreduce.views.summary import JobSummary


def list_as_key(line):
    yield (line.split() if " " in line else line), 1


def no_pair(line):
    if " " in line:
        yield line


def returns_a_pair(line):
    if " " in line:
        return line, 1
    return None


def total(key, values):
    yield key, sum(values)


@pytest.mark.parametrize(
    "job, source",
    [
        (lambda lines: lines.map_reduce(list_as_key, total), "yield (line.split()"),
        (lambda lines: lines.map_reduce(no_pair, total), "yield line"),
        (lambda lines: lines.map_reduce(returns_a_pair, total), "return line, 1"),
        (lambda lines: lines.flat_map(no_pair).filter(len).group_by_key(), "yield line"),
        (lambda lines: lines.flat_map(no_pair).map_values(len), "yield line"),
    ],
)
def test_a_result_that_is_refused_names_its_line_and_its_input(inline, tmp_path, job, source):
    (tmp_path / "a.txt").write_text("one\nsome words\n")
    with pytest.raises(mr.JobError) as raised:
        job(mr.read_text(tmp_path / "a.txt")).collect()
    *_, where, place, line = str(raised.value).splitlines()
    assert where.endswith("a.txt, line 2") and __file__ in place
    assert line.strip().startswith(source)


@pytest.mark.parametrize("combiner", [total, None])
def test_a_reducers_error_says_if_its_values_were_combined(inline, combiner):
    def reducer(key, values):
        yield key, 1 / (sum(values) - 4)

    with pytest.raises(mr.JobError) as raised:
        pairs = mr.from_items("aaaa", 2)
        pairs.map_reduce(lambda letter: [(letter, 1)], reducer, combiner=combiner).collect()
    assert ("[2, 2]" in str(raised.value)) == ("combined" in str(raised.value)) == bool(combiner)


@pytest.mark.parametrize("side", ["map", "reduce"])
def test_records_in_does_not_run_ahead_of_the_function(inline, monkeypatch, capsys, side):
    calls, shown, apply = [0], [], JobSummary.apply

    def watch(summary, event):
        if isinstance(event, AttemptProgressed) and len(summary.stages[-1].running):
            calls[0] += capsys.readouterr().out.count("\n")
            shown.append((event.progress.records_in, calls[0]))
        apply(summary, event)

    monkeypatch.setattr(workspace, "PROGRESS_SECONDS", 0)
    monkeypatch.setattr(JobSummary, "apply", watch)
    pairs = mr.from_items([(n, n) for n in range(40)], 1)
    (pairs.group_by_key() if side == "reduce" else pairs).map(print).count()
    assert any(0 < records < 40 for records, _ in shown)
    assert all(records <= called + 1 for records, called in shown)


def test_a_loop_over_a_dataset_shows_all_its_tasks_from_the_start(inline):
    assert {mr.last_job().stages[0].tasks for _ in mr.from_items(range(40), 40)} == {40}
