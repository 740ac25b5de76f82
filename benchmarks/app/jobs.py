import asyncio
import time
from dataclasses import dataclass
from decimal import Decimal

from benchmarks.app import work
from django_jobs import Event, Limit, job

empty, query, stamp = job(work.empty), job(work.query), job(work.stamp)


@job
def handle(event: Event):
    pass


@job
def returns(number):
    return {"number": number}


@job
def sleeps(seconds):
    time.sleep(seconds)


@job(limit=Limit("narrow", concurrency=2))
def sleeps_in_two_places(seconds):
    time.sleep(seconds)


@job(ordered=True, key="all")
def sleeps_in_order(seconds):
    time.sleep(seconds)


@job(max_attempts=1)
def sleeps_once(seconds):
    time.sleep(seconds)


@job(fair_by="{tenant}")
def fair(tenant):
    pass


@job(fair_by="{tenant}")
def fair_stamp(tenant, sent):
    work.stamp(sent)


@job
async def awaits(seconds):
    await asyncio.sleep(seconds)


@job(max_attempts=2, backoff=0)
def fails(number):
    raise ValueError(number)


@job(atomic=True)
def atomic(number):
    pass


@job(unique=True)
def unique(number):
    pass


@job(ordered=True, key="{key}")
def ordered(key):
    pass


@job(limit=Limit("wide", concurrency=100))
def limited(number):
    pass


@job(limit=Limit("guarded", breaker=10))
def guarded(number):
    pass


@job(limit=Limit("rapid", rate="1000000/m"))
def rated(number):
    pass


@job(max_attempts=1)
def once(number):
    pass


def _eight_queries(name, **options):
    @job(name=name, **options)
    def run(number):
        for _ in range(8):
            work.query(number)

    return run


queries = _eight_queries("queries")
queries_once = _eight_queries("queries_once", max_attempts=1)
queries_in_fifty_places = _eight_queries(
    "queries_in_fifty_places", limit=Limit("fifty", concurrency=50)
)
queries_at_a_rate = _eight_queries("queries_at_a_rate", limit=Limit("ample", rate="1000000/m"))
queries_guarded = _eight_queries("queries_guarded", limit=Limit("sound", breaker=10))


@job(on_end=empty)
def followed(number):
    pass


@dataclass
class Order:
    number: int
    total: Decimal


@job(limit=Limit("shut", rate="1/d"))
def held_back(number):
    pass
