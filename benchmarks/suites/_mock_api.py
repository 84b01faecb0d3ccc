"""A web API on loopback that answers `GET /n` with 2n after a delay. It prints its port."""

import asyncio
import sys


async def answer(reader, writer):
    number = int((await reader.readuntil(b"\r\n\r\n")).split()[1][1:])
    await asyncio.sleep(float(sys.argv[1]))
    writer.write(b"HTTP/1.0 200 OK\r\n\r\n%d" % (2 * number))
    writer.close()


async def serve():
    server = await asyncio.start_server(answer, "127.0.0.1", 0, backlog=512)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # it ends when its parent does


if __name__ == "__main__":
    asyncio.run(serve())
