import asyncio
import socket
import sys
from types import SimpleNamespace

import pytest

from nbmapreduce.cluster.transport import protocol
from nbmapreduce.cluster.transport.framing import framed
from nbmapreduce.cluster.worker.slot import _Pipe


@pytest.mark.skipif(sys.platform == "win32", reason="nothing is sent ahead there")
def test_a_dead_processs_reports_are_heard_though_a_write_to_it_failed_first():
    said, heard = [protocol.Started(2, 0.0), protocol.Ended(1, protocol.WireReport())], []

    async def write_to_the_dead():
        ours, theirs = socket.socketpair()
        pipe = _Pipe(SimpleNamespace(heard=heard.append, is_stocked=False), ours)
        await asyncio.get_running_loop().create_connection(lambda: pipe, sock=ours)
        with theirs:
            theirs.sendall(b"".join(map(framed, said)))
        pipe.write(b"more work")
        while ours.fileno() != -1:
            await asyncio.sleep(0)

    asyncio.run(write_to_the_dead())
    assert heard == said
