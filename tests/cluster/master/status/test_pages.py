import html
import re
import time

import pytest

import nbmapreduce as mr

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
        assert cluster.client.http.fetch("GET", "/headline") == b"2 workers, 2 slots, 1 running job"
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
