import asyncio
import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import asyncpg
import django
import uvloop
from django.conf import settings
from pgqueuer import AsyncpgDriver, PgQueuer, Queries

from benchmarks.queues import PYTHON

django.setup()
from benchmarks.app import work  # noqa: E402

SIZE = 100_000
# Each is a batch size and a number of threads, as in "1000x4".
_settings = [each.split("x") for each in os.environ.get("BENCH_BATCH", "10x6").split(",")]
WORKERS = {
    f"batch {size}, {threads} threads": [[*PYTHON, __name__, size, threads]] * 2
    for size, threads in _settings
}
loop = uvloop.new_event_loop()


def connect():
    db = settings.DATABASES["default"]
    return asyncpg.connect(host=db["HOST"], port=db["PORT"], user=db["USER"], database=db["NAME"])


@cache
def queries():
    made = Queries(AsyncpgDriver(loop.run_until_complete(connect())))
    loop.run_until_complete(made.install())
    return made


def enqueue(kind, value):
    loop.run_until_complete(
        queries().enqueue(kind, json.dumps(work.arguments(kind, value)).encode())
    )


def enqueue_many(kind, values):
    payloads = [json.dumps(work.arguments(kind, value)).encode() for value in values]
    count = len(payloads)
    loop.run_until_complete(queries().enqueue([kind] * count, payloads, [0] * count))


def is_empty():
    return not loop.run_until_complete(queries().driver.fetch("SELECT 1 FROM pgqueuer LIMIT 1"))


async def serve(batch_size, threads):
    queuer = PgQueuer.from_asyncpg_connection(await connect())
    # It does better with a few threads than with sync_to_async, which has one.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(threads))

    @queuer.entrypoint("empty")
    async def _empty(job):
        work.empty(*json.loads(job.payload))

    @queuer.entrypoint("query")
    async def _query(job):
        await asyncio.to_thread(work.query, *json.loads(job.payload))

    @queuer.entrypoint("stamp")
    async def _stamp(job):
        work.stamp(*json.loads(job.payload))

    # It is faster without its default cap on the jobs that it holds.
    await queuer.run(batch_size=batch_size, max_concurrent_tasks=0)


if __name__ == "__main__":
    asyncio.run(serve(*map(int, sys.argv[1:])), loop_factory=uvloop.new_event_loop)
