"""A worker's own routes."""

import os
from collections.abc import Callable
from typing import BinaryIO

from tornado.iostream import StreamClosedError
from tornado.web import HTTPError, RequestHandler

from nbmapreduce.cluster.transport.outputs import FRAME_LENGTH
from nbmapreduce.cluster.transport.web import Route, send_range
from nbmapreduce.core.seams.frames import extents, filled_parts_in

OpenOutput = Callable[[int], BinaryIO]  # by attempt


class Outputs(RequestHandler):
    def initialize(self, open_output: OpenOutput) -> None:
        self._open = open_output

    async def get(self, attempt: str, part: str) -> None:
        try:
            with self._open(int(attempt)) as file:
                frames = extents(file, int(part))
                total = sum(FRAME_LENGTH.size + length for _, length in frames)
                self.set_header("Content-Length", total)
                for offset, length in frames:
                    self.write(FRAME_LENGTH.pack(length))
                    await send_range(self, file, offset, length)
                    await self.flush()
        except FileNotFoundError:
            raise HTTPError(404) from None
        except StreamClosedError:
            pass

    def compute_etag(self) -> None:
        return None


class FilledParts(RequestHandler):
    def initialize(self, open_output: OpenOutput) -> None:
        self._open = open_output

    def get(self, attempt: str) -> None:
        try:
            with self._open(int(attempt)) as file:
                self.write(filled_parts_in(file))
        except FileNotFoundError:
            raise HTTPError(404) from None


class Sees(RequestHandler):
    """Whether a marker that a notebook has just made exists here too."""

    def post(self) -> None:
        self.write(b"yes" if os.path.exists(self.request.body) else b"no")


def routes(open_output: OpenOutput) -> list[Route]:
    return [
        (r"/outputs/(\d{1,20})/(\d{1,10})", Outputs, {"open_output": open_output}),
        (r"/outputs/(\d{1,20})", FilledParts, {"open_output": open_output}),
        (r"/sees", Sees, {}),
    ]
