"""The HTTP client against a server on loopback that misbehaves as told."""

import socket
import socketserver
import threading
from contextlib import closing

import pytest

from nbmapreduce.cluster.transport.access import Access
from nbmapreduce.cluster.transport.http_client import Http, Refused

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
HANG_UP, SILENCE = b"", None


class Scripted(socketserver.StreamRequestHandler):
    def handle(self):
        self.server.connections += 1
        while line := self.rfile.readline():
            if line == b"\r\n" and (answer := self.server.answers.pop(0)) is not SILENCE:
                self.wfile.write(answer)
                if answer != OK:
                    return


@pytest.fixture
def server():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Scripted) as server:
        server.connections, server.daemon_threads = 0, True
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def client(address, **options):
    return closing(Http(Access("id", f"http://127.0.0.1:{address[1]}", "token"), **options))


def test_a_connection_is_kept_and_one_that_died_is_replaced(server):
    server.answers = [OK, OK, HANG_UP, OK]
    with client(server.server_address) as http:
        assert [http.fetch("GET", "/") for _ in range(3)] == [b"ok"] * 3
    assert server.connections == 2


def test_silence_is_a_timeout_and_is_not_waited_for_twice(server):
    server.answers = [OK, SILENCE, OK]
    with client(server.server_address, timeout=0.5) as http:
        http.fetch("GET", "/")
        with pytest.raises(TimeoutError):
            http.fetch("GET", "/")


def test_a_download_that_is_cut_short_leaves_no_file(server, tmp_path):
    server.answers = [OK[:-1]]
    with client(server.server_address) as http, pytest.raises(ConnectionError):
        http.download("/", str(tmp_path / "file"))
    assert not list(tmp_path.iterdir())


def test_the_token_does_not_follow_a_redirect(server):
    server.answers = [b"HTTP/1.1 302 Found\r\nLocation: /other\r\nContent-Length: 0\r\n\r\n", OK]
    with client(server.server_address) as http, pytest.raises(Refused, match="302"):
        http.fetch("GET", "/")


def test_a_server_that_is_not_listening_is_a_connection_error():
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        with client(ours.getsockname()) as http, pytest.raises(ConnectionRefusedError):
            http.fetch("GET", "/")
