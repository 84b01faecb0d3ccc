"""Actions in a real kernel that never loaded the extension."""

import re
from pathlib import Path

import pytest

from tests.kernel import Kernel

WIDGET = "application/vnd.jupyter.widget-view+json"


@pytest.fixture(scope="module")
def kernel(tmp_path_factory):
    with Kernel(tmp_path_factory.mktemp("display")) as running:
        running.run(
            """
            import os, time, nbmapreduce as mr
            cluster = mr.start(workers=2, slots=1)

            def wait_for(name):
                while not os.path.exists(name):
                    time.sleep(0.01)
                return name
            """
        )
        yield running


def run_until(kernel, source, seen):
    """Run a cell whose job waits for the file `gate`, which appears once `seen(cell)` holds."""
    gate = Path(kernel.value("os.path.abspath('gate')"))
    gate.unlink(missing_ok=True)
    cell = kernel.start(source, interactive=True)
    try:
        kernel.wait(cell, until=seen)
    finally:
        gate.touch()
    assert not kernel.wait(cell).error, cell.error
    return cell


def test_prints_appear_in_the_cell_that_ran_the_job(kernel):
    second = kernel.run("def loud(n):\n    print('saw', n)\n    return n")
    third = kernel.run("total = mr.from_items(range(3)).map(loud).sum()")
    fourth = kernel.run("pass")
    assert sorted(third.stdout.splitlines()) == ["saw 0", "saw 1", "saw 2"]
    assert second.stdout == fourth.stdout == ""


def test_a_flood_of_prints_is_counted_in_few_messages(kernel):
    cell = kernel.run(
        "n = mr.from_items(range(100_000), partitions=5000).map(lambda n: print('line')).count()"
    )
    withheld = int(re.search(r"(\d+) more printed lines were withheld", cell.stderr)[1])
    assert cell.stdout.count("line\n") + withheld == 100_000
    first, *_, last = (message["header"]["date"] for message in cell.messages)
    seconds = max((last - first).total_seconds(), 3)
    # A tenth of the rates at which Jupyter Server warns.
    assert len(cell.messages) / seconds < 100
    assert len(cell.stdout) / seconds < 100_000


def test_a_flood_of_prints_can_be_interrupted(kernel):
    cell = kernel.start(
        """
        def forever(n):
            while True:
                print("line")
        mr.from_items(range(5000), partitions=5000).map(forever).count()
        """
    )
    kernel.wait(cell, until=lambda cell: "line" in cell.stdout)
    kernel.interrupt()
    assert kernel.wait(cell).error.splitlines()[1:] == ["KeyboardInterrupt: The job was cancelled."]
    assert kernel.value("mr.from_items(range(10)).sum()") == 45


def test_a_quick_action_shows_nothing(kernel):
    for _ in range(5):  # a busy machine can make any one of them slow
        cell = kernel.run("n = mr.from_items(range(10)).sum()", interactive=True)
        if kernel.value("mr.last_job().summary.seconds") < 0.3:
            break
    else:
        pytest.skip("this machine is too busy for any action to be quick")
    assert cell.contents("display_data", "comm_open") == []


@pytest.mark.parametrize("work", ["abs", "lambda n: time.sleep(0.6 * (n == 50))"])
def test_a_loop_of_jobs_leaves_one_static_view(kernel, work):
    cell = kernel.run(f"for i in range(100): mr.from_items([i]).map({work}).collect()")
    assert len(cell.contents("display_data")) == 1
    assert WIDGET not in cell.displays[-1]
    assert "100 jobs" in cell.displays[-1]["text/html"]


def test_the_widget_is_updated_under_ten_times_a_second_then_replaced(kernel):
    cell = run_until(
        kernel,
        "n = mr.from_items(['.'] * 300 + ['gate'], 301).map(wait_for).count()",
        lambda cell: len(cell.contents("comm_msg")) >= 10,
    )
    updates = [m["header"]["date"] for m in cell.messages if m["msg_type"] == "comm_msg"]
    assert len(updates) >= 10
    assert all((b - a).total_seconds() > 1 for a, b in zip(updates, updates[9:], strict=False))
    (shown,), (replaced,) = cell.contents("display_data"), cell.contents("update_display_data")
    assert WIDGET in shown["data"]
    assert shown["transient"] == replaced["transient"]
    assert "succeeded" in replaced["data"]["text/html"]


def test_finished_widgets_stay_open_for_a_reloaded_tab_but_not_for_ever(kernel):
    finish = "for _ in range({}): JobWidget('', '', print, False).finish('')"
    kernel.run("from nbmapreduce.notebook.widget import KEPT_OPEN, JobWidget")
    kernel.run(finish.format("KEPT_OPEN"))
    cell = kernel.run(finish.format(2))
    assert len(cell.contents("comm_open")) == len(cell.contents("comm_close")) > 0


def test_progress_can_be_turned_off_but_not_prints(kernel):
    cell = kernel.run(
        """
        with mr.options(progress=False):
            n = mr.from_items([0.7]).map(lambda s: print("slept", time.sleep(s))).count()
        """
    )
    assert (cell.displays, cell.stdout) == ([], "slept None\n")


@pytest.mark.parametrize("interactive", [True, False])
def test_a_submitted_job_finishes_its_own_view_during_a_later_cell(kernel, interactive):
    gate = f"gate-{interactive}"
    first = kernel.run(
        f"job = mr.from_items(['{gate}']).map(wait_for).submit()", interactive=interactive
    )
    assert (WIDGET in first.displays[0]) == interactive
    later = kernel.run(f"open('{gate}', 'w').close(); _ = job.result()")
    assert "succeeded" in first.displays[-1]["text/html"]
    assert later.displays == []


@pytest.mark.parametrize("interactive", [True, False])
def test_a_loop_of_submitted_jobs_shares_one_view_that_shows_a_failure(kernel, interactive):
    gate = f"loop-{interactive}"
    first = kernel.run(
        f"""
        def inverse(n):
            wait_for('{gate}')
            time.sleep(0.1 * n)
            return 1 / n
        jobs = [mr.from_items([n]).map(inverse).submit() for n in range(5)]
        """,
        interactive=interactive,
    )
    kernel.run(
        f"open('{gate}', 'w').close()\nwhile not all(j.done() for j in jobs): time.sleep(0.01)"
    )
    assert len(first.contents("display_data")) == 1
    assert "one of 5 jobs that this cell submitted; 1 failed" in first.displays[-1]["text/plain"]
    assert "ZeroDivisionError" in first.displays[-1]["text/html"]


def test_a_failure_stays_in_view_after_a_longer_job(kernel):
    cell = kernel.run(
        """
        try:
            mr.from_items([0]).map(lambda n: 1 / n).collect()
        except mr.JobError:
            _ = mr.from_items([1]).map(time.sleep).count()
        """
    )
    assert cell.displays[-1]["text/plain"].startswith("collect: failed")


def test_the_cluster_shows_its_workers_and_never_its_token(kernel):
    shown = kernel.run("cluster").displays[-1]
    token = kernel.value("cluster.client.access.token")
    for form in shown.values():
        assert "worker-1" in form
        assert token not in form


@pytest.mark.parametrize("interactive", [True, False])
def test_a_running_job_that_is_displayed_has_one_view_in_a_cell_and_it_ends(kernel, interactive):
    gate = f"shown-{interactive}"
    source = f"job = mr.from_items(['{gate}']).map(wait_for).submit()\njob"
    cells = [kernel.run(each, interactive=interactive) for each in (source, "job")]
    waiting = kernel.start(f"open('{gate}', 'w').close()\ntime.sleep(60)")
    kernel.wait(waiting, lambda _: all("succeeded" in c.displays[-1]["text/plain"] for c in cells))
    kernel.interrupt()
    kernel.wait(waiting)
    for cell in cells:
        assert len(cell.contents("display_data", "execute_result")) == 1
        assert "map(wait_for): succeeded" in cell.displays[-1]["text/plain"]


def test_a_half_read_iterator_leaves_no_widget(kernel):
    kernel.run("slow = mr.from_items(['gate'] * 4, 4).map(wait_for)")
    first = run_until(kernel, "records = iter(slow); _ = next(records)", lambda c: c.displays)
    assert WIDGET in first.displays[0]
    assert "when the cell ended" in first.displays[-1]["text/html"]
    kernel.run("_ = list(records)")
    assert "succeeded" in first.displays[-1]["text/html"]
