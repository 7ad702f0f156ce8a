"""aiohttp, waiting 400 ms on average for each request and for any number at once."""

import asyncio
import os
import random

from aiohttp import web


async def answer(_: web.Request) -> web.Response:
    await asyncio.sleep(0.4 * random.gammavariate(9, 1 / 9))
    return web.Response()


application = web.Application()
application.router.add_get("/", answer)
web.run_app(application, host="127.0.0.1", port=int(os.environ["PORT"]), access_log=None)
