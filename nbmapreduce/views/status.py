"""The master's status page, and the list of a user's clusters. Neither loads anything else."""

import base64
import dataclasses
import hashlib
import time
from collections.abc import Mapping, Sequence
from typing import Any

from nbmapreduce.views.cluster import Workers, capacity
from nbmapreduce.views.html import Table, render
from nbmapreduce.views.job import JobView

# Fetches the page again and swaps what changed, but not under a reader who is selecting text.
REFRESH_SCRIPT = """
async function refresh() {
  const lost = document.getElementById("lost"), main = document.querySelector("main");
  try {
    if (!document.hidden && getSelection().isCollapsed) {
      const answer = await fetch(location.origin + location.pathname + location.search);
      const page = new DOMParser().parseFromString(await answer.text(), "text/html");
      const fresh = page.querySelector("main.nbmr-page");
      if (fresh.innerHTML !== main.innerHTML) {
        const frames = part => [...part.querySelectorAll("div:has(> table)")];
        const scrolled = frames(main).map(frame => frame.scrollLeft);
        main.replaceWith(fresh);
        frames(fresh).forEach((frame, i) => frame.scrollLeft = scrolled[i] ?? 0);
      }
      lost.hidden = true;
    }
  } catch {
    lost.hidden = false;
  }
  setTimeout(refresh, 1000);
}
setTimeout(refresh, 1000);
"""
_SCRIPT_HASH = base64.b64encode(hashlib.sha256(REFRESH_SCRIPT.encode()).digest()).decode()
CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; script-src 'sha256-{_SCRIPT_HASH}'; style-src 'unsafe-inline'; "
    "img-src data:; connect-src 'self'; frame-ancestors 'self'"
)


@dataclasses.dataclass(frozen=True)
class JobDetail:
    view: JobView
    running: Sequence[Mapping[str, Any]]  # attempts, with their stage's name and input's label
    failed: Sequence[Mapping[str, Any]]


def status_page(
    url: str,
    owner: str,
    masters: Sequence[Mapping[str, Any]],
    workers: Workers,
    jobs: Sequence[Mapping[str, Any]],
    details: Sequence[JobDetail],
    storage_html: str,
    relations: Sequence[str],
) -> str:
    return render(
        "status.html",
        title="MapReduce cluster",
        aside=" · ".join(filter(None, [owner, capacity(workers), url])),
        masters=masters,
        script=REFRESH_SCRIPT,
        workers=workers,
        jobs=jobs,
        details=details,
        storage=storage_html,
        relations=relations,
        now=time.time(),
    )


def relation_page(table: Table, relations: Sequence[str]) -> str:
    return render(
        "relation.html",
        title="MapReduce cluster",
        aside="",
        script=REFRESH_SCRIPT,
        table=table,
        relations=relations,
    )


def cluster_list_page(headlines: Mapping[str, str], missing: str = "", root: str = "") -> str:
    """`headlines` are the masters' own, by cluster id. `missing` explains a dead link."""
    return render(
        "clusters.html",
        title="MapReduce clusters",
        aside="",
        script=REFRESH_SCRIPT,
        clusters={cluster: text.rpartition("\n")[::2] for cluster, text in headlines.items()},
        missing=missing,
        root=root,
    )
