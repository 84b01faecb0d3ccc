"""The status page's routes. Its views load at the first request, so the master starts quickly."""

import asyncio
from collections.abc import Sequence
from typing import cast

from tornado.web import HTTPError, RequestHandler

from nbmapreduce.cluster.master.service import MasterPort, MasterService
from nbmapreduce.cluster.master.storage.service import StorageService
from nbmapreduce.cluster.transport.web import Route


class PageService(MasterService):
    name = "pages"

    def routes(self) -> Sequence[Route]:
        return [
            ("/", _Status, {"master": self.master}),
            ("/headline", _Headline, {"master": self.master}),
        ]


class _Page(RequestHandler):
    def initialize(self, master: MasterPort) -> None:
        self.master = master
        self.set_header("Cache-Control", "no-store")
        self.set_header("X-Content-Type-Options", "nosniff")


class _Status(_Page):
    async def get(self) -> None:
        master = self.master
        store = cast(StorageService, master.services["storage"]).status()
        workers, relations = master.relation("task_tracker"), master.relation_names()
        masters, owner = master.relation("master"), master.settings.owner
        job, relation = self.get_query_argument("job", ""), self.get_query_argument("relation", "")
        if relation and relation not in relations:
            raise HTTPError(404)

        def draw() -> tuple[str, str]:
            from nbmapreduce.cluster.master.status.queries import read_jobs, read_relation
            from nbmapreduce.views import status
            from nbmapreduce.views.storage import render_storage

            if relation:
                page = status.relation_page(read_relation(master.database, relation), relations)
            else:
                jobs, details = read_jobs(master.database, job)
                storage = render_storage(store)
                url = master.access.url
                page = status.status_page(
                    url, owner, masters, workers, jobs, details, storage, relations
                )
            return page, status.CONTENT_SECURITY_POLICY

        # On a thread, so that a large job's page does not hold up scheduling.
        page, policy = await asyncio.to_thread(draw)
        self.set_header("Content-Security-Policy", policy)
        await self.finish(page)


class _Headline(_Page):
    """For a list of clusters: a name, and on a last line how it is doing."""

    def get(self) -> None:
        from nbmapreduce.views.cluster import capacity
        from nbmapreduce.views.text import format_clock, plural

        (running,) = self.master.db.execute(
            "SELECT count(*) FROM job WHERE state = 'running'"
        ).fetchone()
        (start,) = self.master.db.execute("SELECT min(start) FROM master").fetchone()
        workers = self.master.relation("task_tracker")
        self.set_header("Content-Type", "text/plain; charset=utf-8")
        self.write(
            f"{self.master.settings.owner or self.master.access.id}\n"
            f"{capacity(workers)}, {plural(running, 'running job')}, since {format_clock(start)}"
        )
