import asyncio
import json
import os
import sys
from functools import cache

import asyncpg
import django
import uvloop
from asgiref.sync import sync_to_async
from django.conf import settings
from pgqueuer import AsyncpgDriver, PgQueuer, Queries

from benchmarks.queues import PYTHON

SIZE = 100_000
_sizes = os.environ.get("BENCH_BATCH", "10").split(",")
WORKERS = {f"batch {size}": [[*PYTHON, __name__, size]] * 2 for size in _sizes}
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
    loop.run_until_complete(queries().enqueue(kind, json.dumps(value).encode()))


def enqueue_many(kind, values):
    payloads = [json.dumps(value).encode() for value in values]
    count = len(payloads)
    loop.run_until_complete(queries().enqueue([kind] * count, payloads, [0] * count))


def is_empty():
    return not loop.run_until_complete(queries().driver.fetch("SELECT 1 FROM pgqueuer LIMIT 1"))


async def serve(batch_size):
    from benchmarks.app import work

    queuer = PgQueuer.from_asyncpg_connection(await connect())
    query = sync_to_async(work.query)

    @queuer.entrypoint("empty")
    async def _empty(job):
        pass

    @queuer.entrypoint("query")
    async def _query(job):
        await query(json.loads(job.payload))

    @queuer.entrypoint("stamp")
    async def _stamp(job):
        work.stamp(json.loads(job.payload))

    await queuer.run(batch_size=batch_size)


if __name__ == "__main__":
    django.setup()
    asyncio.run(serve(int(sys.argv[1])), loop_factory=uvloop.new_event_loop)
