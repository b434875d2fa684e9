"""What runs in a peer's own environment: a line in asks for a round, and a line out gives what was seen."""

import asyncio
import json
import sys
import time


async def serve(run):
    """`run` takes a number through the three steps."""
    print("ready", flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        print(json.dumps(await _offer(run, **json.loads(line))), flush=True)


async def _offer(run, rate, count):
    async def timed(serial):
        return await run(serial), time.monotonic() - began

    began, running = time.monotonic(), []
    for serial in range(count):
        if (early := began + serial / rate - time.monotonic()) > 0:
            await asyncio.sleep(early)
        running.append(asyncio.create_task(timed(serial)))
    return await asyncio.gather(*running)
