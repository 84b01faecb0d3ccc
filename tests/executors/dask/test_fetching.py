import asyncio
import pickle
import threading
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tornado.ioloop import IOLoop

from nbmapreduce.core.seams.tasks import InputLost
from nbmapreduce.executors.dask import fetching
from nbmapreduce.executors.dask.messages import OutputRef
from nbmapreduce.executors.dask.outputs import SMALL, OutputWriter, TaskOutput


@pytest.fixture(scope="module")
def loop():
    loop = IOLoop(make_current=False, asyncio_loop=asyncio.new_event_loop())
    thread = threading.Thread(target=loop.start)
    thread.start()
    yield loop
    loop.add_callback(loop.stop)
    thread.join()
    loop.close()


def output_of(frames, folder=".", limit=10**9):
    writer = OutputWriter(folder, limit)
    for part, frame in frames:
        writer.frames.write(part, frame)
    output = writer.finish(checksum=1)
    writer.close()
    return output


def fetcher_over(loop, workers, before_each_request=lambda: None):
    async def ask(holder, request):
        before_each_request()
        return fetching.serve(workers[holder], **request | {"limit": 5})

    async def locate(keys):
        return [next((name for name in workers if key in workers[name]), "") for key in keys]

    return fetching.Fetcher(loop, SimpleNamespace(nbmapreduce_locate=locate), ask)


frames = st.lists(st.tuples(st.integers(0, 2), st.binary(max_size=6)), max_size=8)


@settings(max_examples=80)
@given(
    st.lists(st.tuples(st.sampled_from("abc"), frames), min_size=1, max_size=8), st.integers(0, 9)
)
def test_a_part_arrives_whole_and_in_order_while_outputs_move(loop, tasks, move_at):
    workers, sources, requests = {name: {} for name in "abcd"}, [], iter(range(10**6))
    for task, (holder, written) in enumerate(tasks):
        workers[holder][task] = output_of(written)
        parts = sum({1 << part for part, _ in written})
        sources.append(OutputRef("stage", task, task, 1, holder, parts))

    def retire_a():
        if next(requests) == move_at:
            workers["d"], workers["a"] = workers["a"], {}

    found = fetcher_over(loop, workers, retire_a).read(sources, 1)
    expected = [frame for _, written in tasks for part, frame in written if part == 1]
    assert list(map(bytes, found)) == expected


@pytest.mark.parametrize("key, checksum", [("missing", 1), ("present", 2)])
def test_a_missing_or_different_output_is_lost(loop, key, checksum):
    fetcher = fetcher_over(loop, {"a": {"present": output_of([(0, b"x")])}})
    with pytest.raises(InputLost):
        list(fetcher.read([OutputRef("stage", 0, key, checksum, "a", 1)], 0))


def test_large_outputs_lie_in_files_that_go_with_them(tmp_path, monkeypatch):
    monkeypatch.setattr(TaskOutput, "folder", str(tmp_path))
    written = [(0, b"a" * SMALL), (1, b"b" * SMALL), (0, b"c")]
    original = output_of(written, tmp_path, limit=SMALL)
    copy = pickle.loads(pickle.dumps(original, protocol=5))
    assert len(list(tmp_path.iterdir())) == 2
    assert list(map(bytes, copy.frames(0))) == [b"a" * SMALL, b"c"]
    del original, copy
    assert not list(tmp_path.iterdir())
