"""The HTTP server of the master and of each worker. No route is reachable without the token."""

import base64
import binascii
import hmac
import os
import socket
import ssl
import tempfile
from collections.abc import Sequence
from typing import Any, BinaryIO

from tornado import httputil
from tornado.httpserver import HTTPServer
from tornado.web import Application, RequestHandler

from nbmapreduce.cluster.transport.access import Access
from nbmapreduce.cluster.transport.http_client import BLOCK

Route = tuple[str, type[RequestHandler], dict[str, Any]]

UNLIMITED = 1 << 50


class _Denial(httputil.HTTPMessageDelegate):
    """Answers at the end of the headers, so that a stranger's body is never read."""

    def __init__(self, request: httputil.HTTPServerRequest) -> None:
        self._connection = request.connection

    def headers_received(self, start_line: object, headers: object) -> None:
        assert self._connection
        text = b"This needs the cluster's token. In a browser, give it as the password.\n"
        answer = httputil.HTTPHeaders(
            {
                "Content-Length": str(len(text)),
                "Content-Type": "text/plain",
                "Connection": "close",
                "WWW-Authenticate": 'Basic realm="nbmapreduce"',
            }
        )
        status = httputil.ResponseStartLine("HTTP/1.1", 401, "Unauthorized")
        self._connection.write_headers(status, answer)
        if getattr(start_line, "method", "") != "HEAD":
            self._connection.write(text)
        self._connection.finish()


class _Guarded(Application):
    def __init__(self, routes: Sequence[Route], token: str) -> None:
        super().__init__(list(routes), log_function=lambda handler: None)
        self._token = token.encode()

    def find_handler(self, request: httputil.HTTPServerRequest, **kwargs: Any) -> Any:
        if hmac.compare_digest(_offered_token(request), self._token):
            return super().find_handler(request, **kwargs)
        return _Denial(request)


def _offered_token(request: httputil.HTTPServerRequest) -> bytes:
    scheme, _, value = request.headers.get("Authorization", "").partition(" ")
    if scheme == "Bearer":
        return value.encode()
    # A browser repeats a password for any site that asks, so a password may only read.
    if scheme == "Basic" and request.method == "GET" and "Upgrade" not in request.headers:
        try:
            return base64.b64decode(value.encode()).partition(b":")[2]
        except binascii.Error:
            pass
    return b""


def serve(listener: socket.socket, routes: Sequence[Route], access: Access) -> HTTPServer:
    server = HTTPServer(
        _Guarded(routes, access.token),
        ssl_options=_server_tls(access),
        max_body_size=UNLIMITED,
        max_buffer_size=UNLIMITED,
        chunk_size=BLOCK,
    )
    listener.setblocking(False)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # connections inherit it
    server.add_socket(listener)
    return server


def _server_tls(access: Access) -> ssl.SSLContext | None:
    if access.certificate is None or access.key is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    with tempfile.TemporaryDirectory() as folder:  # ssl loads keys from files only
        path = os.path.join(folder, "identity.pem")
        with open(path, "w") as file:
            file.write(access.key + access.certificate)
        context.load_cert_chain(path)
    return context


async def send_range(handler: RequestHandler, file: BinaryIO, offset: int, length: int) -> None:
    """Stream part of a file, holding one block at a time."""
    file.seek(offset)
    while length > 0 and (block := file.read(min(length, BLOCK))):
        length -= len(block)
        handler.write(block)
        if len(block) == BLOCK:
            await handler.flush()
