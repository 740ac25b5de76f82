import os
import sys
import threading
from functools import cache

from dbos import DBOS, DBOSClient

from benchmarks.engines import CHILDREN, STEPS, database_url, note
from benchmarks.queues import PYTHON

WORKERS = {f"{threads} threads": [[*PYTHON, __name__, threads]] * 2 for threads in (8, 50, 200)}


@DBOS.step()
def step(number):
    return number


@DBOS.workflow(name="steps")
def _steps():
    note("start")
    for number in range(STEPS):
        step(number)
    note("end")


@DBOS.workflow(name="signal")
def _signal():
    note("start")
    DBOS.recv("go", timeout_seconds=3600)
    note("end")


@DBOS.workflow(name="child")
def _child(number):
    return {"number": number}


@DBOS.workflow(name="gather")
def _gather():
    note("start")
    for handle in [DBOS.start_workflow(_child, number) for number in range(CHILDREN)]:
        handle.get_result()
    note("end")


def launch():
    config = {"name": "bench", "system_database_url": database_url(), "log_level": "ERROR"}
    DBOS(config=config | {"application_version": "1", "executor_id": str(os.getpid())})
    DBOS.launch()


@cache
def client():
    return DBOSClient(system_database_url=database_url())


def install():
    launch()
    DBOS.destroy()


def start(kind, count):
    options = {"workflow_name": kind, "queue_name": "default", "app_version": "1"}
    return [client().enqueue(options).workflow_id for _ in range(count)]


def signal(workflow_id):
    client().send(workflow_id, 1, "go")


if __name__ == "__main__":
    launch()
    DBOS.register_queue("default", worker_concurrency=int(sys.argv[1]), polling_interval_sec=0.02)
    threading.Event().wait()
