"""A web API on loopback, which notes every request."""

import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen


class Service(ThreadingHTTPServer):
    """`GET /n` gives 2n. `hold(n)` may wait, and `status(n, tries)` may refuse."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.changed = threading.Condition()
        self.asked, self.times = [], []
        self.waiting = self.most = 0
        self.hold = lambda n: None
        self.status = lambda n, tries: 200
        self.headers = {}
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    @property
    def fetch(self):
        url = f"http://127.0.0.1:{self.server_port}/"

        def fetch(n):
            with urlopen(url + str(n)) as answer:
                return int(answer.read())

        return fetch

    def until(self, condition):
        with self.changed:
            return self.changed.wait_for(lambda: condition() or self.closing.is_set(), 20)

    def hold_until_waiting(self, count):
        """No request is answered before that many have been open at once."""
        self.hold = lambda n: self.until(lambda: self.most >= count) or self.closing.set()

    def take(self):
        asked, self.asked = self.asked, []
        return sorted(asked)

    def handle_error(self, request, client_address):
        """A stopped call hangs up."""

    def close(self):
        with self.changed:
            self.closing.set()
            self.changed.notify_all()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        service, n = self.server, int(self.path[1:])
        with service.changed:
            service.asked.append(n)
            service.times.append(time.monotonic())
            service.waiting += 1
            service.most = max(service.most, service.waiting)
            service.changed.notify_all()
        service.hold(n)
        with service.changed:
            service.waiting -= 1
        self.send_response(service.status(n, service.asked.count(n)))
        for header in service.headers.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(str(2 * n).encode())

    def log_message(self, *arguments):
        pass
