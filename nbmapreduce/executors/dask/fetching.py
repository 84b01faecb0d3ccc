"""Reading one part of many outputs, with a few requests to each worker that holds some.

Dask's dependencies would bring every map's whole output to every reducer, and take maps times
reducers edges. So a reducer has none, and asks the holders for its part by key.
"""

import asyncio
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextvars import Context
from itertools import islice
from typing import Any

from distributed.utils import sync

from nbmapreduce.core.seams.tasks import InputLost
from nbmapreduce.core.sizes import KB, MB
from nbmapreduce.executors.dask.messages import Key, OutputRef

BUFFERED = 16 * MB  # fetched but not yet read, over all holders
SMALLEST_REPLY = 256 * KB
KEYS_PER_REQUEST = 256
PATIENCE = 1.0  # seconds between checks that a silent holder is still in the cluster

# Per source: its next frames, and whether they are its last. A reply may cover fewer sources than
# were asked for, and is empty if the holder lacks the first.
Reply = Sequence[tuple[Sequence[Any], bool]]


def on_loop(loop: Any, function: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    """In an empty context: a connection keeps its opener's, and a task's holds what it captured."""
    return Context().run(sync, loop, function, *arguments, **named)


def serve(
    data: Mapping[Any, Any], wanted: Sequence[tuple[Key, int]], part: int, skip: int, limit: int
) -> Reply:
    """About `limit` bytes of `part`, from frame `skip` of the first output on."""
    reply: list[tuple[list[memoryview], bool]] = []
    for key, checksum in wanted:
        output = data.get(key)
        if output is None or output.checksum != checksum:
            break
        frames: list[memoryview] = []
        for frame in islice(output.frames(part), skip, None):
            if limit <= 0:
                return [*reply, (frames, False)] if frames else reply
            frames.append(frame)
            limit -= frame.nbytes
        reply.append((frames, True))
        skip = 0
    return reply


async def ask_holder(
    rpc: Any, holder: str, request: dict[str, Any], alive: Callable[[], Awaitable[bool]]
) -> Reply:
    """Empty if the holder is gone. Left alone, Dask would try to connect for half a minute."""
    asking = asyncio.ensure_future(rpc(holder).nbmapreduce_serve(**request))
    try:
        while not (await asyncio.wait([asking], timeout=PATIENCE))[0]:
            if not await alive():
                return ()
        return () if asking.cancelled() else asking.result() or ()
    except OSError:
        return ()
    finally:
        asking.cancel()


class Fetcher:
    """Blocking reads on behalf of a worker or the notebook, whose event loop does the asking."""

    def __init__(
        self, loop: Any, scheduler: Any, ask: Callable[[str, dict[str, Any]], Awaitable[Reply]]
    ) -> None:
        self._loop, self._scheduler, self._ask = loop, scheduler, ask

    def read(self, sources: Sequence[OutputRef], part: int) -> Iterator[Any]:
        """The frames of `part`, in the order of `sources`."""
        bit = 1 << part
        if not (sources := [source for source in sources if source.parts & bit]):
            return
        holders = [source.holder for source in sources]
        waiting = _by_holder(holders, range(len(sources)))
        limit = max(BUFFERED // len(waiting), SMALLEST_REPLY)
        fetched: dict[int, tuple[Sequence[Any], bool]] = {}
        for index, source in enumerate(sources):
            given, complete, located = 0, False, False
            while not complete:
                if index not in fetched:
                    queue = list(islice(waiting[holders[index]], KEYS_PER_REQUEST))
                    wanted = [(sources[each].key, sources[each].checksum) for each in queue]
                    request = {"wanted": wanted, "part": part, "skip": given, "limit": limit}
                    reply = on_loop(self._loop, self._ask, holders[index], request)
                    fetched.update(zip(queue, reply, strict=False))
                if index in fetched:
                    frames, complete = fetched.pop(index)
                    given, located = given + len(frames), False
                    yield from frames
                elif located:
                    raise InputLost(source.stage, source.task)
                else:
                    keys = [each.key for each in sources[index:]]
                    holders[index:] = on_loop(
                        self._loop, self._scheduler.nbmapreduce_locate, keys=keys
                    )
                    if not holders[index]:
                        raise InputLost(source.stage, source.task)
                    # What was fetched ahead starts at frame 0 either way, so it stays valid.
                    waiting, located = _by_holder(holders, range(index, len(sources))), True
            waiting[holders[index]].popleft()


def _by_holder(holders: Sequence[str], indexes: range) -> dict[str, deque[int]]:
    queues: dict[str, deque[int]] = defaultdict(deque)
    for index in indexes:
        queues[holders[index]].append(index)
    return queues
