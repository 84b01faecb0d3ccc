"""A worker's own routes."""

import os

from tornado.iostream import StreamClosedError
from tornado.web import HTTPError, RequestHandler

from nbmapreduce.cluster.transport.outputs import FRAME_LENGTH, output_path
from nbmapreduce.cluster.transport.web import Route, send_range
from nbmapreduce.core.seams.frames import extents, filled_parts


class Outputs(RequestHandler):
    def initialize(self, folder: str) -> None:
        self._folder = folder

    async def get(self, attempt: str, part: str) -> None:
        try:
            with open(output_path(self._folder, int(attempt)), "rb") as file:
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
    def initialize(self, folder: str) -> None:
        self._folder = folder

    def get(self, attempt: str) -> None:
        try:
            self.write(filled_parts(output_path(self._folder, int(attempt))))
        except FileNotFoundError:
            raise HTTPError(404) from None


class Sees(RequestHandler):
    """Whether a marker that a notebook has just made exists here too."""

    def post(self) -> None:
        self.write(b"yes" if os.path.exists(self.request.body) else b"no")


def routes(folder: str) -> list[Route]:
    return [
        (r"/outputs/(\d{1,20})/(\d{1,10})", Outputs, {"folder": folder}),
        (r"/outputs/(\d{1,20})", FilledParts, {"folder": folder}),
        (r"/sees", Sees, {}),
    ]
