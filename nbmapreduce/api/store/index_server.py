"""An index over HTTP. It runs beside the index's user, since a master never unpickles."""

import asyncio
import contextlib
import functools
import json
import math
import secrets
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from itertools import islice
from typing import Any, Self

from tornado.web import RequestHandler

from nbmapreduce.cluster.transport.access import Access
from nbmapreduce.cluster.transport.listening import url_of
from nbmapreduce.cluster.transport.web import serve
from nbmapreduce.core.errors import MapReduceError, UsageError
from nbmapreduce.records.order import order_key
from nbmapreduce.storage.index.query import values_of_word
from nbmapreduce.storage.index.reader import StoredIndex

DEFAULT_LIMIT, MAX_LIMIT = 100, 10_000


class IndexServer:
    """Serves until `stop()`, the end of its `with` block or the end of this process."""

    def __init__(self, index: StoredIndex, port: int) -> None:
        if type(port) is not int or not 0 <= port < 1 << 16:
            raise UsageError(f"port is a number up to 65535, or 0 for any free one, not {port!r}.")
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise UsageError(f"Port {port} cannot be used ({error}). Try port=0.") from None
        self.url, self.token = url_of(listener, secure=False), secrets.token_hex(24)
        self._stopped: Future[None] = Future()
        self._thread = threading.Thread(
            target=asyncio.run, args=[self._serve(index, listener)], name="index", daemon=True
        )
        self._thread.start()

    async def _serve(self, index: StoredIndex, listener: socket.socket) -> None:
        @functools.lru_cache(maxsize=4)  # so that paging through an answer computes it once
        def answer(query: str) -> list[Any]:
            return sorted(index.query(query), key=order_key)

        routes: Any = [(r"/(keys|values|items|query)", _Pages, {"index": index, "answer": answer})]
        server = serve(listener, routes, Access("index", self.url, self.token))
        await asyncio.wrap_future(self._stopped)
        server.stop()
        await server.close_all_connections()

    def stop(self) -> None:
        with contextlib.suppress(InvalidStateError):  # it was stopped before
            self._stopped.set_result(None)
        self._thread.join()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<index server at {self.url}; its token is in .token>"


class _Pages(RequestHandler):
    def initialize(self, index: StoredIndex, answer: Callable[[str], list[Any]]) -> None:
        self._index, self._answer = index, answer

    def get(self, route: str) -> None:
        try:
            body = self._page(route)
        except MapReduceError as error:
            self.set_status(400 if isinstance(error, UsageError) else 503)
            body = {"error": str(error)}
        self.set_header("Content-Type", "application/json")
        self.set_header("X-Content-Type-Options", "nosniff")
        self.finish(json.dumps(body))

    def _number(self, name: str, default: int, lowest: int, highest: int) -> int:
        text = self.get_query_argument(name, str(default))
        if not (text.isdecimal() and len(text) < 19 and lowest <= int(text) <= highest):
            raise UsageError(f"{name} is a whole number from {lowest} to {highest}.")
        return int(text)

    def _page(self, route: str) -> dict[str, Any]:
        offset = self._number("offset", 0, 0, 10**17)
        limit = self._number("limit", DEFAULT_LIMIT, 1, MAX_LIMIT)
        key = self.get_query_argument("key", None, strip=False)
        whole: list[Any] | None
        if route == "query":
            whole = self._answer(self.get_query_argument("q", ""))
        elif route == "values" and key is not None:
            whole = values_of_word(self._index, key)
        else:
            page: list[Any] = list(islice(self._index.items_from(offset), limit))
            if route != "items":
                page = [key if route == "keys" else values for key, values in page]
            return _paged(page, offset, len(self._index))
        if whole is None:
            self.set_status(404)
            return {"error": f"The index has no key {key!r}."}
        return _paged(whole[offset : offset + limit], offset, len(whole))


def _paged(page: list[Any], offset: int, total: int) -> dict[str, Any]:
    end = offset + len(page)
    return {"results": _as_json(page), "total": total, "next": end if end < total else None}


def _as_json(value: Any) -> Any:
    """What JSON has no form for becomes {"repr": ...}, so that it cannot pass for text."""
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, str | int | None) or isinstance(value, float) and math.isfinite(value):
        return value
    return {"repr": repr(value)}
