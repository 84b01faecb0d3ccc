"""A cluster's `repr`: its workers, from the rows of the `task_tracker` relation."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from nbmapreduce.views.html import View, render
from nbmapreduce.views.text import plural, text_table

# The Jupyter Server extension sets this for its kernels, to the address of its cluster list.
STATUS_URL_VARIABLE = "NBMAPREDUCE_STATUS_URL"

Workers = Sequence[Mapping[str, Any]]


def capacity(workers: Workers) -> str:
    alive = [worker for worker in workers if worker["state"] == "alive"]
    slots = sum(worker["slots"] for worker in alive)
    return f"{plural(len(alive), 'worker')}, {plural(slots, 'slot')}"


def cluster_text(url: str, workers: Workers) -> str:
    columns = ["name", "state", "host", "slots", "running", "pid"]
    table = text_table(columns, [[worker[column] for column in columns] for worker in workers])
    return f"Cluster at {url}: {capacity(workers)}\n{table}"


def status_address(cluster_id: str) -> str:
    """Where the browser of this kernel's user finds a cluster's page. Empty if it cannot."""
    prefix = os.environ.get(STATUS_URL_VARIABLE)
    return f"{prefix}{cluster_id}/" if prefix and cluster_id else ""


class StatusLink(View):
    def __init__(self, page: str) -> None:
        self.page = page

    def text(self) -> str:
        return f"Status page: {self.page}"

    def html(self) -> str:
        return render("status_link.html", page=self.page)


def cluster_html(cluster_id: str, url: str, workers: Workers) -> str:
    page = status_address(cluster_id)
    return render("cluster.html", url=url, page=page, workers=workers, capacity=capacity(workers))
