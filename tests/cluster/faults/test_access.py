"""Nothing is served without the token, and the token is shown nowhere."""

import base64
import os
import stat
import sys
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest

import nbmapreduce as mr
from tests.cluster.faults.helpers import connections_of

ROUTES = [
    "/",
    "/control/worker",
    "/control/client",
    "/blobs/00",
    "/files",
    "/storage/layout",
    "/outputs/1/0",
    "/outputs/1",
    "/sees",
    "/volumes/0/chunks/../../../connection.json",
    "/no-such-route",
]
UPGRADE = {"Upgrade": "websocket", "Connection": "Upgrade"}


def ask(url, method, path, headers=(), body=None):
    connection = HTTPConnection(urlsplit(url).netloc, timeout=60)
    try:
        connection.request(method, path, body, dict(headers))
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


def urls(cluster):
    return [cluster.url, *(row["url"] for row in cluster.relation("task_tracker"))]


def password(token):
    return {"Authorization": "Basic " + base64.b64encode(f"me:{token}".encode()).decode()}


def test_every_route_needs_the_token(cluster):
    wrong = [
        {},
        {"Authorization": "Bearer "},
        {"Authorization": "Bearer é"},
        password("x"),
        UPGRADE,
    ]
    statuses = {
        ask(url, method, path, headers)[0]
        for url in urls(cluster)
        for path in ROUTES
        for method in ("GET", "HEAD", "POST", "PUT", "DELETE")
        for headers in wrong
    }
    assert statuses == {401}


def test_a_stranger_is_refused_before_its_body_is_read(cluster):
    assert ask(cluster.url, "PUT", "/blobs/00", {"Content-Length": "1000000000"})[0] == 401
    assert ask(cluster.url, "POST", "/files", body=b"\xc1")[0] == 401
    assert ask(cluster.url, "GET", "/blobs/00", cluster.client.access.headers)[0] == 404


def test_a_browsers_password_reads_pages_and_does_nothing_else(cluster):
    headers = password(cluster.client.access.token)
    assert ask(cluster.url, "GET", "/", headers)[0] == 200
    assert ask(cluster.url, "POST", "/files", headers)[0] == 401
    assert ask(cluster.url, "GET", "/control/client", headers | UPGRADE)[0] == 401


@pytest.mark.parametrize("name", ["../connection.json", "..%2Fconnection.json", "%2e%2e"])
def test_a_name_cannot_leave_its_folder(cluster, name):
    access = cluster.client.access
    for url in urls(cluster):
        for path in (f"/blobs/{name}", f"/outputs/{name}/0"):
            status, body = ask(url, "GET", path, access.headers)
            assert status in (403, 404) and access.token.encode() not in body


def test_listeners_are_on_loopback_and_the_token_is_shown_nowhere(cluster):
    assert mr.from_items(range(10)).sum() == 45
    token = cluster.client.access.token
    launcher = psutil.Process(cluster.embedded.launcher_pid)
    family = [launcher, *launcher.children(recursive=True)]
    sockets = [each for process in family for each in connections_of(process)]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    shown = [
        *(process.cmdline() + [process.environ()] for process in family),
        *(cluster.relation(name) for name in cluster.relation_columns()),
        cluster._repr_mimebundle_(),
        cluster.client.access,
        ask(cluster.url, "GET", "/", cluster.client.access.headers),
    ]
    assert token not in repr(shown)
    if sys.platform != "win32":
        assert stat.S_IMODE(os.stat(cluster.connection_file).st_mode) == 0o600
        assert stat.S_IMODE(os.stat(cluster.embedded.scratch).st_mode) == 0o700
