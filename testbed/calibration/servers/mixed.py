"""A token stream in a batch of 8, and plain routes that share one worker.

It uses asyncio alone, so that a start takes little of the CPU that the other replicas need.
"""

import asyncio
import contextlib
import os
import random

BATCH = 8
FILE_BYTES = 16 << 20
_batch, _worker = asyncio.Semaphore(BATCH), asyncio.Semaphore(1)
_flowing: set[asyncio.StreamWriter] = set()


async def send_tokens(client: asyncio.StreamWriter) -> None:
    """About 5 s in a full batch, and 3.7 s alone."""
    client.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n")
    client.write(b"Transfer-Encoding: chunked\r\n\r\n")
    async with _batch:
        _flowing.add(client)
        try:
            await asyncio.sleep(random.uniform(0.1, 0.3))
            for _ in range(round(random.gammavariate(6, 35 / 6))):
                client.write(b"d\r\ndata: token\n\n\r\n")
                await client.drain()
                await asyncio.sleep(0.1 * (1 + 0.05 * (len(_flowing) - 1)))
        finally:
            _flowing.discard(client)
    client.write(b"0\r\n\r\n")


async def answer(client: asyncio.StreamWriter, path: str) -> None:
    status, body = b"200 OK", b""
    match path.split("/")[1:]:
        case ["tokens"]:
            return await send_tokens(client)
        case ["orders" | "export", work_ms]:
            async with _worker:
                await asyncio.sleep(int(work_ms) / 1e3 * random.gammavariate(9, 1 / 9))
        case ["ping"]:
            await asyncio.sleep(0.001)
        case ["download"]:
            body = bytes(FILE_BYTES)
        case _:
            status = b"429 Too Many Requests"
    client.write(b"HTTP/1.1 %b\r\nContent-Length: %d\r\n\r\n" % (status, len(body)))
    client.write(body)


async def serve(requests: asyncio.StreamReader, client: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError, asyncio.IncompleteReadError), contextlib.closing(client):
        while True:
            await answer(client, (await requests.readuntil(b"\r\n\r\n")).split()[1].decode())
            await client.drain()


async def main() -> None:
    server = await asyncio.start_server(serve, "127.0.0.1", int(os.environ["PORT"]))
    await server.serve_forever()


asyncio.run(main())
