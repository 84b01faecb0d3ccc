"""A Jupyter Server extension: the user's clusters and their status pages, behind Jupyter's login.

A request names a cluster by its id alone. Its address and token come from the user's private
registry, so nothing else can be reached from here, and the browser never sees the token.
"""

import asyncio
import os
from contextlib import closing
from pathlib import Path
from urllib.parse import urlencode

from jupyter_server.auth.decorator import authorized
from jupyter_server.base.handlers import JupyterHandler
from jupyter_server.serverapp import ServerApp
from jupyter_server.utils import url_path_join
from tornado import web

from nbmapreduce.cluster.transport.access import Access
from nbmapreduce.cluster.transport.http_client import Http, Refused
from nbmapreduce.cluster.transport.registry import running_clusters
from nbmapreduce.core.errors import ClusterError
from nbmapreduce.views.cluster import STATUS_URL_VARIABLE
from nbmapreduce.views.status import CONTENT_SECURITY_POLICY, cluster_list_page

ANSWER_SECONDS = 10.0
STOPPED = (
    "That cluster has stopped, as it does when its kernel ends or mr.start() replaces it. "
    "Its saved data is kept, but not its list of jobs."
)


class _Page(JupyterHandler):
    auth_resource = "nbmapreduce"

    @property
    def content_security_policy(self) -> str:
        return CONTENT_SECURITY_POLICY

    async def list_clusters(self, missing: str = "") -> None:
        clusters = sorted(running_clusters().items())
        answers = await asyncio.gather(*(_headline(path) for _, path in clusters))
        found = {name: text for (name, _), text in zip(clusters, answers, strict=True) if text}
        await self.finish(cluster_list_page(found, missing, root="../" if missing else ""))


class ClusterList(_Page):
    @web.authenticated
    @authorized
    async def get(self) -> None:
        await self.list_clusters()


class StatusPage(_Page):
    @web.authenticated
    @authorized
    async def get(self, cluster: str) -> None:
        path = running_clusters().get(cluster)
        if path is None:
            self.set_status(404)
            await self.list_clusters(STOPPED)
            return
        query = urlencode({name: self.get_query_argument(name, "") for name in ("job", "relation")})
        try:
            page = await asyncio.to_thread(_fetch, path, f"/?{query}")
        except Refused as refusal:
            status = 404 if refusal.status == 404 else 502
            raise web.HTTPError(status, "The master answered %d.", refusal.status) from None
        except (OSError, ClusterError):
            raise web.HTTPError(502, "The cluster's master does not answer.") from None
        await self.finish(page)


def _fetch(connection_file: Path, target: str) -> bytes:
    with closing(Http(Access.read(connection_file), ANSWER_SECONDS)) as http:
        return http.fetch("GET", target)


async def _headline(connection_file: Path) -> str:
    try:
        return (await asyncio.to_thread(_fetch, connection_file, "/headline")).decode()
    except (OSError, ClusterError):  # it is starting or stopping, or was killed
        return ""


def _jupyter_server_extension_points() -> list[dict[str, str]]:
    return [{"module": __name__}]


def _load_jupyter_server_extension(server: ServerApp) -> None:
    root = url_path_join(server.base_url, "nbmapreduce")
    os.environ[STATUS_URL_VARIABLE] = f"{root}/"
    server.web_app.add_handlers(
        ".*$",
        [
            (root, web.RedirectHandler, {"url": f"{root}/", "permanent": False}),
            (f"{root}/", ClusterList),
            (rf"{root}/([\w-]+)/", StatusPage),
        ],
    )
