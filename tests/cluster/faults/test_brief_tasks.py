"""Brief tasks are sent ahead to their process, and small results go with their reports."""

import os
from collections import Counter

import pytest

import nbmapreduce as mr
from nbmapreduce.cluster.client import mirror
from tests.cluster.faults.helpers import until

TASKS, ODD_ONE = 600, 300
TOTAL = sum(range(TASKS))


def noting(log, at_odd_one):
    """Tasks of one record each, which append it to `log`."""

    def note(number):
        with open(log, "a") as file:
            file.write(f"{number}\n")
        if number == ODD_ONE:
            at_odd_one(number)
        return number

    log.touch()
    return mr.from_items(list(range(TASKS)), TASKS).map(note)


def noted(log):
    return sorted(map(int, log.read_text().split()))


def test_a_long_task_holds_up_none_that_were_sent_after_it(breakable, gated, background, tmp_path):
    hold, gate = gated
    total = background(noting(log := tmp_path / "log", hold).sum)
    until(lambda: len(noted(log)) >= TASKS)
    gate.open()
    assert total.result() == TOTAL
    assert noted(log) == list(range(TASKS))


def test_a_crash_among_brief_tasks_costs_only_its_own(breakable, tmp_path):
    def crash_once(_):
        if mr.task().attempt == 0:
            os._exit(7)

    assert noting(log := tmp_path / "log", crash_once).sum() == TOTAL
    assert noted(log) == sorted([*range(TASKS), ODD_ONE])
    assert Counter(each.reason for each in mr.last_job().attempts) == {"first": TASKS, "retry": 1}


def test_a_cancel_reaches_the_tasks_that_were_sent_ahead(gated, background, tmp_path):
    hold, gate = gated
    with mr.start(workers=1, slots=1):
        total = background(noting(log := tmp_path / "log", hold).sum)
        gate.waiting()
        mr.last_job().cancel()
        with pytest.raises(mr.JobCancelled):
            total.result()
        assert mr.from_items(range(TASKS), TASKS).sum() == TOTAL
    assert noted(log) == list(range(ODD_ONE + 1))


def test_a_small_result_that_missed_the_notebook_is_read_from_its_worker(breakable, monkeypatch):
    accept, missed = mirror._accept, []

    def without_contents(job, ready):
        missed.append(ready.contents)
        ready.contents = None
        accept(job, ready)

    monkeypatch.setattr(mirror, "_accept", without_contents)
    assert mr.from_items(range(9), 3).map(str).collect() == list("012345678")
    assert len(missed) == 3 and all(missed)
    assert [each.reason for each in mr.last_job().attempts] == ["first"] * 3
