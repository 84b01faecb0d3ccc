import html
import re
import time

import pytest

import nbmapreduce as mr
from nbmapreduce.cli.main import main

MARKUP = "<img src=x onerror=alert(1)>"


def page(cluster, query=""):
    return cluster.client.http.fetch("GET", f"/{query}").decode()


def test_a_failed_attempt_is_shown_with_its_input_and_traceback_as_text(cluster, tmp_path):
    (tmp_path / "numbers.txt").write_text(f"1\n{MARKUP}\n")
    with pytest.raises(mr.JobError):
        mr.read_text(tmp_path / "numbers.txt").map(lambda line: int(line)).sum()
    failed = mr.last_job().summary.id
    mr.from_items(range(10)).count()
    assert "nbmr-failure" not in page(cluster)
    shown = page(cluster, f"?job={failed}")
    assert MARKUP not in shown
    failure = html.unescape(shown[shown.index("nbmr-failure") : shown.index("<h2>Workers")])
    for part in ("numbers.txt", "ValueError", MARKUP, "lambda line: int(line)"):
        assert part in failure


def test_a_job_that_fails_before_any_task_shows_why(cluster, tmp_path):
    with pytest.raises(mr.InputError):
        mr.read_text(tmp_path / "absent.txt").count()
    cluster.relation("job")  # so that the master has heard of its end
    assert "absent.txt" in page(cluster, f"?job={mr.last_job().summary.id}")


def test_counters_are_shown_even_if_no_message_can_carry_them_exactly(cluster):
    def count(n):
        mr.increment("seen")
        mr.increment("huge \ud800", 10**400)

    mr.from_items(range(1200), 3).map(count).count()
    shown = page(cluster, f"?job={mr.last_job().summary.id}")
    assert "seen: 1,200" in shown and "huge \\ud800: inf" in shown


def test_the_page_and_the_command_count_the_same_failed_attempts(own_cluster, capsys):
    job = mr.from_items([60, 60], 2).map(time.sleep).submit()
    while len(job.attempts) < 2:
        time.sleep(0.01)
    own_cluster.workers[0].kill()
    job.cancel()
    main(["jobs"], standalone_mode=False)
    listed = capsys.readouterr().out.splitlines()[-1]
    assert "submit from_items(2 items), map(sleep)" in listed and listed.endswith(" 1")
    assert page(own_cluster).count("nbmr-failure") == 1


@pytest.fixture
def own_cluster():
    """The page lists only some of a large store's chunks."""
    with mr.start(workers=2, slots=1) as cluster:
        yield cluster


def test_a_running_job_is_shown_with_its_tasks_the_workers_and_the_storage(own_cluster):
    cluster = own_cluster
    mr.from_items(range(100)).save("status:numbers")
    running = mr.from_items([60]).map(time.sleep).submit()
    try:
        while "Running tasks" not in (shown := page(cluster)) or "status:numbers" not in shown:
            assert not running.done()
            time.sleep(0.05)
        assert b"\n2 workers, 2 slots, 1 running job" in cluster.client.http.fetch(
            "GET", "/headline"
        )
    finally:
        running.cancel()
    assert "nbmr-running" in shown
    assert all(worker.name in shown for worker in cluster.workers)


def test_the_page_needs_nothing_from_elsewhere_and_holds_no_token(cluster):
    shown = page(cluster, "?job=unknown%27%22%3Cb%3E")
    assert all(
        link.startswith(("?", "./", "data:")) for link in re.findall('(?:src|href)="(.*?)"', shown)
    )
    assert cluster.client.access.token not in shown


def test_each_public_relation_can_be_read_and_no_other(cluster):
    mr.from_items(range(10)).count()
    names = re.findall(r'href="\?relation=(\w+)"', page(cluster))
    assert {"job", "task_attempt", "task_tracker"} <= set(names)
    for name in names:
        assert not re.search(r"<th[^>]*>_", page(cluster, f"?relation={name}"))
    assert cluster.workers[0].name in page(cluster, "?relation=task_tracker")
    with pytest.raises(OSError, match="404"):
        page(cluster, "?relation=_blob")
